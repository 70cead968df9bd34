"""Every check can fail: the evidence of a real, faultless run passes, and each way of spoiling it is caught."""

import asyncio
import itertools
import json
import uuid
from dataclasses import replace

import pytest

from allocator.services.settings import Settings
from tests.chaos.load import Load
from tests.chaos.traffic import traffic
from tests.checker.evidence import Record, Stored
from tests.checker.gather import gather
from tests.checker.promises import CHECKS, check
from tests.services.process import wait_until
from tests.services.workers import Workers


@pytest.fixture(scope="module")
def evidence(kafka, redis):
    settings = Settings(kafka=kafka.address, redis=redis.url, prefix=f"test-{uuid.uuid4().hex[:12]}", partitions=2)
    records = itertools.chain([(None, b"junk")], traffic(1, ["red", "blue"]))
    with Workers(settings) as workers:
        worker = workers.add()
        with Load(settings, 2, records, rate=1000) as load:
            wait_until(lambda: load.sent >= 600, "the events to be sent")
            load.rate = 0
            wait_until(lambda: len(load.waits) == load.sent, "the replies")
        assert worker.stop() == 0
    return asyncio.run(gather(settings))


def copy(evidence):
    """New lists and tables, which is deep enough: no damage below edits a record in place."""
    topics = {name: list(records) for name, records in vars(evidence).items() if name != "redis"}
    return replace(evidence, **topics, redis=Stored(*map(dict, vars(evidence.redis).values())))


def first(records, text=b'"Reserved"'):
    return next(record for record in records if text in (record.value or b""))


def edit(records, old, new):
    record = first(records, old)
    records[records.index(record)] = record._replace(value=record.value.replace(old, new, 1))


def rehost(records):
    edit(records, b'"host":"%s"' % json.loads(first(records).value).get("host", "host-0").encode(), b'"host":"x"')


def shrink_hosts(evidence):
    evidence.journal[:] = [r._replace(value=r.value.replace(b'"cpu":12000', b'"cpu":1000')) for r in evidence.journal]


def decide_again(evidence):
    evidence.journal.append(first(evidence.journal))


def leave_unread(evidence):
    evidence.requests.append(Record(0, 10**9, None, b'{"id": "unread", "type": "release", "instances": ["a"]}'))


def forget_tombstones(evidence):
    evidence.reservations[:] = [record for record in evidence.reservations if record.value is not None]


def repeat_reservations(evidence):
    evidence.reservations *= 2


def count_twice(evidence):
    name, value = next((name, value) for name, value in evidence.redis.locks.items() if value.startswith(b"1 "))
    evidence.redis.locks[name] = b"2" + value[1:]


DAMAGE = [
    ("chain", "wrong hash", lambda e: edit(e.journal, b'"Reserved"', b'"Released"')),
    ("chain", "does not follow", lambda e: e.journal.remove(first(e.journal))),
    ("bookings", "over its capacity of cpu", shrink_hosts),
    ("effects", "took effect twice", decide_again),
    ("effects", "out of order", lambda e: e.journal.reverse()),
    ("effects", "never took effect", leave_unread),
    ("effects", "is not the request", lambda e: e.requests.clear()),
    ("replies", "answered 0", lambda e: e.results.remove(first(e.results))),
    ("replies", "answered 2", lambda e: e.results.append(first(e.results))),
    ("replies", "not the one in the journal", lambda e: rehost(e.results)),
    ("dead_letters", "no dead letter", lambda e: e.dead_letters.pop()),
    ("dead_letters", "2 dead letters", lambda e: e.dead_letters.append(e.dead_letters[0])),
    ("ledger", "the head of pool", lambda e: e.journal.pop()),
    ("ledger", "is None by Redis", lambda e: e.redis.instances.popitem()),
    ("reservations", "None by Redis", forget_tombstones),
    ("reservations", "None by the topic", lambda e: e.reservations.clear()),
    ("reservations", "step back", repeat_reservations),
    ("locks", "is None by Redis", lambda e: e.redis.locks.popitem()),
    ("locks", "None by the holdings", lambda e: e.redis.locks.update({b'["red","volume","x"]': b"1 host a"})),
    ("locks", "is 2 ", count_twice),
    ("replay", "decided otherwise", lambda e: edit(e.journal, b'"cpu": 12', b'"cpu": 13')),
]


def test_a_faultless_run_passes(evidence):
    assert check(evidence) == []
    assert {name for name, _, _ in DAMAGE} == CHECKS.keys()


@pytest.mark.parametrize(("name", "finding", "spoil"), DAMAGE, ids=[f"{name}: {text}" for name, text, _ in DAMAGE])
def test_damage_is_found(evidence, name, finding, spoil):
    spoiled = copy(evidence)
    spoil(spoiled)
    assert any(finding in violation.detail for violation in check(spoiled, only=[name]))
