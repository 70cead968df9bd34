"""A function for each type of event. It makes its changes on a draft, and gives its reply's type and own fields."""

from collections.abc import Callable
from typing import Any

from allocator.engine.draft import Draft
from allocator.engine.events import instances, inventory, reserving

HANDLERS: dict[str, Callable[[Draft, Any], tuple[str, dict[str, Any]]]] = {
    "prioritize": reserving.prioritize,
    "reserve": reserving.reserve,
    "reserve.gang": reserving.reserve_gang,
    "release": instances.release,
    "start": instances.start,
    "stop": instances.stop,
    "reject": instances.reject,
    "resize": instances.resize,
    "tick": lambda draft, event: ("Applied", {}),
    "host.put": inventory.put_host,
    "host.update": inventory.update_host,
    "host.remove": inventory.remove_host,
    "host.report": inventory.report_host,
    "volume.put": inventory.put_volume,
    "volume.remove": inventory.remove_volume,
    "policy.put": inventory.put_policy,
}
