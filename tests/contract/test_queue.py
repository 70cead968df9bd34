"""Holds, the queue, preemption, gangs, resizes and quotas."""

from tests.contract.pool import devices, effects, rule, vm

URGENT = {"preempt": True, "priority": 9}


def test_a_hold_ends_for_each_member_alone_and_a_stop_does_not_end_it(pool):
    pool.host("a")
    pool.reserve(vm("x"), vm("y"), vm("z"), ttl=10)
    pool.do("start", instances=["y"])
    pool.do("stop", instances=["x", "y"])
    late = pool.ask("start", instances=["z"], at=10)
    assert (late["reason"], late["expired"]) == ("not_found", ["x", "z"])


def test_a_lost_instance_does_not_expire(pool):
    pool.host("a")
    pool.reserve(vm("x"), ttl=10, move="on_failure")
    pool.do("host.remove", host="a")
    assert effects(pool.do("host.put", host={"id": "b"}, at=99)) == {"placed": ["x b"]}


def test_waiting_carries_the_fields_of_the_failure(pool):
    pool.host("a")
    failure, waiting = pool.refused(vm("x", 1), explain=True), pool.reserve(vm("x", 1), explain=True, wait=True)
    assert {name for name in failure if failure[name] != waiting[name]} == {"type", "request", "seq"}


def test_the_queue_gets_one_pass_an_event(pool):
    pool.reserve(vm("follower"), constraints=[rule("affinity", instance="leader")], wait=True)
    pool.reserve(vm("leader"), wait=True)
    assert effects(pool.host("a")) == {"placed": ["leader a"]}
    assert effects(pool.do("prioritize")) == effects(pool.refused(vm("big", 1))) == {}
    assert effects(pool.do("tick")) == {"placed": ["follower a"]}


def test_releasing_one_waiting_member_may_let_the_rest_fit(pool):
    pool.host("a", 1)
    pool.reserve(vm("x", 1), vm("y", 1), wait=True)
    assert effects(pool.release("x")) == {"placed": ["y a"]}


def test_metrics_and_stops_wake_the_queue(pool):
    pool.host("a")
    pool.reserve(vm("old", ports=["80:80"]))
    pool.reserve(vm("calm"), ranking="load() < 1", wait=True)
    pool.reserve(vm("new", ports=["80:80"]), wait=True)
    assert effects(pool.do("host.report", host="a", metrics={"load()": 0})) == {"placed": ["calm a"]}
    assert effects(pool.do("stop", instances=["old"])) == {"placed": ["new a"]}


def test_a_full_queue_gives_a_plain_failure_that_says_so(pool):
    pool.policy(queue_limit=1)
    pool.reserve(vm("x"), wait=True)
    assert "queue is full" in pool.refused(vm("y"), wait=True)["message"]


def test_preemption_frees_ports_gpus_and_company_and_spares_the_rest(pool):
    pool.host("a", gpus=devices("t4"))
    for each in (vm("port", ports=["80:80"]), vm("idle"), vm("gpu", gpus=[{"share": 0.1}])):
        pool.reserve(each, preemptible=True)
    pool.reserve(vm("loner"), constraints=[rule("anti_affinity", instance="x")], preemptible=True)
    assert pool.reserve(vm("x", ports=["80:80"], gpus=[{}]), **URGENT)["lost"] == ["port", "gpu", "loner"]


def test_a_victim_that_may_move_is_placed_in_the_same_event(pool):
    pool.host("a", 2)
    pool.reserve(vm("low", 1), preemptible=True, move="on_failure")
    pool.host("b", 1)
    assert effects(pool.reserve(vm("x", 2), **URGENT)) == {"lost": ["low"], "placed": ["low b"]}


def test_fewer_victims_outweigh_a_soft_rule_which_outweighs_rank(pool):
    for id, victims in (("a", 1), ("b", 1), ("c", 2)):
        pool.host(id, 2, labels={} if id == "a" else {"k": id})
        for number in range(victims):
            pool.reserve(vm(f"{id}{number}", 2 / victims), host=id, preemptible=True)
    wishes = [rule("label", key="k", soft=True), rule("label", key="k", values=["c"], soft=True)]
    reply = pool.reserve(vm("x", 2), constraints=wishes, **URGENT)
    assert (reply["lost"], reply["relaxed"]) == (["b0"], ["constraints.1"])


def test_nothing_is_evicted_for_a_quota_or_from_the_queue(pool):
    pool.host("a", 1)
    pool.reserve(vm("low", 1), preemptible=True)
    pool.policy(quotas={"": {"cpu": 1}})
    assert pool.reserve(vm("x", 1), wait=True, **URGENT)["reason"] == "quota"
    assert effects(pool.policy()) == {}


def test_a_failed_gang_leaves_no_volume_bound_and_no_lost_unit_replaced(pool):
    pool.host("gone", 1)
    pool.reserve(vm("x", 1), move="on_failure")
    pool.do("host.remove", host="gone")
    pool.host("a")
    pool.host("b")
    pool.volume("v")
    failure = pool.ask("reserve.gang", units=[{"instances": [vm("x", volumes=["v"])]}, {"instances": [vm("y", 1)]}])
    assert (failure["unit"], failure["rejected"]) == (1, {"resources.cpu": 2})
    assert pool.ranked(vm("z", volumes=["v"])) == ["a", "b"]
    assert effects(pool.host("c", 1)) == {"placed": ["x c"]}


def test_a_gangs_units_share_a_quota_and_may_not_share_an_instance(pool):
    pool.host("a")
    pool.policy(quotas={"": {"instances": 1}})
    for ids, reason in (("xy", "quota"), ("xx", "conflict")):
        failure = pool.ask("reserve.gang", units=[{"instances": [vm(id)]} for id in ids])
        assert (failure["reason"], failure["unit"]) == (reason, 1)


def test_a_resize_checks_only_growth_and_drops_what_it_leaves_out(pool):
    pool.host("a", resources={"cpu": 1, "memory": 4})
    pool.reserve(vm("x", resources={"cpu": 3, "disk": 1}), host="a", force=True)
    pool.update("a", cordoned=True)
    pool.do("resize", instance="x", resources={"cpu": 2, "memory": 4})
    assert pool.ask("resize", instance="x", resources={"cpu": 3, "memory": 4})["rejected"] == {"resources.cpu": 1}
    pool.update("a", cordoned=False)
    assert pool.ranked(ranking="used('disk') == 0") == ["a"]


def test_a_quota_sums_shares_binds_force_and_ignores_what_is_not_asked_for(pool):
    pool.host("a", 9, gpus=devices("t4", "t4"))
    pool.reserve(vm("x", 2, gpus=[{"share": 0.7}]))
    pool.policy(quotas={"": {"cpu": 1, "gpus": 1}})
    pool.reserve(vm("y", 0, gpus=[{"share": 0.3}]))
    assert pool.refused(vm("z", gpus=[{"share": 0.001}]), host="a", force=True)["reason"] == "quota"
    assert pool.ranked(vm("z", 1)) == ["a"]


def test_a_port_that_is_taken_can_steer_a_waiting_unit_to_addresses_that_suit_it(pool):
    pool.host("a", ips=["10.0.0.1", "10.0.0.2"])
    pool.reserve(vm("old", ports=["10.0.0.2:81:1"]))
    unit = vm("x", ports=["80:1", "82:1"]), vm("y", ports=["80:1", "81:1"])
    assert pool.reserve(*unit, wait=True)["type"] == "Waiting"
    assert effects(pool.reserve(vm("new", ports=["10.0.0.1:82:1"]))) == {"placed": ["x a", "y a"]}
