"""Goes on training the network, from its prior, on the minutes of the apps that it forecasts.

Most minutes teach nothing, since the network expected them. So a minute is kept as an example with
a chance that follows its error, and weighs the more for being one of few. The latest examples are
rehearsed in small batches. Memory and the work for each minute are bounded, and the random numbers
have a fixed seed, so the same calls give the same network.
"""

import math

import numpy as np

from roost.policy.warmth.forecast import prior
from roost.policy.warmth.forecast.network import CALL_WEIGHT, Network, sigmoid
from roost.policy.warmth.keeper import Floats, Mask

KEPT_EXAMPLES = 16_384
MAX_EXAMPLES_A_MINUTE = 128
# Idle minutes are kept this many times as often as their weight alone would have it.
IDLE_OVERSAMPLING = 4
# So that even what the network is sure of is rehearsed now and then.
LEAST_CALL_ERROR, LEAST_IDLE_ERROR = 0.005, 0.05
BATCH = 256
# Steps follow new examples and not time, so that a few calls are not learned by heart.
EXAMPLES_A_STEP = 16
MAX_STEPS_A_MINUTE = 2
RATE = 0.001
# Each step takes the weights this much of the way back to the prior.
PULL = 0.002


def _numbers(text: str) -> Floats:
    return np.array(text.split(), np.float32)


_MEANS, _SCALES = _numbers(prior.MEANS)[:, None], 1 / _numbers(prior.SPREADS)[:, None]
_PRIOR = _numbers(prior.WEIGHTS)


def standardise(signals: Floats) -> None:
    """Turn signals into the network's inputs, in place."""
    signals -= _MEANS
    signals *= _SCALES


class Learner:
    def __init__(self) -> None:
        self._network = Network(prior.SIZES, _PRIOR)
        self._rng = np.random.default_rng(0)
        # A ring, whose rows are an example's inputs, its outcome and its importance.
        self._examples = np.zeros((KEPT_EXAMPLES, len(_MEANS) + 2), np.float32)
        self._seen = self._unrehearsed = 0

    def log_odds(self, inputs: Floats) -> Floats:
        """The log odds of a call, for each column of standardised signals."""
        log_odds: Floats = self._network.activations(inputs)[-1][0] - math.log(CALL_WEIGHT)
        return log_odds

    def learn(self, inputs: Floats, log_odds: Floats, called: Mask) -> None:
        """Learn from one minute of the apps, for which the network had given `log_odds`."""
        self._keep_examples(inputs, log_odds, called)
        steps, self._unrehearsed = divmod(self._unrehearsed, EXAMPLES_A_STEP)
        for _ in range(min(steps, MAX_STEPS_A_MINUTE)):
            kept = min(self._seen, KEPT_EXAMPLES)
            batch = self._examples[self._rng.integers(kept, size=BATCH)].T
            self._network.train(batch[:-2], batch[-2], batch[-1], RATE)
            self._network.weights += PULL * (_PRIOR - self._network.weights)

    def _keep_examples(self, inputs: Floats, log_odds: Floats, called: Mask) -> None:
        expected = sigmoid(log_odds + math.log(CALL_WEIGHT))
        # The chance of being kept, over the minute's weight.
        favour = np.where(
            called,
            np.maximum(1 - expected, LEAST_CALL_ERROR),
            np.maximum(expected, LEAST_IDLE_ERROR) * IDLE_OVERSAMPLING,
        )
        share = np.where(called, favour, favour / CALL_WEIGHT)
        drawn = (self._rng.random(len(share), np.float32) < share).nonzero()[0]
        if not (count := len(drawn)):
            return
        if count > MAX_EXAMPLES_A_MINUTE:
            drawn = self._rng.choice(drawn, MAX_EXAMPLES_A_MINUTE, replace=False)
        rows = (self._seen + np.arange(len(drawn))) % KEPT_EXAMPLES
        self._examples[rows, :-2] = inputs[:, drawn].T
        self._examples[rows, -2] = called[drawn]
        self._examples[rows, -1] = count / len(drawn) / favour[drawn]
        self._seen += len(drawn)
        self._unrehearsed += len(drawn)
