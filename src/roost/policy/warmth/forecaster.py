"""The chance that each app is called in the coming minute.

An app's signals are learned online from its own past. How to weigh them against each other is the
same for all apps: a small fixed network, which also knows what to expect of an app's first calls.
"""

from functools import cache

import numpy as np

from roost.policy.warmth.keeper import NEVER_MIN, Columns, Floats, Mask
from roost.policy.warmth.signals import Signals
from roost.policy.warmth.weights import LAYERS


@cache
def _layers() -> list[tuple[Floats, Floats]]:
    matrices = [np.loadtxt(text.splitlines(), np.float32, ndmin=2) for text in LAYERS]
    return [(matrix[:, :-1].copy(), matrix[:, -1:].copy()) for matrix in matrices]


class Forecaster(Columns):
    def __init__(self, size: int, minute: int) -> None:
        self.signals = Signals(size, minute)
        self._chance = np.zeros(size, np.float32)
        self._chance_minute: int | None = None

    def blank(self, size: int) -> "Forecaster":
        return Forecaster(size, self.signals.minute)

    def chance(self) -> Floats:
        if self._chance_minute != self.signals.minute:
            *hidden, (weights, bias) = _layers()
            values = self.signals.read()
            for matrix, offsets in hidden:
                values = matrix @ values
                values += offsets
                np.maximum(values, 0, out=values)
            logit = np.clip((weights @ values + bias)[0], -30, 30)
            self._chance = (self.signals.silence_min < NEVER_MIN) / (1 + np.exp(-logit))
            self._chance_minute = self.signals.minute
        return self._chance

    def observe(self, minute: int, called: Mask) -> None:
        """Each keeper that shares it says so, and the first one counts."""
        if minute == self.signals.minute:
            self.signals.observe(called)
