"""A made-up fleet with a day of traffic and some of every problem. `python -m tests.audit.fleets HOSTS` prints it."""

import json
import math
import random
import sys
from datetime import UTC, datetime, timedelta

ZONES = ["east-1", "east-2", "north-1", "south-1", "west-1"]
SIZES = [(4, 16), (8, 16), (8, 48), (16, 32), (12, 64)]


def day(hosts, seed=1):
    rng, held, start = random.Random(seed), [], datetime(2030, 3, 4, tzinfo=UTC)
    names = [f"node-{number:0{len(str(hosts))}}" for number in range(hosts)]
    bodies = [_host(name, number, hosts) for number, name in enumerate(names)]
    bodies.append({"type": "policy.put", "policy": {"rank": ["random"], "quotas": {"research": {"cpu": hosts}}}})
    steps = 5 * hosts
    for step in range(steps):
        time = (start + timedelta(seconds=86_400 * step // steps)).isoformat()
        if held and rng.random() < 0.65 * math.sin(math.pi * step / steps * 1.2) ** 8:
            bodies.append({"type": "release", "time": time, "instances": [held.pop(rng.randrange(len(held)))]})
        else:
            held.append(f"vm-{step}")
            bodies.append({"type": "reserve", "time": time, **_request(rng, held[-1])})
    for number, name in enumerate(rng.sample(names, max(hosts // 120, 3))):
        trouble = [{"status": "offline"}, {"cordoned": True}, {"resources": {"cpu": 2, "memory": "64Gi"}}][number % 3]
        bodies.append({"type": "host.update", "host": {"id": name, **trouble}})
    return [{"id": f"e{number}", **body} for number, body in enumerate(bodies)]


def _host(name, number, hosts):
    zone = number * len(ZONES) // hosts
    labels = {"zone": ZONES[zone], "disk": "ssd" if number % 3 else "hdd"}
    gpus = [{"id": str(device), "model": "a100"} for device in range(4)] if zone == 2 and number % 2 else []
    resources = {"cpu": 64, "memory": "256Gi"}
    return {"type": "host.put", "host": {"id": name, "resources": resources, "labels": labels, "gpus": gpus}}


def _request(rng, id):
    cpu, memory = rng.choice(SIZES)
    instance, kind = {"id": id, "resources": {"cpu": cpu, "memory": f"{memory}Gi"}}, rng.random()
    zone = {"kind": "label", "key": "zone", "values": rng.choices(ZONES, [9, 5, 2, 3, 1])}
    if kind < 0.07:
        return {"instances": [instance | {"gpus": [{"count": rng.choice([1, 2])}]}], "wait": rng.random() < 0.2}
    if kind < 0.10:
        return {"instances": [instance], "owner": "research"}
    if kind < 0.11:
        return {"instances": [instance], "constraints": [{"kind": "label", "key": "disk", "values": ["nvme"]}]}
    return {"instances": [instance], "constraints": [zone]}


if __name__ == "__main__":
    sys.stdout.writelines(json.dumps(event) + "\n" for event in day(int(sys.argv[1])))
