"""From a choice of policy to the state that carries it out."""

from collections.abc import Sequence

from roost.policy.warmth.choice import Choice, Fixed, Hybrid
from roost.policy.warmth.forecast import ForecastKeeper
from roost.policy.warmth.forecaster import Forecaster
from roost.policy.warmth.hybrid import HybridKeeper
from roost.policy.warmth.keeper import FixedKeeper, Keeper


def make_keepers(choices: Sequence[Choice], size: int, minute: int) -> list[Keeper]:
    """Forecasts share one forecaster, so have all of them `decide` before any `observe`s."""
    keepers: list[Keeper] = []
    forecaster = None
    for choice in choices:
        if isinstance(choice, Fixed):
            keepers.append(FixedKeeper(choice, size, minute))
        elif isinstance(choice, Hybrid):
            keepers.append(HybridKeeper(choice, size, minute))
        else:
            forecaster = forecaster or Forecaster(size, minute)
            keepers.append(ForecastKeeper(choice, forecaster))
    return keepers
