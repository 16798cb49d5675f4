"""Giving a container a CPU weight, which the Engine takes only in cgroup v1's unit, shares.

On cgroup v2 the engine's runtime converts shares to `cpu.weight`, where an ordinary container has
100. runc before 1.3.2, like older crun, does so linearly, and makes 39 of 1,024. Later ones follow
a curve that makes 100 of 1,024, and 60 of half as many. No one number suits both, and the Engine
does not say which it has, so the kernel is asked what came of a number.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

from roost.host.cgroups.worker import cpu_shares, cpu_weight
from roost.host.docker.engine import Engine

_SHARES = range(2, 262_145)


class Weigher:
    def __init__(self, engine: Engine, *, is_cgroup_v2: bool) -> None:
        self._engine = engine
        self._is_cgroup_v2 = is_cgroup_v2
        # The one that was right last time comes first.
        self._conversions = (_curved, _linear)

    async def weigh(
        self, container: str, weight: float, read_cpu_weight: Callable[[], int | None]
    ) -> None:
        """Set a container's CPU weight, where an ordinary one has 1. Raises EngineError."""
        if not self._is_cgroup_v2:
            await self._engine.update(container, {"CpuShares": cpu_shares(weight)})
            return
        wanted = cpu_weight(weight)
        usual, other = self._conversions
        await self._engine.update(container, {"CpuShares": _shares_for(wanted, usual)})
        if read_cpu_weight() not in (wanted, None):
            await self._engine.update(container, {"CpuShares": _shares_for(wanted, other)})
            if read_cpu_weight() == wanted:
                self._conversions = (other, usual)


def _shares_for(wanted: int, conversion: Callable[[int], int]) -> int:
    return _SHARES[bisect_left(_SHARES, wanted, key=conversion, hi=len(_SHARES) - 1)]


def _linear(shares: int) -> int:
    return 1 + (shares - 2) * 9999 // 262_142


def _curved(shares: int) -> int:
    """In logarithms, the parabola that takes 2, 1,024 and 262,144 to 1, 100 and 10,000."""
    bits = math.log2(shares)
    return math.ceil(math.pow(10, (bits - 1) * (bits + 126) / 612))
