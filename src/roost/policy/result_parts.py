"""Each tenant's part of the room for results that are held outside the store."""

from collections import Counter

from roost.policy.allotment import Allotment


class ResultParts:
    """Shares several limits among tenants, such as on bytes and on the number of results."""

    def __init__(self, *limits: int) -> None:
        self._parts = [(Allotment(limit), Counter[str]()) for limit in limits]

    def add(self, tenant: str, sizes: tuple[int, ...], count: int) -> None:
        """Count results of these sizes for a tenant. A negative `count` gives them back."""
        for (allotment, held), size in zip(self._parts, sizes, strict=True):
            if size:
                held[tenant] += count * size
                # Running calls can take a tenant past a limit, which must not cost the others.
                allotment.add(tenant, min(held[tenant], allotment.limit) - allotment.held[tenant])

    def is_full(self, tenant: str) -> bool:
        return any(held[tenant] and not each.room(tenant) for each, held in self._parts)

    def is_twice_full(self, tenant: str) -> bool:
        return any(held[tenant] >= 2 * each.limit for each, held in self._parts)
