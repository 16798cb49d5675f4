"""Each tenant's part of the store."""

from collections.abc import Mapping

from roost.policy.allotment import Allotment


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
    """How much a tenant may store that cannot be deleted.

    What it takes cannot be taken back, so the others have a spare of half as much again. Accepted
    work can overrun any limit, so each tenant is sure of its part of that spare, by weight.
    """
    allotment = Allotment(cap_bytes, spare=cap_bytes // 2)
    for name, size_bytes in needed_bytes.items():
        if name != tenant:
            allotment.add(name, min(size_bytes, cap_bytes))
    least_bytes = cap_bytes / 2 * weights.get(tenant, 1.0) / sum(weights.values())
    return max(int(least_bytes), allotment.room(tenant))
