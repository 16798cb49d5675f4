"""Each tenant's part of the store."""

from collections.abc import Mapping
from typing import NamedTuple

from roost.model.limits import MB
from roost.policy.allotment import Allotment

# A job of 100,000 small calls fits in this, so it ends under any cap.
MAX_OVERDRAFT_BYTES = 512 * MB
# The store leaves a third of its disk free, or this much, for the overdraft and running calls.
MAX_MARGIN_BYTES = 2048 * MB


class Capacity(NamedTuple):
    cap_bytes: int
    # How far work that has been accepted may go past the cap before it pauses.
    overdraft_bytes: int
    # If the disk has lowered the cap: the most that the store's files should ever take.
    disk_bytes: int | None = None


def on_large_disk(cap_bytes: int) -> Capacity:
    return Capacity(cap_bytes, MAX_OVERDRAFT_BYTES)


def fit_to_disk(cap_bytes: int, used_bytes: int, free_bytes: int, tenants: int) -> Capacity | None:
    """The capacity of a store that takes `used_bytes` of a disk.

    None once half of the margin is gone. The store does not go there by itself, so something else
    has filled the disk, perhaps for a minute, and that is no reason to delete records.
    """
    margin_bytes = min((used_bytes + free_bytes) // 3, MAX_MARGIN_BYTES)
    if free_bytes <= margin_bytes // 2:
        return None
    # Several tenants have a spare beyond the cap: see `needed_limit_bytes`.
    scale = 1.5 if tenants > 1 else 1.0
    fitting_bytes = int((used_bytes + free_bytes - margin_bytes) / scale)
    overdraft_bytes = int(max(0, fitting_bytes - cap_bytes) + margin_bytes / 4 / scale)
    return Capacity(
        min(cap_bytes, fitting_bytes),
        min(overdraft_bytes, MAX_OVERDRAFT_BYTES),
        used_bytes + free_bytes - margin_bytes * 3 // 4 if fitting_bytes < cap_bytes else None,
    )


def fair_parts(used: Mapping[str, int], weights: Mapping[str, float], limit: int) -> dict[str, int]:
    """How much of what it uses each tenant may keep: weighted max-min fairness."""
    parts, weight_left = {}, sum(weights.get(name, 1.0) for name in used)
    for name in sorted(used, key=lambda each: used[each] / weights.get(each, 1.0)):
        weight = weights.get(name, 1.0)
        parts[name] = min(used[name], int(limit * weight / max(weight, weight_left)))
        limit -= parts[name]
        weight_left -= weight
    return parts


def needed_limit_bytes(
    tenant: str, needed_bytes: Mapping[str, int], weights: Mapping[str, float], cap_bytes: int
) -> int:
    """How much a tenant may store of what cannot be deleted.

    What it takes cannot be taken back, so the others have a spare of half as much again. Accepted
    work can overrun any limit, so each tenant is sure of its part of that spare, by weight.
    """
    allotment = Allotment(cap_bytes, spare=cap_bytes // 2)
    for name, size_bytes in needed_bytes.items():
        if name != tenant:
            allotment.add(name, min(size_bytes, cap_bytes))
    least_bytes = cap_bytes / 2 * weights.get(tenant, 1.0) / sum(weights.values())
    return max(int(least_bytes), allotment.room(tenant))
