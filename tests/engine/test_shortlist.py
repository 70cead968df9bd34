"""Replicas served from a shortlist get the very entries that judging each of them afresh gives."""

import gc
import json
import random
import weakref

import pytest

from allocator.engine.pool import Pool
from allocator.engine.scheduler import shortlist
from allocator.protocol.parsing.parser import parse

CONSTRAINTS = [
    {"kind": "label", "key": "zone", "values": ["a", "b"]},
    {"kind": "label", "key": "zone", "values": ["c"], "soft": True, "weight": 3},
    {"kind": "anti_affinity", "key": "app", "values": ["web"]},
    {"kind": "anti_affinity", "key": "app", "max": 2},
    {"kind": "anti_affinity", "key": "app", "soft": True},
    {"kind": "anti_affinity", "key": "app", "values": ["db"], "topology": "zone"},
    {"kind": "anti_affinity", "key": "app", "topology": "zone", "soft": True, "max": 9},
    {"kind": "affinity", "key": "app", "values": ["db"], "soft": True},
    {"kind": "spread", "key": "app", "topology": "zone"},
    {"kind": "require_any", "key": "takes"},
]
POLICIES = [[], [], [], CONSTRAINTS[1:2], CONSTRAINTS[-1:]]
RANKS = [None, None, None, ["spread"], ["pack"]]


def traffic(rng):
    hosts, made = [f"h{number}" for number in rng.sample(range(99), 24)], 0
    policy = {"heartbeat_timeout": rng.choice([None, 90]), "constraints": rng.choice(POLICIES)}
    yield {"type": "policy.put", "policy": policy}
    for host in hosts:
        described = {"resources": {"cpu": rng.choice([8, 8, 16, 200])}, "max_instances": rng.choice([3, 50])}
        described |= {"labels": {"zone": rng.choice("abc"), "takes": rng.choice(["", "", "app=db"])}}
        described |= {"priority": rng.choice([0, 0, 0, 1])}
        yield {"type": "host.put", "host": {"id": host, **described}}
    for _ in range(8):
        instance = {"resources": {"cpu": rng.choice([0, 1, 3])}, "labels": {"app": rng.choice(["web", "db"])}}
        instance["ports"] = rng.choice([[], [], ["80:80"], ["80"]])
        terms = {"constraints": rng.sample(CONSTRAINTS, rng.choice([0, 0, 1, 2])), "rank": rng.choice(RANKS)}
        if rng.random() < 0.3:
            bar = {"kind": "anti_affinity", "instance": f"i{made + 5}"}
            yield {"type": "reserve", "instances": [{"id": f"bars-{made}"}], "constraints": [bar]}
        for _ in range(rng.randrange(2, 16)):
            made += 1
            if rng.random() < 0.3:
                instance = instance | {"labels": {"app": rng.choice(["web", "db"])}, "annotations": {"disk": f"{made}"}}
            yield {"type": "reserve", "instances": [{"id": f"i{made}", **instance}], **terms}
            if rng.random() < 0.05:
                yield {"type": "release", "instances": [f"i{rng.randrange(made)}"]}
        for host in rng.sample(hosts, 6):
            yield {"type": "host.report", "host": host}


@pytest.mark.parametrize("length", [3, 64])
def test_a_shortlist_changes_no_answer(length, monkeypatch):
    monkeypatch.setattr(shortlist, "_LENGTHS", (length, 2 * length))
    take, taken = shortlist.Shortlist.take, []
    monkeypatch.setattr(shortlist.Shortlist, "take", lambda *given: taken.append(take(*given)) or taken[-1])
    for seed in range(50):
        usual, watched = Pool("default"), Pool("default")
        for number, fields in enumerate(traffic(random.Random(seed))):
            event, time = parse(json.dumps({"id": f"e{number}", **fields}).encode()), number * 10**6
            afresh = watched.decide(event, time, observer=lambda choice: None)
            assert usual.decide(event, time).entry == afresh.entry, f"seed {seed}, event {number}"
    assert sum(map(bool, taken)) > 300
    assert any(relaxed for _, relaxed in filter(None, taken))


ONE = {"resources": {"cpu": 2}}
HALF = {"resources": {"cpu": 1}}
APART = {"kind": "anti_affinity", "key": "app", "values": ["odd"]}
# What each case says of the policy, the resident of h06, the run's units, every request, and the odd one's request.
ODD_ONES = {
    "larger": {"odd": {"instances": [{"id": "odd", "resources": {"cpu": 9}}]}},
    "more members": {"odd": {"instances": [{"id": "odd", **HALF}, {"id": "odder", **HALF}]}},
    "another rank": {"odd": {"rank": ["pack"]}},
    "wants a GPU": {"odd": {"instances": [{"id": "odd", **ONE, "gpus": [{}]}]}},
    "wants no port": {
        "resident": {"instances": [{"id": "holds", "ports": ["80:80"]}]},
        "run": {"ports": ["80:80"], "labels": {}},
    },
    "its rule reads labels": {"terms": {"constraints": CONSTRAINTS[-1:]}},
    "the policy reads labels": {"policy": {"constraints": CONSTRAINTS[-1:]}},
    "a resident bars it": {"resident": {"constraints": [APART]}},
}


def run_of_one_size(policy=(), resident=(), run=(), terms=(), odd=()):
    """Six units go to h00 to h05. Only on h06 does the odd one differ from them."""
    yield {"type": "policy.put", "policy": dict(policy)}
    for id in (f"h{number:02}" for number in range(14)):
        is_next = id == "h06"
        differs = {"max_instances": 2, "labels": {"takes": "app=usual"}} if is_next else {"gpus": [{"id": "g"}]}
        yield {"type": "host.put", "host": {"id": id, "resources": {"cpu": 8}, **differs}}
        instance = {"id": f"on-{id}", "labels": {"app": "usual"}}
        yield {"type": "reserve", "instances": [instance], "host": id, **dict(resident if is_next else ())}
    for number in range(6):
        labels = {"app": "usual", "build": str(number)}
        yield {
            "type": "reserve",
            "instances": [{"id": f"i{number}", **ONE, "labels": labels, **dict(run)}],
            **dict(terms),
        }
    yield {"type": "reserve", "instances": [{"id": "odd", **ONE, "labels": {"app": "odd"}}], **dict(terms), **dict(odd)}


@pytest.mark.parametrize("case", ODD_ONES)
def test_the_odd_one_out_is_not_served_from_a_runs_list(case):
    usual, watched = Pool("default"), Pool("default")
    for number, fields in enumerate(run_of_one_size(**ODD_ONES[case])):
        event = parse(json.dumps({"id": f"e{number}", **fields}).encode())
        assert usual.decide(event, 1).entry == watched.decide(event, 1, observer=lambda choice: None).entry


def test_a_pool_that_is_dropped_after_a_run_is_freed_without_the_collector():
    pool = Pool("default")
    for number, fields in enumerate(run_of_one_size()):
        pool.decide(parse(json.dumps({"id": f"e{number}", **fields}).encode()), 1)
    state = weakref.ref(pool.state)
    gc.disable()
    try:
        del pool
        assert state() is None
    finally:
        gc.enable()
