from contextlib import aclosing

import pytest

from allocator.client import CaughtUp, Current, Gone, ServiceError
from allocator.client.watching import View


async def take(changes, count):
    def brief(change):
        match change:
            case Current(now):
                return now.id, now.state
            case Gone(last, reason, to):
                return last.id, reason, to
        return change

    return [brief(await anext(changes)) for _ in range(count)]


async def test_a_host_sees_the_present_a_mark_and_then_each_change(client):
    for id, host in {"past": "a", "web": "a", "elsewhere": "b", "doomed": "a"}.items():
        await client.reserve([{"id": id}], host=host)
    await client.reserve([{"id": "a/b é"}], candidates=["a", "b"])
    await client.start(["web"])
    await client.release(["past"])
    async with aclosing(client.watch(host="a")) as changes:
        assert await take(changes, 4) == [("a/b é", "reserved"), ("doomed", "reserved"), ("web", "running"), CaughtUp()]
        await client.release(["elsewhere"])
        await client.stop(["web"])
        await client.reject(["a/b é"], host="a")
        await client.reject(["doomed"], host="a")
        await client.release(["web"])
        assert await take(changes, 4) == [
            ("web", "stopped"),
            ("a/b é", "moved", "b"),
            ("doomed", "lost", None),
            ("web", "released", None),
        ]


async def test_a_whole_pool_shows_its_queue_too(client):
    async with aclosing(client.watch()) as changes:
        assert await take(changes, 1) == [CaughtUp()]
        await client.send({"type": "reserve", "instances": [{"id": "big", "resources": {"cpu": 4}}], "wait": True})
        await client.send({"type": "host.put", "host": {"id": "c", "resources": {"cpu": 4}}})
        assert await take(changes, 2) == [("big", "waiting"), ("big", "reserved")]


def test_other_pools_in_the_partition_are_passed_over():
    assert View("eu", None).fold([(b"eu-2/web", b"not even read"), (b"us/eu/web", None)]) == []


def test_a_record_of_a_newer_format_stops_the_watch():
    with pytest.raises(ServiceError, match=r"'web' \(format.*newer"):
        View("eu", "a").fold([(b"eu/web", b'{"format": 2}')])
