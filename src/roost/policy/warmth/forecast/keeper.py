"""Keeps an app loaded in the minutes when a call is likely enough to be worth the memory.

If avoiding a cold start is worth N idle minutes, that is when the odds of a call are 1 to N.
N is the user's, or what a budget allows. With neither it is the highest there is, and the planner
fits the result to the nodes' spare memory.
"""

import math

import numpy as np

from roost.policy.warmth.choice import HYSTERESIS, MAX_WORTH_MIN, Forecast
from roost.policy.warmth.forecast.budget import HybridBudget
from roost.policy.warmth.forecast.forecaster import Forecaster
from roost.policy.warmth.keeper import Floats, Keeper, Mask


class ForecastKeeper(Keeper):
    def __init__(
        self, choice: Forecast, forecaster: Forecaster, budget: HybridBudget | None = None
    ) -> None:
        signals = forecaster.signals
        super().__init__(len(signals.silence_min), signals.minute)
        self._choice = choice
        self._forecaster = forecaster
        self._budget = budget
        self._was_loaded = np.zeros(self.size, np.bool_)
        self._loaded = self._was_loaded.copy()
        self._decided = False

    def blank(self, size: int) -> "ForecastKeeper":
        return ForecastKeeper(self._choice, self._forecaster.blank(size))

    def decide(self) -> Mask:
        log_odds, margin = self._forecaster.log_odds(), math.log(HYSTERESIS)
        least = np.where(self._was_loaded, -margin, margin) - math.log(self._worth_min())
        loaded: Mask = log_odds >= least
        if self._budget is not None:
            self._budget.trim(loaded, log_odds)
        self._loaded, self._decided = loaded, True
        return loaded

    def observe(self, called: Mask) -> None:
        loaded = self._loaded if self._decided else None
        if self._budget is not None:
            self._budget.observe(loaded, called)
        self._was_loaded = called.copy() if loaded is None else loaded | called
        self._decided = False
        self._forecaster.observe(self.minute, called)
        super().observe(called)

    def stop_learning(self) -> None:
        self._forecaster.learns = False

    def chance(self) -> Floats:
        return self._forecaster.chance()

    def why_unloaded(self, column: int) -> str:
        least = 1 / (1 + self._worth_min() / HYSTERESIS)
        gave = describe_chance(float(self.chance()[column]))
        return f"{gave}, and {self._choice.name} loads from {_percent(least)}"

    def _worth_min(self) -> float:
        if self._budget is not None:
            return self._budget.worth_min()
        return self._choice.worth_min or MAX_WORTH_MIN


def describe_chance(chance: float) -> str:
    return f"the forecast gave a call in this minute a chance of {_percent(chance)}"


def _percent(chance: float) -> str:
    return "under 0.001%" if chance < 1e-5 else f"{100 * chance:.2g}%"
