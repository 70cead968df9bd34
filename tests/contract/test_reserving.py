"""The choice of a host, ports, asking again, and an instance's life."""

import pytest

from tests.contract.pool import bindings, devices, effects, rule, vm

ANY = "0.0.0.0"


def test_rules_are_listed_in_one_order(pool):
    pool.host("a", labels={"zone": "1"})
    pool.reserve(vm("r", ports=["1:1"]), constraints=[rule("anti_affinity", key="app")])
    pool.update("a", status="offline", cordoned=True, taints=["t"], max_instances=1)
    pool.volume("v", storage_pool="nfs")
    pool.policy(constraints=[rule("address")])
    wants = vm("x", resources={"b": 1, "B": 1}, gpus=[{}], ports=["1:1"], volumes=["v"], labels={"app": ""})
    refusal = pool.refused(wants, candidates=[], constraints=[rule("address")] * 11, ranking="#\n\nload()")
    assert refusal["closest"]["failed"] == [
        *("candidates", "status", "cordoned", "taints", "instances", "resources.B", "resources.b", "gpus", "ports"),
        *("volumes.v", "residents", *[f"constraints.{number}" for number in range(11)], "policy.0", "ranking.0"),
    ]
    forced = pool.refused(wants, candidates=[], constraints=[rule("address")], host="a", force=True)
    assert forced["rejected"] == {"gpus": 1, "ports": 1, "volumes.v": 1}


def test_soft_rules_neither_count_as_rejections_nor_pick_the_closest(pool):
    pool.host("a")
    pool.host("b", labels={"k": ""})
    refusal = pool.refused(vm("x", 1), constraints=[rule("label", key="k", soft=True)], explain=True, limit=1)
    assert refusal["rejected"] == {"resources.cpu": 2}
    assert refusal["closest"] == {"host": "a", "failed": ["resources.cpu"]}
    assert refusal["verdicts"] == [{"host": "a", "failed": ["resources.cpu", "constraints.0"]}]


def test_the_largest_weights_add_up_exactly(pool):
    pool.host("a", labels={"a": ""})
    pool.host("b", labels={"b": ""})
    wishes = [rule("label", key=key, soft=True, weight=2**31 - 1) for key in "ababab"]
    assert pool.ranked(constraints=[*wishes, rule("label", key="b", soft=True)]) == ["b", "a"]


def test_candidates_outrank_the_policy_but_not_the_request(pool):
    for priority, id in enumerate("abc"):
        pool.host(id, priority=priority)
    pool.policy(rank=["priority"])
    assert pool.ranked(candidates=["b", "gone", "a", "c", "b"]) == ["b", "a", "c"]
    assert pool.ranked(candidates=["b", "a"], rank=[]) == ["a", "b"]


def test_the_default_limit_is_a_hundred(pool):
    for number in range(101):
        pool.host(f"h{number}")
    assert [len(pool.ranked(limit=limit)) for limit in (None, 0, 1)] == [100, 101, 1]


def test_load_counts_an_unbound_volume_and_nothing_that_is_not_asked_for(pool):
    pool.host("a", resources={"storage": 10})
    pool.host("b", resources={"storage": 20, "cpu": 1})
    pool.reserve(vm("busy", 1))
    pool.volume("v", size=5)
    assert pool.ranked(vm("x", 0, volumes=["v"])) == ["b", "a"]


@pytest.mark.parametrize(
    ("tolerations", "hosts"), [(["k"], ["a", "b"]), (["k=1"], ["b"]), (["k=1", "k"], ["a", "b"]), (["K", "k="], [])]
)
def test_a_taint_is_tolerated_whole_or_by_its_key(pool, tolerations, hosts):
    pool.host("a", taints=["k"])
    pool.host("b", taints=["k=1", "k=1"])
    assert pool.ranked(tolerations=tolerations) == hosts


def test_a_free_port_is_chosen_after_every_members_fixed_ones(pool):
    pool.host("a")
    reply = pool.reserve(vm("x", ports=["80", "80/udp", "80"]), vm("y", ports=["32768:1"]))
    assert bindings(reply) == [[(ANY, 32769), (ANY, 32768), (ANY, 32770)], [(ANY, 32768)]]


def test_members_with_one_port_take_an_address_each(pool):
    pool.host("a")
    pool.host("b", ips=["10.0.0.2", "10.0.0.1"])
    twins = vm("x", ports=["80:80"]), vm("y", ports=["80:80", "9"])
    assert pool.refused(*twins, host="a")["reason"] == "no_host"
    assert bindings(pool.reserve(*twins)) == [[("10.0.0.2", 80)], [("10.0.0.1", 80), ("10.0.0.1", 32768)]]


def test_two_spellings_of_an_address_clash(pool):
    pool.host("a", ips=["2001:DB8::1"])
    pool.reserve(vm("x", ports=["[2001:db8:0::1]:80:80"]))
    assert pool.refused(vm("y", ports=["80:80"]))["rejected"] == {"ports": 1}


def test_a_port_stays_taken_when_the_hosts_addresses_change(pool):
    pool.host("a")
    pool.reserve(vm("x", ports=["80:80"]))
    pool.update("a", ips=["10.0.0.1", "10.0.0.2"])
    assert pool.ranked(vm("y", ports=["80:80"])) == []


def test_a_start_that_fails_for_one_instance_starts_none(pool):
    pool.host("a")
    for id in "xy":
        pool.reserve(vm(id, ports=["80:80"]))
        pool.do("stop", instances=[id])
    assert pool.ask("start", instances=["x", "y"])["reason"] == "conflict"
    assert pool.do("host.report", host="a", running=[])["drift"]["missing"] == []
    assert pool.ranked(vm("z", ports=["80:80"])) == ["a"]


def test_asking_again_ignores_the_terms_and_the_hosts_state(pool):
    pool.host("a", 1, gpus=devices("t4"))
    x = vm("x", 1, ports=["80"], gpus=[{}])
    first = pool.reserve(x, constraints=[rule("address", soft=True)])
    pool.reserve(vm("y"))
    pool.update("a", cordoned=True)
    pool.policy(quotas={"": {"cpu": 0}})
    spelt_out = vm("x", "1000m", ports=["80/TCP"], gpus=[{"count": 1, "share": "1"}], labels={})
    again = pool.reserve(vm("y"), spelt_out, candidates=[], ttl=0)
    assert (again["instances"][1], again["relaxed"]) == (first["instances"][0], [])
    assert effects(pool.do("tick", at=9)) == {}


def test_a_lost_instance_may_be_reserved_as_anything(pool):
    pool.host("a", 1)
    pool.reserve(vm("x", 1), vm("y"), move="on_failure")
    pool.do("host.remove", host="a")
    pool.host("b")
    reply = pool.reserve(vm("x"), owner="another")
    assert (reply["host"], effects(reply)) == ("b", {"placed": ["y b"]})


def test_a_waiting_unit_is_not_held(pool):
    pool.host("a")
    pool.reserve(vm("x", 1), wait=True)
    assert pool.reserve(vm("x", 1))["type"] == "Waiting"
    assert [pool.ask(type, instances=["x"])["reason"] for type in ("start", "stop")] == ["not_found"] * 2
    assert pool.ask("resize", instance="x", resources={})["reason"] == "not_found"
    assert pool.release("x", host="a")["instances"] == pool.release("x", placements={"x": 2})["instances"] == []
    assert pool.release("x", "other", "x")["instances"] == ["x"]


def test_a_start_in_a_reserve_may_mix_held_and_new_instances(pool):
    pool.host("a", 2)
    pool.reserve(vm("x", 1))
    pool.reserve(vm("x", 99), vm("y", 1), host="a", start=True)
    assert pool.do("host.report", host="a", running=[])["drift"]["missing"] == ["x", "y"]


def test_only_a_move_changes_a_placement(pool):
    pool.host("a", 2)
    placements = {"x": pool.reserve(vm("x", 1), move="on_failure")["seq"]}
    pool.do("stop", instances=["x"])
    pool.do("resize", instance="x", resources={"cpu": 2})
    pool.do("start", instances=["x"], placements=placements)
    pool.host("b", 2)
    moved = pool.do("host.remove", host="a")
    assert pool.ask("start", instances=["x"], placements=placements)["reason"] == "conflict"
    assert pool.reserve(vm("x", 2))["instances"][0]["placement"] == moved["seq"]


def test_prioritize_forgets_no_lost_instance(pool):
    pool.host("gone")
    pool.reserve(vm("lost"))
    pool.do("host.remove", host="gone")
    pool.host("a")
    pool.reserve(vm("x"))
    assert pool.ranked(vm("x"), vm("lost"), host="a", start=True) == ["a"]
    assert pool.release("lost")["instances"] == ["lost"]


def test_an_instances_ports_need_one_address_that_has_them_all_free(pool):
    pool.host("a", ips=["10.0.0.1", "10.0.0.2"])
    pool.reserve(vm("x", ports=["10.0.0.1:80:80"]), vm("y", ports=["10.0.0.2:443:443"]))
    assert pool.ranked(vm("z", ports=["80:80", "443:443"])) == []
    pool.release("x")
    assert bindings(pool.reserve(vm("z", ports=["80:80", "443:443"]))) == [[("10.0.0.1", 80), ("10.0.0.1", 443)]]


def test_a_plain_port_and_its_ipv6_twin_fit_where_the_plain_one_takes_the_wildcard(pool):
    pool.host("a", ips=["10.0.0.1"])
    pool.host("b")
    assert bindings(pool.reserve(vm("x", ports=["80:80", "[::]:80:80"]))) == [[(ANY, 80), ("::", 80)]]
