"""How `explain` looks on while an event is decided."""

from collections.abc import Callable

from allocator.engine.choice import Choice

# Called for each unit that is judged, before anything is booked. A choice is good only during the call.
Witness = Callable[[Choice], None]
