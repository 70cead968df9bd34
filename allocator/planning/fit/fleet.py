"""Changing the pool, and not the request: opening hosts, moving work, or raising a quota."""

from collections.abc import Iterator

from allocator.engine.model.failure import listed
from allocator.planning.board import Board
from allocator.planning.clearing import Clearing
from allocator.planning.fit.change import Change, ends_reserved, smallest_sets, works
from allocator.planning.request import units_of, written
from allocator.planning.sandbox import Event, Sandbox
from allocator.protocol.values.quantities import readable

MAX_MOVES = 32
_MOST_HOSTS = 3  # that are offered, where any one would do


def uncordons(sandbox: Sandbox, request: Event) -> Iterator[Change]:
    state = sandbox.state
    draining = set(state.draining)
    cordoned = [host.id for host in state.fleet.hosts.values() if host.cordoned]
    cordoned.sort(key=lambda id: (id in draining, id))

    def events(hosts: list[str]) -> list[Event]:
        return [{"type": "host.update", "host": {"id": id, "cordoned": False}} for id in hosts]

    for hosts in smallest_sets(sandbox, cordoned, lambda hosts: works(sandbox, events(hosts), request), _MOST_HOSTS):
        ended = [id for id in hosts if id in draining]
        note = f", which ends the drain of {listed(ended)}" if ended else ""
        yield Change("uncordon", f"uncordon {listed(hosts)}{note}", events(hosts), request)


def migrations(sandbox: Sandbox, request: Event) -> Iterator[Change]:
    if not sandbox.state.fleet.rows:
        return
    board = Board(sandbox, MAX_MOVES)
    if board.units and Clearing(board, request).make_room() and board.moves:
        moves = [f"{board.units[move.unit].members[0]} to {board.hosts[move.target]}" for move in board.moves]
        events = [event for move in board.moves for event in move.events]
        yield Change("migrate", f"migrate {', then '.join(moves)}", events, request)


def quota_lifted(request: Event) -> Event:
    return {"type": "policy.update", "policy": {"quotas": {owner: {} for owner in _owners(request)}}}


def with_quota(sandbox: Sandbox, change: Change) -> Change | None:
    """The change, after the least raise of quotas that it needs. Waiters that a raise lets in come first."""
    state, owners = sandbox.state, _owners(change.request)
    before = {owner: dict(state.owners.held.get(owner, {})) for owner in owners}
    with sandbox.undone():
        if not ends_reserved(sandbox, [quota_lifted(change.request), *change.events], change.request):
            return None
        after = {owner: dict(state.owners.held.get(owner, {})) for owner in owners}
    quotas, raises = {}, []
    for owner in owners:
        quota, held = state.policy.quota_of(owner), after[owner]
        if more := [name for name in quota if held.get(name, 0) > max(quota[name], before[owner].get(name, 0))]:
            quotas[owner] = {name: written(held[name] if name in more else quota[name], name) for name in quota}
            steps = [f"{name} from {readable(quota[name], name)} to {readable(held[name], name)}" for name in more]
            raises.append(f'raise the quota of owner "{owner}": {", ".join(steps)}')
    update = {"type": "policy.update", "policy": {"quotas": quotas}, "if_version": state.policy.version}
    events = [update, *change.events]
    if not quotas or not works(sandbox, events, change.request):
        return None
    return Change(change.kind, "; ".join(filter(None, [*raises, change.message])), events, change.request)


def _owners(request: Event) -> list[str]:
    return sorted({unit.get("owner") or request.get("owner", "") for unit in units_of(request)})
