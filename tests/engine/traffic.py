"""Seeded streams of valid events for a small, crowded fleet.

Each stream uses only some of the features, so that those meet often. It looks at the reference's state to aim most
events at things that exist.
"""

import random
from datetime import UTC, datetime, timedelta

FEATURES = (
    *("ports", "volumes", "gpus", "static", "company", "expressions", "closing", "rank", "named"),
    *("move", "reject", "gather", "ttl", "wait", "preempt", "gang", "resize", "quotas", "heartbeats", "policy"),
)
HOSTS = ["a", "b", "c", "D", "e"]
VOLUMES = ["v1", "v2", "v3"]
OWNERS = ["", "", "", "acme"]
APPS = ["web", "db"]
MODELS = ["t4", "a100"]
PORTS = [
    *("80:80", "80:8080/tcp", "80:80/UDP", "443:443", "32768:1", "8080", "53/udp", "10.0.0.1::22", "10.0.0.2::22"),
    *("10.0.0.1:80:80", "10.0.0.2:80:80", "0.0.0.0:443:443", "[::]:443:443", "127.0.0.1:80:80"),
]
TESTS = [
    *("free('cpu') >= 2", "used('cpu') < total('cpu') / 2", "cpu_percent() < 50", "label('tier') > 1"),
    *("label('zone') in ['x', 'z']", "not getloadavg()[0] > 1", "free('memory') > 0 or disk_usage('/').free > 5"),
    *("used('cpu') > 0", "1 <= used('storage') + 1 < 3"),
]
VALUES = ["cpu_percent()", "-free('cpu')", "getloadavg()", "used('memory') / total('memory')", "label('tier') * 2"]
LABELS = {
    "zone": ["x", "x", "y", "z"],
    "disk": ["ssd", "SSD", "hdd"],
    "kvm": ["true", "YES", "no"],
    "tier": ["1", "2", "10", "gold"],
    "only": ["", "app=WEB", "app=db,role", "app="],
}


class Traffic:
    def __init__(self, seed, features, world):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.features, self.world = features, world
        self.hosts = HOSTS[: self.random.randint(2, len(HOSTS))]
        self.room = self.pick([1, 1, 2])
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.sent = []
        self.made = 0

    def events(self, count):
        opening = [
            {"type": "host.put", "host": self.host(id)} for id in self.random.sample(self.hosts, len(self.hosts))
        ]
        opening += [self.policy()]
        for number in range(count):
            if number >= len(opening) and self.chance(0.02):
                yield self.pick(self.sent)
                continue
            self.now += timedelta(seconds=self.pick([0, 0, 0, 1, 1, 5, 10, 0.5, -2]) + 290 * self.chance(0.02))
            body = opening[number] if number < len(opening) else self.any_event()
            self.sent.append({"id": f"e{number}", "time": self.now.isoformat(), **body})
            yield self.sent[-1]

    def chance(self, probability, feature=None):
        return feature in (None, *self.features) and self.random.random() < probability

    def some(self, items, most=2):
        return self.random.sample(items, self.random.randint(1, min(most, len(items))))

    def maybe(self, probability, feature=None, /, **choices):
        """Each field with that probability, if the feature is in use. A value is a list to pick from, or a maker."""
        chosen = {name: each for name, each in choices.items() if self.chance(probability, feature)}
        return {name: each() if callable(each) else self.pick(each) for name, each in chosen.items()}

    def any_event(self):
        menu = [
            (None, 24, lambda: {"type": "reserve", **self.request()}),
            (None, 3, self.again),
            (None, 5, self.prioritize),
            (None, 8, lambda: self.touch("release")),
            (None, 4, lambda: self.touch("start")),
            (None, 5, lambda: self.touch("stop")),
            (None, 4, lambda: {"type": "host.put", "host": self.host(self.pick(self.hosts))}),
            (None, 7, self.update),
            (None, 1, lambda: {"type": "host.remove", "host": self.pick(self.hosts)}),
            (None, 2, lambda: {"type": "tick"}),
            (None, 1, self.policy),
            ("volumes", 7 if len(self.world.volumes) > 1 else 60, self.volume),
            ("move", 9, self.unsettle),
            ("reject", 5, lambda: self.touch("reject")),
            ("gather", 7, self.gather),
            ("gang", 4, self.gang),
            ("resize", 5, lambda: {"type": "resize", "instance": self.known()[0], "resources": self.resources()}),
            ("heartbeats", 14, self.report),
            ("expressions", 6, self.report),
        ]
        _, weights, makers = zip(*(row for row in menu if row[0] in (None, *self.features)), strict=True)
        return self.random.choices(makers, weights)[0]()

    def host(self, id):
        resources = {"cpu": self.pick([2, 3, 4, 4.5]) * self.room, "memory": self.pick(["2Gi", "4Gi", "4Gi", "6Gi", 0])}
        labels = {key: self.pick(values) for key, values in LABELS.items() if self.chance(0.75)}
        labels |= self.maybe(0.15, "ports", **{"io.rancher.scheduler.ips": ["10.0.0.2,10.0.0.1"]})
        return {
            "id": id,
            "resources": resources | self.maybe(0.8, "volumes", storage=[2, 4]),
            "labels": labels,
            **self.maybe(0.2, overcommit=[{"cpu": 1.5}, {"cpu": 0.7, "memory": 2}], max_instances=[0, 2, 3, 4]),
            **self.maybe(0.3, "rank", priority=[-1, 1]),
            **self.maybe(0.6, "static", aliases=[["Old"], [f"{id}.lan"]], address=["192.0.2.1", "2001:db8::1", "?"]),
            **self.maybe(0.15, "closing", status=["offline", "online"], taints=[["repair"], ["team=ml"], []]),
            **self.maybe(0.1, "move", cordoned=[True, False]),
            **self.maybe(0.5, "ports", ips=[["10.0.0.1"], ["10.0.0.1", "10.0.0.2"], []]),
            **self.maybe(0.7, "volumes", storage_pools=[["nfs"], ["nfs", "san"], []]),
            **self.maybe(0.9, "gpus", gpus=self.devices),
        }

    def devices(self):
        return [
            {"id": id, "model": self.pick(MODELS), "available": self.chance(0.9)}
            for id in self.random.sample(["g0", "g1", "g2", "g3"], self.random.randint(1, 4))
        ]

    def update(self):
        host = self.host(self.pick(self.hosts))
        fields = {name: host[name] for name in self.some(list(host))}
        if self.chance(0.4, "move") or self.chance(0.2, "closing"):
            fields = self.pick([{}, {}, fields]) | {"cordoned": self.chance(0.55)}
        return {"type": "host.update", "host": fields | {"id": host["id"]}}

    def unsettle(self):
        """Trouble on the host of a unit that may move."""
        id = self.pick([unit.host for unit in self.world.units() if unit.host and unit.move != "never"] or self.hosts)
        host = self.host(id)
        closed = [other.id for other in self.world.hosts.values() if other.get("cordoned")]
        changes = [{"cordoned": True}, {"labels": host["labels"]}, {"gpus": host.get("gpus", [])}]
        changes += [{"id": other, "cordoned": False} for other in closed]
        return {"type": "host.update", "host": {"id": id} | self.pick(changes)}

    def report(self):
        readings = {
            "cpu_percent()": [5, 49.5, 80],
            "getloadavg()": [[1, 2, 3], [1, 1, 9], [2, 0, 0]],
            'disk_usage("/")': [{"free": 9}, {"free": 1}, {}],
        }
        extras = self.maybe(0.7, "expressions", metrics=lambda: self.maybe(0.85, **readings))
        return {"type": "host.report", "host": self.pick(self.hosts), **extras, **self.maybe(0.3, running=self.known)}

    def volume(self):
        id = self.pick(VOLUMES)
        if self.chance(0.1):
            return {"type": "volume.remove", "volume": id}
        local = self.maybe(0.3, host=self.hosts) | self.maybe(0.7, size=[1, 2])
        place = self.pick([local, {"storage_pool": self.pick(["nfs", "san", "*"])}])
        access = self.pick(["many", "single_host", "single_host", "single_instance"])
        return {"type": "volume.put", "volume": {"id": id, "access": access, **place}}

    def policy(self):
        limits = {"cpu": [2, 5, 8], "instances": [3, 6], "gpus": [1, 2.5], "memory": [0, "4Gi"]}
        policy = {
            **self.maybe(0.5, "policy", overcommit=[{"cpu": 2}, {"memory": 1.25}], rank=self.rank),
            **self.maybe(0.6, "policy", constraints=self.constraints),
            **self.maybe(0.8, "heartbeats", heartbeat_timeout=[20, 60, 300]),
            **self.maybe(0.9, "quotas", quotas=lambda: {owner: self.maybe(0.4, **limits) for owner in OWNERS}),
        }
        return {"type": "policy.put", "policy": policy}

    def resources(self):
        return self.maybe(0.85, cpu=[0, "500m", 1, 1, 1, 2, 3]) | self.maybe(0.3, memory=["1Gi", "2Gi"])

    def instance(self):
        self.made += 1
        return {
            "id": self.known()[0] if self.chance(0.04) else f"i{self.made}",
            "resources": self.resources() | self.maybe(0.1, "volumes", storage=[1]),
            "labels": self.maybe(0.8, app=APPS) | self.maybe(0.1, role=["x"]),
            **self.maybe(0.5, "ports", ports=lambda: self.some(PORTS, 3)),
            **self.maybe(0.35, "volumes", volumes=lambda: self.some(VOLUMES, self.pick([1, 1, 2]))),
            **self.maybe(0.55, "gpus", gpus=lambda: [self.gpu_ask() for _ in range(self.pick([1, 1, 1, 2]))]),
        }

    def gpu_ask(self):
        size = self.pick([{}, {}, {"count": 2}, {"share": 0.5}, {"share": 0.3}, {"share": 0.7}, {"share": 0.2}])
        return size | self.maybe(0.3, models=lambda: self.some(MODELS))

    def rank(self):
        keys = ["priority", "spread", "pack", "pack", "fewest_instances"]
        return self.some(keys + (VALUES if "expressions" in self.features else []))

    def constraints(self):
        makers = {"static": self.static, "company": self.company, "expressions": self.expression}
        usable = [maker for feature, maker in makers.items() if feature in self.features] or [self.static]
        softness = [{}, {}, {}, {"soft": True}, {"soft": True, "weight": 2}, {"soft": True, "weight": 3}]
        return [self.pick(usable)() | self.pick(softness) for _ in range(self.pick([1, 1, 1, 2, 3]))]

    def static(self):
        inverted, key = self.maybe(0.3, **{"not": [True]}), self.pick(["zone", "disk"])
        return self.pick(
            [
                {"kind": "label", "key": key, **self.maybe(0.7, values=lambda: self.some(LABELS[key])), **inverted},
                {"kind": "label", "key": "DISK", "values": ["Ssd"], "ignore_case": True, **inverted},
                {"kind": "capable", self.pick(["all", "any"]): self.some(["kvm", "tier"])},
                {"kind": "hosts", "names": self.some(["A", "b!", "d", "old", "c.lan"], 3), **inverted},
                {"kind": "require_any", "key": "only"},
                {"kind": "address"},
            ]
        )

    def company(self):
        selectors = [{"key": "app"}, *({"key": "app", "values": [app]} for app in APPS * 2)]
        selector = self.pick([*selectors, {"instance": f"i{self.made + self.random.randint(-4, 3)}"}])
        kind = self.pick(["affinity", "anti_affinity", "spread"])
        bound = {"affinity": {}, "anti_affinity": {"max": [1, 2]}, "spread": {"max_skew": [1, 2]}}[kind]
        return {"kind": kind, **selector, **self.maybe(0.45, topology=["zone"], **bound)}

    def expression(self):
        return {"kind": "expression", "expression": self.pick(TESTS)}

    def request(self, queued=True):
        body = {
            "instances": [self.instance() for _ in range(self.pick([1, 1, 1, 1, 2, 2, 3]))],
            "owner": self.pick(OWNERS),
            **self.maybe(0.5, "static", constraints=self.constraints),
            **self.maybe(0.5, "company", constraints=self.constraints),
            **self.maybe(0.2, "expressions", constraints=self.constraints),
            **self.maybe(0.2, "expressions", ranking=lambda: "\n# why\n\n".join(self.some(TESTS + VALUES * 2))),
            **self.maybe(0.6, "rank", rank=self.rank),
            **self.maybe(0.4, "closing", tolerations=lambda: self.some(["repair", "team", "team=ml", "team=web"])),
            **self.maybe(0.15, "named", host=self.hosts, candidates=lambda: self.some([*self.hosts, "nowhere"], 4)),
            **self.maybe(0.8, "move", move=["never", "on_failure", "on_cordon", "on_cordon"]),
            **self.maybe(0.4, "ttl", ttl=[1, 10, 10.5, 60]),
            **self.maybe(0.7, "preempt", priority=[-1, 0, 1, 2], preemptible=[True]),
            **self.maybe(0.2, "wait", priority=[1, 2]),
        }
        if "host" in body:
            body |= self.maybe(0.4, force=[True], start=[True])
        if queued:
            body |= self.maybe(0.7, "wait", wait=[True]) | self.maybe(0.5, "preempt", preempt=[True])
            body |= self.maybe(0.15, explain=[True]) | self.maybe(0.1, limit=[0, 1, 2])
        return self.echo(body) if queued and self.chance(0.25, "wait") else body

    def echo(self, body):
        """An earlier request under new instance ids, so that equal requests meet in the queue."""
        earlier = [event for event in self.sent[-12:] if event["type"] == "reserve" and not event.get("gather")]
        if not earlier:
            return body
        model = {name: value for name, value in self.pick(earlier).items() if name not in ("id", "time", "type")}
        return model | {"instances": [one | {"id": self.instance()["id"]} for one in model["instances"]]}

    def prioritize(self):
        body = self.pick([self.request] * 6 + [self.again, self.gather if "gather" in self.features else self.again])()
        return body | {"type": "prioritize"} | self.maybe(0.1, instances=[[]]) | self.maybe(0.5, explain=[True])

    def gang(self):
        return {"type": "reserve.gang", "units": [self.request(queued=False) for _ in range(self.pick([1, 2, 2, 3]))]}

    def known(self):
        ids = [one.id for one in self.world.held()] if self.chance(0.8) else [*self.world.instances, "nobody"]
        return self.some(ids or ["nobody"], self.pick([1, 1, 1, 2, 3]))

    def descriptions(self, ids):
        """As they were last reserved, which after a `resize` is no longer what they are."""
        requests = [self.world.instances[id].unit.request for id in ids if id in self.world.instances]
        found = {one["id"]: one for request in requests for one in request["instances"] if one["id"] in ids}
        return list(found.values()) or [self.instance()]

    def again(self):
        units = self.world.units()
        if not units:
            return {"type": "reserve", **self.request()}
        unit = self.pick(units)
        ids = self.pick([[one.id for one in unit.members]] * 4 + [[unit.members[0].id], self.known()])
        body = {"type": "reserve", "instances": self.descriptions(ids), "owner": self.pick([unit.owner] * 9 + ["x"])}
        if self.chance(0.3):
            body |= {"host": self.pick([unit.host or "a"] * 3 + ["b"]), "start": self.chance(0.7)}
            body["instances"] += [self.instance()] * self.chance(0.15)
        return body

    def gather(self):
        body = self.request()
        instances = self.descriptions(self.known() + self.known()) + body["instances"][: self.pick([0, 1])]
        return body | {"type": "reserve", "gather": True, "owner": "", "instances": instances}

    def touch(self, kind):
        ids = self.known()
        found = [self.world.instances[id] for id in ids if id in self.world.instances]
        body = {"type": kind, "instances": ids + ids[: self.chance(0.05)]}
        if kind == "reject" or (kind != "start" and self.chance(0.2)):
            body["host"] = self.pick([one.host for one in found if one.host] * 5 + self.hosts[:1])
        if self.chance(0.2):
            body["placements"] = {one.id: (one.placement or 1) + self.chance(0.3) for one in found}
        return body
