"""When a worker must send a tick."""

import pytest

SECOND = 1_000_000


def at(seconds):
    return f"1970-01-01T00:{seconds // 60:02}:{seconds % 60:02}Z"


@pytest.fixture
def holds(pool):
    pool.host("a")
    pool.reserve("late", ttl=30, time=at(10))
    pool.reserve("soon", ttl=5, time=at(10))
    return pool


def test_nothing_is_due_without_a_hold(pool):
    pool.host("a")
    pool.reserve("x")
    assert pool.pool.next_deadline() is None


def test_holds_are_due_in_turn(holds):
    assert holds.pool.next_deadline() == 15 * SECOND
    assert "expired" not in holds.send("tick", time=at(14))
    assert holds.send("tick", time=at(15))["expired"] == ["soon"]
    assert holds.pool.next_deadline() == 40 * SECOND
    assert holds.send("tick", time=at(59))["expired"] == ["late"]
    assert holds.pool.next_deadline() is None


@pytest.mark.parametrize("ending", ["start", "release"])
def test_an_ended_hold_is_not_due(holds, ending):
    holds.send(ending, instances=["soon"])
    assert holds.pool.next_deadline() == 40 * SECOND


def test_a_waiting_units_time_runs_from_its_placement(pool):
    pool.reserve("x", ttl=5, wait=True)
    assert pool.pool.next_deadline() is None
    pool.send("host.put", host={"id": "a"}, time=at(20))
    assert pool.pool.next_deadline() == 25 * SECOND


def test_a_rejection_is_due_when_it_lapses(pool):
    pool.host("a")
    pool.reserve("x", move="on_failure")
    assert pool.send("reject", instances=["x"], host="a", time=at(10))["lost"] == ["x"]
    assert pool.pool.next_deadline() == 310 * SECOND
    assert pool.send("tick", time=at(310))["placed"] == [{"instance": "x", "host": "a"}]
    assert pool.pool.next_deadline() is None


def test_a_lapse_stays_due_until_the_queue_has_had_its_pass(pool):
    pool.host("a")
    pool.reserve("x", move="on_failure")
    pool.send("reject", instances=["x"], host="a")
    pool.send("prioritize", instances=[], time=at(301))
    assert pool.pool.next_deadline() == 300 * SECOND
    assert pool.send("tick")["placed"] == [{"instance": "x", "host": "a"}]


def test_a_lapse_that_places_nothing_is_due_only_once(pool):
    pool.host("a")
    pool.reserve("x", move="on_failure")
    pool.send("reject", instances=["x"], host="a")
    pool.host("a", status="offline")
    assert "placed" not in pool.send("tick", time=at(300))
    assert pool.pool.next_deadline() is None
