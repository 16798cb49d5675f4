"""Keeps an app loaded in the minutes when a call is likely enough to be worth the memory.

If avoiding a cold start is worth N idle minutes, that is when the odds of a call are 1 to N.

Without an N of the user's, the apps share a budget: the idle minutes that `fixed:10` would have
spent on them. N falls as the savings run out, so a workload that cannot be predicted costs no more
memory than it would have.
"""

import numpy as np

from roost.policy.warmth.choice import Forecast
from roost.policy.warmth.forecaster import Forecaster
from roost.policy.warmth.keeper import NEVER_MIN, Floats, Keeper, Mask

DEFAULT_WORTH_MIN = 500
BUDGET_KEEP_ALIVE_MIN = 10
# A few idle apps are always affordable. A server with a handful has too few to save on.
LEAST_BUDGET_APPS = 8
# N is at most this many times the savings for each app.
WORTH_PER_SAVED_MIN = 40
# A load costs CPU, so a chance that hovers near the threshold must not cause one every minute.
# Loading takes odds this many times better than 1 to N, and unloading this many times worse.
HYSTERESIS = 1.7


class ForecastKeeper(Keeper):
    def __init__(self, choice: Forecast, forecaster: Forecaster) -> None:
        signals = forecaster.signals
        super().__init__(len(signals.silence_min), signals.minute)
        self._choice = choice
        self._forecaster = forecaster
        self._was_loaded = np.zeros(self.size, np.bool_)
        self._loaded = self._was_loaded.copy()
        self._decided = False
        self._saved_min = 0.0

    def blank(self, size: int) -> "ForecastKeeper":
        return ForecastKeeper(self._choice, self._forecaster.blank(size))

    def decide(self) -> Mask:
        worth_min = self._worth_min()
        least = 1 / (1 + np.where(self._was_loaded, worth_min * HYSTERESIS, worth_min / HYSTERESIS))
        loaded: Mask = self.chance() >= least
        self._loaded, self._decided = loaded, True
        return loaded

    def observe(self, called: Mask) -> None:
        loaded = self._loaded if self._decided else called
        if self._choice.worth_min is None:
            self._settle_budget(loaded, called)
        self._was_loaded, self._decided = loaded | called, False
        self._forecaster.observe(self.minute, called)
        super().observe(called)

    def chance(self) -> Floats:
        return self._forecaster.chance()

    def why_unloaded(self, column: int) -> str:
        worth_min = self._worth_min()
        short = self._choice.worth_min is None and worth_min < DEFAULT_WORTH_MIN
        return (
            f"the forecast gave a call in this minute a chance of {_percent(self.chance()[column])}"
            f", and {self._choice.name} loads from {_percent(1 / (1 + worth_min / HYSTERESIS))}"
            + (" while its memory budget is low" if short else "")
        )

    def _worth_min(self) -> float:
        if self._choice.worth_min is not None:
            return self._choice.worth_min
        affordable_min = WORTH_PER_SAVED_MIN * (self._saved_min + LEAST_BUDGET_APPS) / self._known()
        return min(max(affordable_min, 1.0), DEFAULT_WORTH_MIN)

    def _settle_budget(self, loaded: Mask, called: Mask) -> None:
        if not self._decided:
            # History that is relearned has no decisions to charge for.
            self._saved_min = self._known() * DEFAULT_WORTH_MIN / WORTH_PER_SAVED_MIN
            return
        idle = ~called
        allowed = int(np.count_nonzero(idle & (self.silence_min <= BUDGET_KEEP_ALIVE_MIN)))
        self._saved_min += max(allowed, LEAST_BUDGET_APPS) - int(np.count_nonzero(idle & loaded))

    def _known(self) -> int:
        return max(1, int(np.count_nonzero(self.silence_min < NEVER_MIN)))


def _percent(chance: float) -> str:
    return "under 0.001%" if chance < 1e-5 else f"{100 * chance:.2g}%"
