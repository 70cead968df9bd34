"""The replies to a pool's latest events, so that a retry gets its first answer again."""

from collections import OrderedDict

from msgspec import Raw, Struct

from allocator.protocol.limits import MAX_BULKY_REPLY_BYTES

WINDOW = 100_000

_BULKY = 2048


class Answered(Struct, frozen=True, array_like=True, gc=False):
    id: str
    digest: str
    kind: str
    reply: Raw


class Recent:
    def __init__(self) -> None:
        self.by_id: OrderedDict[str, Answered] = OrderedDict()
        # Long lists of hosts could fill any memory. A prioritize holds nothing, so it is safe to decide one again.
        self._bulky: OrderedDict[str, int] = OrderedDict()
        self._bulky_bytes = 0

    def add(self, answered: Answered) -> None:
        self.by_id[answered.id] = answered
        if answered.kind == "Prioritized" and len(answered.reply) > _BULKY:
            self._bulky[answered.id] = len(answered.reply)
            self._bulky_bytes += len(answered.reply)
            while self._bulky_bytes > MAX_BULKY_REPLY_BYTES:
                id, size = self._bulky.popitem(last=False)
                del self.by_id[id]
                self._bulky_bytes -= size
        if len(self.by_id) > WINDOW:
            self._bulky_bytes -= self._bulky.pop(self.by_id.popitem(last=False)[0], 0)
