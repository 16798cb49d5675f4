"""The memory that plain `forecast` may spend where no machine is known: what `hybrid` would.

`hybrid` runs beside the forecast on the same calls. Its idle minutes are the income and the
forecast's own the expenses. The savings are never overdrawn, so however soon a trace ends, the
forecast has wasted no more minutes than `hybrid`.
"""

import math

import numpy as np

from roost.policy.warmth.choice import MAX_WORTH_MIN, Hybrid
from roost.policy.warmth.hybrid import HybridKeeper
from roost.policy.warmth.keeper import NEVER_MIN, Columns, Floats, Mask

# N is at its level while the savings equal the reserve, and goes with their square root. An even N
# buys the most for a given memory, so it follows the savings only gently.
HIGHEST_LEVEL_MIN, LOWEST_LEVEL_MIN = 500, 2
# With no savings the forecast holds only apps that `hybrid` holds. Dropping many more of those at
# once would add more cold starts than the minutes that it saves can avoid later.
LEAST_PART_OF_LEVEL = 0.3
# The level falls in each minute in which the savings fall short, and rises slowly when there are
# some. So where all apps are busy, it finds the N at which the least busy pay for the others.
LEVEL_FALL, LEVEL_RISE = 0.05, 0.005
# The reserve pays for rushes, as on the hour. It is this share of about three days' income.
RESERVE_SHARE = 0.02
_INCOME_FADE = 1 - 1 / (3 * 1440)


class HybridBudget(Columns):
    def __init__(self, size: int, minute: int) -> None:
        self._hybrid = HybridKeeper(Hybrid(), size, minute)
        self._saved_min = 0
        self._recent_income_min = 0.0
        self._level_min = float(HIGHEST_LEVEL_MIN)
        self._fell_short = False

    def blank(self, size: int) -> "HybridBudget":
        return HybridBudget(size, self._hybrid.minute)

    def worth_min(self) -> float:
        """The N that the savings allow."""
        part = max(math.sqrt(self._saved_reserves()), LEAST_PART_OF_LEVEL)
        return min(self._level_min * part, MAX_WORTH_MIN)

    def trim(self, loaded: Mask, log_odds: Floats) -> None:
        """Unload the least likely apps until the savings cover the worst case for this minute.

        An app that `hybrid` holds too costs both the same. Each of the others may cost a minute.
        """
        extra = (loaded > self._hybrid.decide()).nonzero()[0]
        self._fell_short = len(extra) > self._saved_min
        if self._fell_short:
            loaded[extra[np.argsort(-log_odds[extra], kind="stable")[self._saved_min :]]] = False

    def observe(self, loaded: Mask | None, called: Mask) -> None:
        """End the minute. `loaded` is None if nothing was decided, and so nothing spent."""
        if loaded is not None:
            step = -LEVEL_FALL if self._fell_short else LEVEL_RISE * min(self._saved_reserves(), 1)
            level_min = self._level_min * math.exp(step)
            self._level_min = min(max(level_min, LOWEST_LEVEL_MIN), HIGHEST_LEVEL_MIN)
            income_min = int(np.count_nonzero(self._hybrid.decide() > called))
            self._saved_min += income_min - int(np.count_nonzero(loaded > called))
            self._recent_income_min = self._recent_income_min * _INCOME_FADE + income_min
        self._hybrid.observe(called)

    def _saved_reserves(self) -> float:
        known = int(np.count_nonzero(self._hybrid.silence_min < NEVER_MIN))
        return self._saved_min / (RESERVE_SHARE * self._recent_income_min + max(known, 1))
