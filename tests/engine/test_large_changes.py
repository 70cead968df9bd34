"""What one event changes must fit in one transaction, or it would hold up its partition for good."""

from allocator.engine import deciding as engine
from allocator.engine.queue import turns

HEAVY = {"resources": {"cpu": 1}, "annotations": {"script": "x" * 10_000}}


def test_an_event_that_would_change_too_much_fails_whole_and_works_once_some_is_released(pool, monkeypatch):
    monkeypatch.setattr(engine, "MAX_CHANGE_BYTES", 150_000)
    ids = [f"i{number}" for number in range(20)]
    pool.host("a", resources={"cpu": 20})
    for id in ids:
        pool.reserve(id, HEAVY)

    refusal = pool.send("host.remove", host="a")
    assert (refusal["reason"], "lost" in refusal, pool.last.steps) == ("conflict", False, [])
    assert "limit of 150000 bytes" in refusal["message"]
    pool.send("release", instances=ids[10:])
    assert pool.send("host.remove", host="a")["lost"] == ids[:10]


def test_a_pass_that_would_change_too_much_goes_on_in_order_after_the_next_events(pool, monkeypatch):
    monkeypatch.setattr(turns, "MAX_PASS_BYTES", 35_000)
    for number in range(10):
        pool.reserve(f"i{number}", HEAVY, wait=True)

    replies = [pool.host("a", resources={"cpu": 9}), *(pool.send("tick") for _ in range(3))]
    placed = [[each["instance"] for each in reply.get("placed", ())] for reply in replies]
    assert placed == [["i0", "i1", "i2", "i3"], ["i4", "i5", "i6", "i7"], ["i8"], []]
