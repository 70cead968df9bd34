"""Amounts at the ends of their range."""

from allocator.engine.pool import Pool

MOST = {"resources": {"disk": "4Pi"}}


def test_forced_totals_never_wrap_round(pool):
    pool.host("a", **MOST)
    replies = [pool.reserve(f"i{number}", MOST, host="a", force=True) for number in range(6)]
    assert replies[0]["type"] == "Reserved"
    assert all(reply.get("reason") != "internal" for reply in replies)
    small = {"resources": {"disk": 1}}
    for number in range(6):
        assert pool.reserve("small", small)["rejected"] == {"resources.disk": 1}
        pool.send("release", instances=[f"i{5 - number}"])
    assert pool.reserve("whole", MOST)["type"] == "Reserved"
    assert pool.reserve("small", small)["reason"] == "no_host"


def test_volumes_that_overfill_a_host_never_wrap_round(pool):
    pool.host("a", resources={"storage": "4Pi"})
    for number in range(6):
        assert (
            pool.send("volume.put", volume={"id": f"v{number}", "host": "a", "size": "4Pi"}).get("reason") != "internal"
        )
        assert pool.reserve("x", {"resources": {"storage": 1}})["rejected"] == {"resources.storage": 1}
    restored = Pool("default")
    for chunk in pool.pool.snapshot():
        restored.restore(chunk)
    pool.pool = restored
    assert pool.reserve("x", {"resources": {"storage": 1}})["rejected"] == {"resources.storage": 1}


def test_an_owners_total_over_many_hosts_never_wraps_round(pool):
    for number in range(4):
        pool.host(f"h{number}", **MOST)
    for number in range(3):
        pool.reserve(f"i{number}", MOST)
    pool.send("policy.put", policy={"quotas": {"": {"disk": "4Pi"}}})
    assert pool.reserve("x", {"resources": {"disk": 1}})["reason"] == "quota"


def test_overcommitted_capacity_stops_at_the_limit(pool):
    pool.host("a", overcommit={"disk": 1e18}, **MOST)
    assert pool.reserve("x", MOST)["type"] == "Reserved"
    assert pool.reserve("y", {"resources": {"disk": "1m"}})["reason"] == "no_host"


def test_a_thousandth_counts_beside_the_largest_amount(pool):
    pool.host("a", **MOST)
    pool.reserve("x", {"resources": {"disk": "1m"}})
    assert pool.reserve("y", MOST)["reason"] == "no_host"


def test_a_ratio_is_taken_as_written(pool):
    pool.host("a", resources={"cpu": 100}, overcommit={"cpu": 1.15})  # 114.999... in doubles
    assert pool.reserve("x", {"resources": {"cpu": 115}})["type"] == "Reserved"
    assert pool.reserve("y", {"resources": {"cpu": "1m"}})["reason"] == "no_host"
