"""The rank key `random`, which the reference leaves out, and ties."""

from collections import Counter

from tests.engine.driver import Driver

HOSTS = [f"h{number}" for number in range(8)]


def fleet(ids):
    pool = Driver()
    for id in ids:
        pool.host(id)
    return pool


def shuffled(pool, instance, **fields):
    return pool.send("prioritize", instances=[{"id": instance}], **{"rank": ["random"], **fields})["hosts"]


def test_a_shuffle_depends_on_the_instance_and_not_on_the_order_of_hosts():
    forwards, backwards = fleet(HOSTS), fleet(reversed(HOSTS))
    order = shuffled(forwards, "x")
    assert sorted(order) == HOSTS
    assert order == shuffled(backwards, "x") != shuffled(forwards, "y")
    assert forwards.reserve("x", rank=["random"])["host"] == order[0]


def test_other_hosts_keep_their_order_when_one_leaves():
    pool = fleet(HOSTS)
    before = shuffled(pool, "x")
    pool.send("host.remove", host=before[2])
    assert shuffled(pool, "x") == before[:2] + before[3:]


def test_with_no_instance_the_events_id_shuffles():
    pool = fleet(HOSTS)
    assert pool.send("prioritize", id="x", instances=[], rank=["random"])["hosts"] == shuffled(pool, "x")


def test_replicas_land_evenly():
    pool = fleet(HOSTS)
    counts = Counter(pool.reserve(f"web-{number}", rank=["random"])["host"] for number in range(800))
    assert all(65 < counts[id] < 135 for id in HOSTS)


def test_an_earlier_key_comes_before_the_shuffle():
    pool = fleet(HOSTS)
    pool.host("best", priority=1)
    assert {shuffled(pool, f"i{number}", rank=["priority", "random"])[0] for number in range(10)} == {"best"}


def test_ties_go_by_code_point():
    ids = ["h10", "h9", "Z", "é", "\uff5e", "\U0001f600", "a\0", "a"]
    assert fleet(ids).send("prioritize", instances=[])["hosts"] == sorted(ids)


def test_loads_that_differ_only_by_rounding_are_equal(pool):
    pool.host("a", resources={"x": 10, "y": 5})  # 0.1 + 0.2
    pool.host("b", resources={"x": 4, "y": 20})  # 0.25 + 0.05
    asked = [{"id": "i", "resources": {"x": 1, "y": 1}}]
    assert pool.send("prioritize", instances=asked)["hosts"] == ["a", "b"]
    assert pool.send("prioritize", instances=asked, rank=["pack"])["hosts"] == ["a", "b"]
