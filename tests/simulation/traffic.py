"""A few events that fight over two small hosts, sent as careless producers send them."""

import json

from allocator.services.topics import home

HOSTS = ("a", "b")


def traffic(dice, partitions, count):
    """(partition, key, value) records. Some repeat, some are malformed, and some take a detour, so arrive late."""
    pools = dice.sample([f"pool-{n}" for n in range(8)], 1 + count // 16)
    events = [(pool, event) for pool in pools for event in _fleet()]
    events += [(dice.choice(pools), _event(dice)) for _ in range(count)]
    sent = []
    for number, (pool, event) in enumerate(events):
        sent.append((pool, json.dumps({"id": f"e{number}", "pool": pool} | event).encode()))
        roll = dice.random()
        if roll < 0.1:
            sent.append(dice.choice(sent))
        elif roll < 0.13:
            sent.append((pool, json.dumps({"id": f"e{number}", "pool": pool} | _event(dice)).encode()))
        elif roll < 0.18:
            sent.append((pool, dice.choice([None, b"\xff junk", b'{"id": "typeless"}'])))
    return [
        (dice.randrange(partitions), None, value)
        if dice.random() < 0.2
        else (home(pool, partitions), pool.encode(), value)
        for pool, value in sent
    ]


def _fleet():
    yield from map(_host, HOSTS)
    yield {"type": "volume.put", "volume": {"id": "data", "access": "single_host", "storage_pool": "*"}}


def _host(name):
    return {"type": "host.put", "host": {"id": name, "resources": {"cpu": 2}, "gpus": [{"id": "0", "model": "m"}]}}


def _event(dice):
    name, host, roll = f"i{dice.randrange(6)}", dice.choice(HOSTS), dice.random()
    if roll < 0.55:
        wants = [{}, {"ports": ["80:80"]}, {"ports": ["10.0.0.1:80:80"]}, {"volumes": ["data"]}, {"gpus": [{}]}]
        terms = [{}, {"wait": True}, {"move": "on_failure"}, {"ttl": 0.3}]
        instance = {"id": name, "resources": {"cpu": 1}} | dice.choice(wants)
        return {"type": "reserve", "instances": [instance]} | dice.choice(terms)
    if roll < 0.88:
        return {"type": dice.choice(["release", "release", "start", "stop"]), "instances": [name]}
    return dice.choice([{"type": "host.remove", "host": host}, _host(host), _host(host)])
