"""One pool: the clock, repeated ids, and the order of expiry, event and queue."""

from datetime import datetime
from fractions import Fraction

from . import fleet, life, moves, reserving
from .world import Refused, World

HANDLERS = {
    "prioritize": reserving.prioritize,
    "reserve": reserving.reserve,
    "reserve.gang": reserving.gang,
    "start": life.start,
    "stop": life.stop,
    "release": life.release,
    "reject": life.reject,
    "resize": life.resize,
    "host.put": fleet.put_host,
    "host.update": fleet.update_host,
    "host.remove": fleet.remove_host,
    "host.report": fleet.report,
    "volume.put": fleet.put_volume,
    "volume.remove": fleet.remove_volume,
    "policy.put": fleet.put_policy,
    "tick": lambda world, event: None,
}


class Reference:
    def __init__(self):
        self.world = World()
        self._answered = {}

    def decide(self, event):
        head = {"request": event["id"], "pool": event.get("pool", "default")}
        if event["type"] in ("host.report", "tick"):
            return head | self._decide(event)
        content = {name: value for name, value in event.items() if name not in ("time", "meta")}
        if event["id"] not in self._answered:
            self._answered[event["id"]] = content, self._decide(event)
        first_content, reply = self._answered[event["id"]]
        return head | (reply if content == first_content else {"type": "InvalidEvent"})

    def _decide(self, event):
        world = self.world
        world.seq += 1
        world.effects = {}
        if "time" in event:
            microseconds = round(datetime.fromisoformat(event["time"]).timestamp() * 10**6)
            world.clock = max(world.clock, Fraction(microseconds, 10**6))
        if moves.expire(world):
            moves.serve_queue(world)
        try:
            reply = {"type": "Applied"} | (HANDLERS[event["type"]](world, event) or {})
        except Refused as refusal:
            reply = {"type": "FailedToAllocate", **refusal.fields}
        if reply["type"] not in ("FailedToAllocate", "Prioritized"):
            moves.serve_queue(world)
        return reply | {"seq": world.seq} | world.effects
