"""Makes the keeper for a choice of warmth policy."""

from collections.abc import Sequence

from roost.policy.warmth.choice import Choice, Fixed, Forecast, Hybrid
from roost.policy.warmth.forecast.budget import HybridBudget
from roost.policy.warmth.forecast.forecaster import Forecaster
from roost.policy.warmth.forecast.keeper import ForecastKeeper
from roost.policy.warmth.hybrid import HybridKeeper
from roost.policy.warmth.keeper import FixedKeeper, Keeper


def make_keepers(choices: Sequence[Choice], size: int, minute: int) -> list[Keeper]:
    """Keepers for a replay, which knows no machine: plain `forecast` spends as `hybrid` would.

    Forecasts share one forecaster, so have all of them `decide` before any `observe`s.
    """
    keepers: list[Keeper] = []
    forecaster = None
    for choice in choices:
        if isinstance(choice, Forecast):
            forecaster = forecaster or Forecaster.untaught(size, minute)
            budget = HybridBudget(size, minute) if choice.worth_min is None else None
            keepers.append(ForecastKeeper(choice, forecaster, budget))
        else:
            keepers.append(make_keeper(choice, size, minute))
    return keepers


def make_keeper(choice: Choice, size: int, minute: int) -> Keeper:
    """A keeper without a budget: plain `forecast` wants every app with any real chance."""
    if isinstance(choice, Fixed):
        return FixedKeeper(choice, size, minute)
    if isinstance(choice, Hybrid):
        return HybridKeeper(choice, size, minute)
    return ForecastKeeper(choice, Forecaster.untaught(size, minute))
