"""The `fragmentation` rank key, through a pool's events."""

import json
import random

import numpy as np
import pytest

from allocator.engine.census import MAX_MODEL_SETS, MAX_RESOURCES, MEMORY
from allocator.engine.fragmentation import Mix
from allocator.engine.pool import Pool
from allocator.protocol.parse import parse
from allocator.protocol.records import Demand, GpuAsk


class Cloud:
    def __init__(self):
        self.pool = Pool("gpus")
        self.journal = []

    def send(self, type, **fields):
        event = {"id": f"e{self.pool.seq}", "type": type, **fields}
        outcome = self.pool.decide(parse(json.dumps(event).encode()), 0)
        assert not outcome.fault, outcome.fault
        assert outcome.kind != "InvalidEvent", outcome.reply
        self.journal.append(outcome.entry)
        return json.loads(outcome.reply)

    def host(self, id, models, **resources):
        gpus = [{"id": f"g{number}", "model": model} for number, model in enumerate(models)]
        self.send("host.put", host={"id": id, "gpus": gpus, "resources": resources})

    def reserve(self, *gpus, host=None, rank=("fragmentation",), **resources):
        instance = {"id": f"i{self.pool.seq}", "gpus": gpus, "resources": resources}
        return self.send("reserve", instances=[instance], rank=rank, **({"host": host} if host else {}))

    def place(self, *gpus, **fields):
        reply = self.reserve(*gpus, **fields)
        return reply["host"], *reply["instances"][0].get("gpus", [])

    def teach(self, *gpus, times=20, **resources):
        """Grant and release requests on a host that is then gone."""
        self.host("school", "x" * 8 + "y" * 8, **resources)
        for _ in range(times):
            self.send("release", instances=[self.reserve(*gpus, host="school", **resources)["instances"][0]["id"]])
        self.send("host.remove", host="school")


@pytest.fixture
def cloud():
    return Cloud()


def test_with_nothing_learnt_it_fills_split_devices_and_fuller_hosts(cloud):
    cloud.host("a", "xxxx")
    cloud.host("b", "xx")
    assert cloud.place({"share": 0.5}) == ("b", "g0")
    assert cloud.place({"share": 0.25}) == ("b", "g0")
    assert cloud.place({"count": 1}) == ("b", "g1")


@pytest.mark.parametrize(("common", "device"), [(0.4, "g1"), (0.7, "g0")])
def test_a_share_takes_the_device_whose_remainder_the_mix_can_use(cloud, common, device):
    cloud.teach({"share": common}, times=60)
    cloud.host("a", "xx")
    assert cloud.place({"share": 0.6}) == ("a", "g0")
    cloud.send("host.update", host={"id": "a", "gpus": [{"id": "g1", "model": "x"}]})
    assert cloud.place({"share": 0.3}) == ("a", "g1")
    cloud.host("a", "xx")
    # 0.4 and 0.7 are free, and the fullest device is right for only one of the mixes.
    assert cloud.place({"share": 0.3}) == ("a", device)


@pytest.mark.parametrize("resource", ["cpu", "memory", "licences"])
def test_a_hungry_request_goes_where_it_starves_no_gpu(cloud, resource):
    cloud.teach({"count": 1}, **{resource: 8})
    cloud.host("a-lean", "xx", **{resource: 16})
    cloud.host("b-rich", "xxx", **{resource: 64})
    assert cloud.place(**{resource: 16}) == ("b-rich",)
    assert cloud.place({"count": 1}, **{resource: 16})[0] == "b-rich"
    assert cloud.place({"count": 1}, **{resource: 8})[0] == "a-lean"


@pytest.mark.parametrize(("count", "host"), [(4, "five"), (5, "four")])
def test_room_is_kept_for_the_multi_gpu_requests_seen(cloud, count, host):
    cloud.teach({"count": count})
    cloud.host("four", "xxxx")
    cloud.host("five", "xxxxx")
    assert cloud.place({"count": 1})[0] == host


@pytest.mark.parametrize(("wanted", "host", "device"), [("x", "b", "g1"), ("y", "a", "g0")])
def test_a_model_that_others_need_is_spared(cloud, wanted, host, device):
    cloud.teach({"models": [wanted]})
    cloud.host("a", "xx")
    cloud.host("b", "yy")
    assert cloud.place({"count": 1})[0] == host
    cloud.host("mixed", "xy")
    assert cloud.place({"count": 1}, host="mixed") == ("mixed", device)


def test_the_next_key_breaks_ties(cloud):
    cloud.teach({"share": 0.5})
    cloud.host("a", "xx", cpu=4)
    cloud.host("b", "xx", cpu=8)
    assert cloud.place({"count": 1}, cpu=1, rank=["fragmentation", "spread"])[0] == "b"


def test_a_pool_with_no_gpus_can_rank_by_it(cloud):
    cloud.host("a", "", cpu=1)
    assert cloud.place(cpu=1) == ("a",)
    assert cloud.reserve({"count": 1})["reason"] == "no_host"


def test_a_unit_that_only_backtracking_can_serve_is_granted(cloud):
    cloud.teach({"models": ["y"]})
    cloud.host("a", "xy")
    assert cloud.place({"models": ["x", "y"]}, {"share": 0.5, "models": ["x"]}) == ("a", "g1", "g0")


def test_it_follows_a_mix_that_changes():
    cloud, mix = Cloud(), Mix()
    cloud.host("four", "xxxx")
    cloud.host("five", "xxxxx")
    cloud.pool.state.mix = mix
    for count, times in ((4, 4 * MEMORY), (5, MEMORY)):
        for _ in range(times):
            mix.learn(Demand((GpuAsk(count, 1000, ()),), ()))
    assert cloud.place({"count": 1})[0] == "four"


def test_the_mix_stays_small_when_every_request_differs():
    rng, mix, sizes = random.Random(1), Mix(), []
    for number in range(3 * MEMORY):
        ask = GpuAsk(1, rng.randint(1, 1000), (f"model-{number}",))
        mix.learn(Demand((ask,), (("cpu", rng.randrange(2**60)), (f"resource-{number}", 5))))
        if number % 97 == 0:
            sizes.append(len(mix.dump()))
    settled = json.loads(mix.dump())["settled"]
    assert (len(settled["models"]), len(settled["needs"])) == (MAX_MODEL_SETS, MAX_RESOURCES)
    assert max(sizes) < 64_000


def random_hosts(rng, count):
    return [
        (f"h{number}", rng.choice(["", "x", "xxxx", "yy", "xyzz", "z" * 8]), {"cpu": rng.choice([16, 48, 96])})
        for number in range(count)
    ]


def random_asks(rng):
    def ask():
        size = rng.choice([{"count": rng.choice([1, 1, 2, 4])}, {"share": rng.choice([0.15, 0.3, 0.45, 0.8])}])
        return {**size, "models": rng.choice([[], [], [], ["x"], ["y", "z"], ["y", "unknown"]])}

    return [ask() for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 3]))]


def churn(cloud, seed, steps):
    """Reserve and release at random, and give each answer."""
    rng, held, answers = random.Random(seed), [], []
    for _ in range(steps):
        reply = cloud.reserve(*random_asks(rng), cpu=rng.choice([1, 3, 11]))
        if reply["type"] == "Reserved":
            held.append(reply["instances"][0]["id"])
            answers.append((reply["host"], reply["instances"][0].get("gpus")))
        if held and rng.random() < 0.6:
            cloud.send("release", instances=[held.pop(rng.randrange(len(held)))])
    assert len(answers) > steps // 4
    return answers


@pytest.mark.parametrize("seed", range(3))
def test_choices_do_not_depend_on_rows_model_codes_or_hosts_that_are_gone(seed):
    hosts = random_hosts(random.Random(seed), 30)
    plain, worn = Cloud(), Cloud()
    worn.host("gone", ["unknown", *"zyx" * 4], cpu=1)
    for id, models, resources in hosts:
        plain.host(id, models, **resources)
    for id, models, resources in reversed(hosts):
        worn.host(id, models, **resources)
    worn.send("host.remove", host="gone")
    assert churn(plain, seed, 250) == churn(worn, seed, 250)


@pytest.mark.parametrize("steps", [7, 150])
def test_a_snapshot_and_a_journal_both_carry_the_mix(cloud, steps):
    for id, models, resources in random_hosts(random.Random(steps), 40):
        cloud.host(id, models, **resources)
    churn(cloud, 1, steps)
    restored, folded = Cloud(), Cloud()
    for chunk in cloud.pool.snapshot():
        restored.pool.restore(chunk)
    for line in cloud.journal:
        folded.pool.fold(line)
    assert json.loads(cloud.pool.state.mix.dump())["settled"]["requests"] > 0
    assert churn(cloud, 2, 100) == churn(restored, 2, 100) == churn(folded, 2, 100)
    assert cloud.pool.hash == restored.pool.hash == folded.pool.hash


def test_a_score_does_not_depend_on_the_other_candidates(cloud):
    for id, models, resources in random_hosts(random.Random(5), 40):
        cloud.host(id, models, **resources)
    churn(cloud, 5, 80)
    fleet, mix = cloud.pool.state.fleet, cloud.pool.state.mix
    demand = Demand((GpuAsk(1, 300, ()),), (("cpu", 1000),))
    rows = np.flatnonzero((fleet.devices.free >= 300).any(axis=1) & (fleet.free("cpu") >= 1000))
    together = mix.stranded(fleet, demand, rows).tolist()
    assert len(set(together)) > 5
    assert together == [mix.stranded(fleet, demand, np.array([row])).item() for row in rows]


def test_it_refuses_only_what_no_host_can_hold(cloud):
    rng, refused = random.Random(3), 0
    for id, models, resources in random_hosts(rng, 20):
        cloud.host(id, models, **resources)
    for _ in range(200):
        asks = random_asks(rng)
        probe = {"id": "probe", "gpus": asks, "resources": {"cpu": 3}}
        fits = bool(cloud.send("prioritize", instances=[probe], rank=["spread"])["hosts"])
        assert (cloud.reserve(*asks, cpu=3)["type"] == "Reserved") == fits
        refused += not fits
    assert 20 < refused < 180


def test_a_stored_mix_of_format_1_is_read(cloud):
    census = {"requests": 9, "total": 36000, "shares": {"1000": 36000}, "groups": {"4": 36000}}
    census |= {"models": {'["x"]': 4000}, "needs": {"cpu": {"2048": 4000}}}
    stored = {"latest": census, "settled": census}
    cloud.pool.state.mix.load(json.dumps(stored).encode())
    assert json.loads(cloud.pool.state.mix.dump()) == stored
    cloud.host("four", "xxxx", cpu=64)
    cloud.host("five", "xxxxx", cpu=64)
    assert cloud.place({"count": 1})[0] == "five"
