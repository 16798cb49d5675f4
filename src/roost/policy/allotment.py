"""Each tenant's part of a limit that all tenants share.

A lone tenant can use the whole `limit`. Beyond the limit lies a `spare` amount, which that tenant
can never reach, because a tenant may hold at most a fixed multiple of what is still free:

    own <= limit / spare * (limit + spare - total)

So a tenant that fills its part leaves room for the others, and no part is set aside for a tenant
that is idle. Network switches share their buffers this way, under the name of dynamic thresholds.
"""

from collections import Counter


class Allotment:
    def __init__(self, limit: int, spare: int | None = None) -> None:
        """By default the spare equals the limit, so a second tenant can have half of the limit."""
        self.limit = limit
        self.total = 0
        self.held: Counter[str] = Counter()
        self._spare = limit if spare is None else spare

    def room(self, tenant: str) -> int:
        """How much more the tenant may take."""
        ceiling = self.limit + self._spare
        weighed = self.limit * (ceiling - self.total) - self._spare * self.held[tenant]
        return max(0, weighed // ceiling)

    def add(self, tenant: str, amount: int) -> None:
        """Count an amount for a tenant, whether or not it fits. A negative amount is given back."""
        self.total += amount
        self.held[tenant] += amount
        if not self.held[tenant]:
            del self.held[tenant]
