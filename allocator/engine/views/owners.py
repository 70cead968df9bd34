"""What each owner holds, and what it may."""

from typing import Literal

from msgspec import Struct

from allocator.engine.scheduler.shares import dominant_share, is_within
from allocator.engine.state.store import State
from allocator.protocol.values.quantities import decimals


class OwnerView(Struct):
    owner: str
    held: dict[str, str]
    quota: dict[str, str]
    guarantee: dict[str, str]
    weight: float = 1.0
    standing: Literal["within", "borrowing"] | None = None  # None in a pool that gives no shares
    dominant_share: float = 0.0


def owner_names(state: State) -> set[str]:
    """Those that have a unit, or that the policy names."""
    return {name for spellings in state.owners.spellings.values() for name in spellings}.union(
        state.policy.quotas, state.policy.shares
    )


def owner_view(state: State, now: int, owner: str) -> OwnerView:
    held = {name: amount for name, amount in sorted(state.owners.held.get(owner, {}).items()) if amount}
    share = state.policy.share_of(owner)
    return OwnerView(
        owner,
        decimals(held),
        decimals(state.policy.quota_of(owner)),
        decimals(share.guarantee),
        share.weight,
        ("within" if is_within(state, owner, held) else "borrowing") if state.policy.shares else None,
        round(dominant_share(state, now, owner), 4),
    )
