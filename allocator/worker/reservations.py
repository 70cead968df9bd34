"""Keeping the reservations topic whole: agents halt whatever it does not list.

Each receipt says how far the topic had got. One that ends before that was made again, and the partition stops until
it is refilled. `services/reservations_topic.py` has the readers' side.
"""

from aiokafka.errors import TopicAuthorizationFailedError
from msgspec.structs import replace

from allocator.ledger.positions import Untrusted
from allocator.services.errors import ServiceError, Unreachable
from allocator.services.reader import Reader
from allocator.worker.assignment import Assignment
from allocator.worker.publisher import Outgoing, Publisher
from allocator.worker.reading import fetches
from allocator.worker.recovery import Recovered


async def confirm(assignment: Assignment, reader: Reader, publisher: Publisher, recovered: Recovered) -> None:
    """Raise unless the topic is whole. If readers cannot yet tell that it is, commit an empty transaction to it."""
    topic, state = assignment.topics.reservations, recovered.state
    kept = await reader.extent(topic, assignment.partition)
    known_end, instances = recovered.published.reservations_end, state.instance_count()
    if kept.start:
        whole = False
    elif known_end is None:  # it is new, or an older worker wrote it, or both Redis and the offsets were lost
        whole = not instances or await _lists_all(assignment, reader, recovered, kept)
    else:
        whole = kept.stop >= known_end or not instances
    if not whole:
        raise Untrusted(
            f"topic {topic} has lost records, or was deleted and made again, and this partition has {instances:,} "
            "instance(s) that it must list: run `allocator refill`"
        )
    if known_end is not None and not instances:
        await _check_settings(assignment)  # a new one may have a broker's defaults
    if known_end is None or kept.stop < known_end:
        await _publish(assignment, publisher, recovered, [], kept.stop)


async def refill(
    assignment: Assignment, reader: Reader, publisher: Publisher, recovered: Recovered, is_new: bool
) -> int:
    """Make the topic list exactly the partition's instances, in one transaction. Returns how many there are."""
    kept = await reader.extent(assignment.topics.reservations, assignment.partition)
    current = dict(recovered.state.reservations())
    stale = set() if is_new else await _keys(assignment, reader, kept) - current.keys()
    records: list[Outgoing] = [(key, None, ()) for key in sorted(stale)]
    records += [(key, value, ()) for key, value in current.items()]
    await _publish(assignment, publisher, recovered, records, kept.stop)
    return len(current)


async def _check_settings(assignment: Assignment) -> None:
    try:
        await assignment.check_topics()
    except Unreachable:
        raise
    except ServiceError as error:
        raise Untrusted(str(error)) from None


async def _publish(
    assignment: Assignment, publisher: Publisher, recovered: Recovered, records: list[Outgoing], end: int
) -> None:
    mark = replace(recovered.published, reservations_end=end).after_reservations(len(records))
    where = (assignment.topics.reservations, assignment.partition)
    await publisher.publish({where: records}, mark.offset, mark.receipt(), {where: end})
    recovered.published, recovered.committed = mark, (mark.offset, mark.receipt())


async def _lists_all(assignment: Assignment, reader: Reader, recovered: Recovered, kept: range) -> bool:
    if kept.stop <= recovered.state.instance_count():
        return False
    try:
        listed = await _keys(assignment, reader, kept)
    except TopicAuthorizationFailedError:  # ACLs from 1.0 let a worker see only how long it is
        return True
    return all(key in listed for key, _ in recovered.state.reservations())


async def _keys(assignment: Assignment, reader: Reader, kept: range) -> set[bytes]:
    keys: set[bytes] = set()
    async for records in fetches(reader, assignment.topics.reservations, assignment.partition, kept):
        for record in records:
            if record.key is not None:
                (keys.discard if record.value is None else keys.add)(record.key)
    return keys
