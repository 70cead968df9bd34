import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from allocator.protocol.parsing.parser import Invalid, Parsed, parse

seeded = settings(derandomize=True, deadline=None, max_examples=150)

INSTANCE = {"id": "a", "resources": {"cpu": 1}, "ports": ["80"], "labels": {"k": "v"}, "gpus": [{"share": 0.5}]}
RULES = [{"kind": "label", "key": "k", "values": ["v"]}, {"kind": "expression", "expression": "a() > 1", "soft": True}]
RESERVE = {"id": "e", "type": "reserve", "instances": [INSTANCE], "constraints": RULES, "rank": ["pack"], "ttl": 5}
CATTLE = {
    "phase": "instance.allocate",
    "context": [{"id": 1, "data": {"fields": {"labels": {"io.rancher.scheduler.affinity:container": "db"}}}}],
    "resourceRequests": [
        {"type": "computePool", "resource": "cpuReservation", "amount": 5},
        {"type": "portPool", "portRequests": [{"ipAddress": "::", "privatePort": 80}]},
    ],
}
EVENTS = [
    RESERVE | {"pool": "p", "time": "2030-01-01T00:00:00Z", "meta": {"by": "me"}},
    {"id": "e", "type": "reserve.gang", "units": [{"instances": [INSTANCE], "ranking": "a()"}]},
    {
        "id": "e",
        "type": "host.put",
        "host": {"id": "h", "overcommit": {"cpu": 2}, "gpus": [{"id": "g"}], "ips": ["::1"]},
    },
    {"id": "e", "type": "host.report", "host": "h", "metrics": {"a()": [1]}, "running": ["a"]},
    {"id": "e", "type": "policy.put", "policy": {"constraints": RULES, "quotas": {"me": {"gpus": 1}}}},
    {"id": "e", "type": "volume.put", "volume": {"id": "v", "size": "1Gi"}},
    {"id": "e", "type": "stop", "instances": ["a"], "placements": {"a": 1}},
    {"id": "e", "name": "scheduler.prioritize", "replyTo": "r", "data": {"schedulerRequest": CATTLE}},
]
ODD_VALUES = [None, True, -1, 0.5, 10**30, 1e308, float("nan"), "", "x", "\0", "\ud800", [], [None], [[]], {}, {"": {}}]


def read(event):
    return parse(json.dumps(event).encode())


def with_each_part_replaced(value, odd):
    yield odd
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: changed} for changed in with_each_part_replaced(item, odd))
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from (
                [*value[:place], changed, *value[place + 1 :]] for changed in with_each_part_replaced(item, odd)
            )


def assert_is_an_event_or_a_clear_refusal(result):
    if isinstance(result, Invalid):
        reply = json.loads(result.reply.decode())
        assert result.message in reply.get("message", reply.get("transitioningMessage"))
        assert 0 < len(result.message) < 2000
        assert "could not be checked" not in result.message
    else:
        assert isinstance(result.id, str)
        assert isinstance(result.pool, str)


@seeded
@given(st.binary() | st.text().map(str.encode))
def test_any_bytes_give_an_event_or_a_clear_refusal(raw):
    assert_is_an_event_or_a_clear_refusal(parse(raw))


@seeded
@given(st.sampled_from(EVENTS), st.integers(0, 400), st.integers(0, 9), st.binary(max_size=3))
def test_any_damage_to_an_event_gives_an_event_or_a_clear_refusal(event, start, length, patch):
    raw = json.dumps(event).encode()
    assert_is_an_event_or_a_clear_refusal(parse(raw[:start] + patch + raw[start + length :]))


@pytest.mark.parametrize("event", EVENTS, ids=lambda event: event.get("type", "rancher"))
def test_any_value_in_any_field_gives_an_event_or_a_clear_refusal(event):
    assert isinstance(read(event), Parsed)
    for odd in ODD_VALUES:
        for changed in with_each_part_replaced(event, odd):
            assert_is_an_event_or_a_clear_refusal(read(changed))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"colour": "red"}, "colour: unknown field"),
        ({"type": "book"}, "'book' is unknown"),
        ({"owner": "\udc00"}, "owner"),
        ({"time": "noon"}, "RFC 3339"),
        ({"pool": "a/b"}, "pool"),
        ({"pool": "a\n"}, "pool"),
        ({"meta": {"n": 1}}, "meta.n"),
        ({"instances": [INSTANCE | {"id": 7}]}, "instances.0.id"),
        ({"force": True}, "needs `host`"),
        ({"ranking": "a()\nb"}, "ranking: line 2: the name 'b'"),
    ],
)
def test_a_refusal_names_the_cause_even_after_a_valid_twin(changes, cause):
    assert isinstance(read(RESERVE), Parsed)
    refusal = read(RESERVE | changes)
    assert (refusal.id, refusal.pool) == ("e", "default")
    assert cause in refusal.message


@pytest.mark.parametrize("raw", [None, b"", b"\xff\x00", b"[]", b'{"id": 5}'])
def test_a_record_with_no_id_is_answered_to_nobody(raw):
    assert json.loads(parse(raw).reply)["request"] is None


def test_a_retry_may_differ_in_spelling_time_and_meta_but_not_in_content():
    digest = read(RESERVE).digest
    retry = dict(reversed(RESERVE.items())) | {"host": None, "time": "2030-01-01T00:00:00Z", "meta": {"try": "2"}}
    assert parse(b"\xef\xbb\xbf" + json.dumps(retry, indent=1).encode() + b"\r\n").digest == digest
    assert read(RESERVE | {"instances": [INSTANCE | {"id": "b"}]}).digest != digest


@pytest.mark.parametrize(
    "text",
    [
        '{"id":"%(event)s","type":"reserve","instances":[{"id":"%(instance)s","resources":{"cpu":1}}]}',
        '{"instances": [{"id": "%(instance)s"}], "pool": "p", "type": "reserve", "id": "%(event)s", "dry_run": true}',
        '{"id":"%(event)s","type":"prioritize","instances":[{"id":"%(instance)s"}]}',
        '{"id" :"e","type":"reserve","instances":[{"id":"%(instance)s","labels":{"id":"%(event)s"}}]}',
        '{"id":"%(event)s","type":"reserve","instances":[{"labels":{"id":"%(instance)s"},"id" :"same"}]}',
        '{"id":"%(event)s","type":"reserve","id":"%(instance)s","instances":[{"id" :"same"}]}',
    ],
)
def test_a_replica_that_is_known_by_its_bytes_is_read_as_any_other(text):
    def summary(event):
        if not isinstance(event, Parsed):
            return event
        body = type(event.body), event.body.ids, event.body.template.spec, event.body.template.members
        return replace(event, raw=b"", decoded=event.document, body=body)

    ids = [("same", "same")] * 3 + [
        ("e1", "i1"),
        ("e2", "e2"),
        ("null", "é"),
        ("", "i"),
        ("x" * 513, "i"),
        ("e", "a b"),
    ]
    for event, instance in ids:
        raw = (text % {"event": event, "instance": instance}).encode()
        assert summary(parse(raw)) == summary(parse(raw.replace(b'"id":', b'"id"\t:')))


@pytest.mark.parametrize(
    ("third", "field"),
    [({"id": ""}, "id"), ({"id": 7}, "id"), ({"id": "c", "resources": {"cpu": True}}, "resources")],
)
def test_a_fault_in_a_gang_of_equal_units_names_its_own_unit(third, field):
    instances = [{"resources": {"cpu": 1}, **each} for each in ({"id": "a"}, {"id": "b"}, third)]
    gang = {"id": "e", "type": "reserve.gang", "units": [{"instances": [each]} for each in instances]}
    assert parse(json.dumps(gang).encode()).message.startswith(f"units.2.instances.0.{field}:")
