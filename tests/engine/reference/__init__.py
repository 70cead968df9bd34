"""The protocol in plain loops, as a second opinion on the engine. It shares no code with it.

It keeps no index and no cache: every answer is worked out from the list of instances. It takes valid native events
only, writes no messages, and leaves out the rank keys `random` and `fragmentation`.
"""

from .pool import Reference

__all__ = ["Reference"]
