"""HOLNET's distributed law: each flow sets its rates from its own paths' congestion signals.

    dx_j/dt = z_j · (r · (1 − m_j) − e^(−u)),    u = weight · scale / x

x is the flow's total rate, m_j the probability that path j is marked, and r is 1 unless the flow is
below its minimum. At rest u = −ln(1 − m_j), the path's price. Prices add up along a path if its
links mark independently, and the rates then maximise Σ weight · ln x.

The gain z_j grows with x_j · e^u / u, so that neither the unit of rate nor the number of flows
changes the speed. A CPU is a link like any other.
"""

import math
import operator
from collections.abc import Iterable, Sequence

GAIN_PER_S = 4.0
# A step covers at most this part of the way to rest, however long it is: the signal is a step old.
MAX_PACE = 0.3
# And it changes a path's rate by at most this fraction.
MAX_CHANGE = 0.5
# An unused path keeps this part of the flow's rate, or nobody would see it clear.
PROBE_SHARE = 0.005
# A minimum holds until the price is ln(this) above what the flow's weight pays. HOLNET's own 3 lets
# a few batch flows push a flow below a minimum that fits.
MAX_BOOST = math.exp(20)
# Past this price, a probability can no longer be told from 1.
MAX_PRICE = 36.0
# Where a marker's price starts to grow in proportion to itself.
_LOW_PRICE = 0.1
# The least rate, as a part of weight · scale. A rate of zero could never grow.
_LEAST_RATE = 1e-4


def scale_for(capacity: float) -> float:
    """A scale for links of about this capacity, and total weights from about 1 to 300."""
    return capacity / 10


def path_mark(link_marks: Iterable[float]) -> float:
    """The probability that at least one of a path's links marks."""
    return 1 - math.prod(1 - mark for mark in link_marks)


class Flow:
    """One flow, with a rate for each path, in the unit of `scale`.

    Flows that compete must have the same `scale`, as it multiplies the weight. `weight`, `scale`,
    `minimum` and `maximum` may be changed between steps.
    """

    __slots__ = (
        "_clear", "gain_per_s", "max_boost", "maximum", "minimum", "rates", "scale", "weight",
    )  # fmt: skip

    def __init__(
        self,
        scale: float,
        weight: float = 1.0,
        minimum: float = 0.0,
        *,
        paths: int = 1,
        maximum: float = math.inf,
        gain_per_s: float = GAIN_PER_S,
        max_boost: float = MAX_BOOST,
    ) -> None:
        self.scale = scale
        self.weight = weight
        self.minimum = minimum
        # What it could use. Without it, a flow that meets no congestion grows without end.
        self.maximum = maximum
        self.gain_per_s = gain_per_s
        self.max_boost = max_boost
        self.rates = [min(maximum, max(minimum, weight * scale)) / paths] * paths
        # How clear each path has been lately, so that a short run of marks breaks no minimum.
        self._clear = [1.0] * paths

    @property
    def rate(self) -> float:
        return sum(self.rates)

    def step(self, marks: Sequence[float], dt_s: float) -> list[float]:
        """The new rates. Each path's signal is a bit, or a probability from 0 to 1.

        Bits say less. They need a lower gain (about 0.02 / `dt_s`) and prices below about 3.
        """
        pace = min(self.gain_per_s * dt_s, MAX_PACE)
        least = _LEAST_RATE * self.weight * self.scale
        total = max(self.rate, least)
        marginal = self.weight * self.scale / total
        # The gain is capped, not the decrease: that would make bits unfair.
        gain = min(pace / marginal, MAX_CHANGE)
        growth = math.exp(min(marginal, MAX_PRICE))
        clear = [1 - mark for mark in marks]
        self._clear = [
            old + pace * (new - old) for old, new in zip(self._clear, clear, strict=True)
        ]

        def moved(boost: float) -> list[float]:
            changes = (
                gain * ((now + (boost - 1) * lately) * growth - 1)
                for now, lately in zip(clear, self._clear, strict=True)
            )
            return [
                max(PROBE_SHARE * total, rate * (1 + min(change, MAX_CHANGE)))
                for rate, change in zip(self.rates, changes, strict=True)
            ]

        rates = moved(1.0)
        if (short := self.minimum - sum(rates)) > 0:
            # The r that lands on the minimum. Switching between 1 and the most would chatter.
            lift = gain * growth * sum(map(operator.mul, self.rates, self._clear))
            rates = moved(min(1 + short / lift, self.max_boost) if lift else 1.0)
        if (excess := sum(rates) / max(self.maximum, least)) > 1:
            rates = [rate / excess for rate in rates]
        self.rates = rates
        return rates


class Marker:
    """A link's mark probability, from its own load alone.

    A plain "load exceeds capacity" bit is not independent from link to link, and lets a flow that
    crosses two full links pay for one. Combine links with `path_mark`, or draw a bit for each.
    """

    __slots__ = ("_settled", "gain_per_s", "price")

    def __init__(self, gain_per_s: float = GAIN_PER_S) -> None:
        self.gain_per_s = gain_per_s
        self.price = 0.0
        self._settled = 0.0

    def step(self, load: float, capacity: float, dt_s: float) -> float:
        """The new mark probability. `load` is what flows offer, which may exceed the capacity."""
        excess = min(load / capacity - 1, 1.0) if capacity > 0 else 1.0
        push = excess * max(self._settled, _LOW_PRICE)
        pace = min(self.gain_per_s * dt_s, MAX_PACE)
        self._settled = min(max(self._settled + pace * push, 0.0), MAX_PRICE)
        self.price = max(self._settled + 2 * push, self._settled / 4)
        return -math.expm1(-self.price)
