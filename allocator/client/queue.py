"""Seeing waiting units out of the queue. They get no second reply, so their reservations have to tell."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing

from allocator.client.errors import NotPlaced
from allocator.client.watching import Current, Gone, View, watch
from allocator.protocol.replies import Reservation, Reserved, ReservedInstance, Waiting
from allocator.services.errors import ServiceError
from allocator.services.settings import Settings


class QueueWatcher:
    """One watch of a pool, shared by all the calls that wait there."""

    def __init__(self, settings: Settings, pool: str, patience: float) -> None:
        self._view = View(pool, host=None)
        self._caught_up = False
        self._inboxes: defaultdict[str, list[asyncio.Queue[Current | Gone | None]]] = defaultdict(list)
        self._failure = ServiceError("the client was closed while the unit waited")
        self.task = asyncio.create_task(self._watch(settings, pool, patience))

    async def placement(self, waiting: Waiting, members: Sequence[str]) -> Reserved:
        """Wait until the unit that got this reply is held. Raises NotPlaced if it is released first."""
        inbox: asyncio.Queue[Current | Gone | None] = asyncio.Queue()
        for name in members:
            self._inboxes[name].append(inbox)
            if self._caught_up and name in self._view.reservations:
                inbox.put_nowait(Current(self._view.reservations[name]))
        try:
            return await self._outcome(inbox, waiting, members)
        finally:
            for name in members:
                self._inboxes[name].remove(inbox)
                if not self._inboxes[name]:
                    del self._inboxes[name]

    async def _outcome(
        self, inbox: asyncio.Queue[Current | Gone | None], waiting: Waiting, members: Sequence[str]
    ) -> Reserved:
        held: dict[str, Reservation] = {}
        while len(held) < len(members):
            # The watch may lag behind the reply; records older than the reply are of an earlier life of these ids.
            match await inbox.get():
                case Current(now) if now.seq >= waiting.seq and now.host is not None:
                    held[now.id] = now
                case Gone(last) if last.seq >= waiting.seq:
                    raise NotPlaced(waiting, released=True)
                case None:
                    raise self._failure
        return _as_reply(waiting, [held[name] for name in members])

    async def _watch(self, settings: Settings, pool: str, patience: float) -> None:
        try:
            async with aclosing(watch(settings, pool, self._view, patience)) as batches:
                async for changes in batches:
                    self._caught_up = True
                    for change in changes:
                        if isinstance(change, Current | Gone):
                            self._deliver(change)
        except ServiceError as error:
            self._failure = error
        finally:
            for inboxes in self._inboxes.values():
                for inbox in inboxes:
                    inbox.put_nowait(None)

    def _deliver(self, change: Current | Gone) -> None:
        name = change.reservation.id if isinstance(change, Current) else change.last.id
        for inbox in self._inboxes.get(name, ()):
            inbox.put_nowait(change)


def _as_reply(waiting: Waiting, unit: list[Reservation]) -> Reserved:
    instances = [
        ReservedInstance(id=each.id, placement=each.placement, ports=each.ports, gpus=[gpu.id for gpu in each.gpus])
        for each in unit
    ]
    return Reserved(
        type="Reserved",
        request=waiting.request,
        pool=waiting.pool,
        seq=unit[0].seq,
        host=unit[0].host,
        instances=instances,
        relaxed=[],  # reservations do not say
    )
