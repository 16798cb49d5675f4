"""The chance that each app is called in the coming minute.

Each app's own past gives some signals, and all the apps together give a few more. One network
weighs them for all apps, and learns from every minute how to weigh them for this workload.

One tenant's calls can therefore shift another's chances, though they reveal no name or call.

The network's first weights come from made-up workloads, because weights that were fitted on one
real trace did badly on others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.policy.warmth.forecast.crowd import CROWD_SIGNALS, Crowd, crowd_cells
from roost.policy.warmth.forecast.learner import Learner, standardise
from roost.policy.warmth.forecast.network import sigmoid
from roost.policy.warmth.forecast.signals import SIGNALS, Signals
from roost.policy.warmth.keeper import NEVER_MIN, Columns, Floats, Mask


class _Reading(NamedTuple):
    cells: NDArray[np.intp]
    log_odds: Floats
    # The apps that have been called, and a column of the network's inputs for each of them.
    known: Mask
    inputs: Floats


class Forecaster(Columns):
    def __init__(self, size: int, minute: int, crowd: Crowd, learner: Learner) -> None:
        self.signals = Signals(size, minute)
        # False for a twin that tries out minutes, which must not teach what it shares.
        self.learns = True
        self._crowd = crowd
        self._learner = learner
        self._reading: _Reading | None = None

    @classmethod
    def untaught(cls, size: int, minute: int) -> "Forecaster":
        return cls(size, minute, Crowd(), Learner())

    def blank(self, size: int) -> "Forecaster":
        return Forecaster(size, self.signals.minute, self._crowd, self._learner)

    def select(self, columns: Sequence[int | None]) -> "Forecaster":
        """A copy with these apps only, which shares the crowd and the learner with this one."""
        chosen = self.blank(0)
        chosen.signals, chosen.learns = self.signals.select(columns), self.learns
        return chosen

    def log_odds(self) -> Floats:
        """The log odds of a call for each app. Minus infinity if it has never been called."""
        return self._read().log_odds

    def chance(self) -> Floats:
        return sigmoid(self.log_odds()) * self._read().known

    def observe(self, minute: int, called: Mask) -> None:
        """End that minute. Of the keepers that share this forecaster, only the first one does."""
        signals = self.signals
        if minute != signals.minute:
            return
        if self.learns:
            cells, log_odds, known, inputs = self._read()
            self._learner.learn(inputs, log_odds[known], called[known])
            self._crowd.observe(minute, cells, signals.unexpected(), called)
        signals.observe(called)
        self._reading = None

    def _read(self) -> _Reading:
        if self._reading is None:
            signals = self.signals
            cells = crowd_cells(signals.log_bin, signals.calls)
            inputs = np.empty((SIGNALS + CROWD_SIGNALS, len(cells)), np.float32)
            signals.read(inputs[:SIGNALS])
            self._crowd.read(signals.minute, cells, inputs[SIGNALS:])
            known = signals.silence_min < NEVER_MIN
            # Apps that are yet to be called must not even change how a product is rounded.
            if not known.all():
                inputs = inputs.compress(known, axis=1)
            standardise(inputs)
            log_odds = np.full(len(cells), -np.inf, np.float32)
            log_odds[known] = self._learner.log_odds(inputs)
            self._reading = _Reading(cells, log_odds, known, inputs)
        return self._reading
