"""The small neural network that weighs an app's signals into the odds of a call."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from roost.policy.warmth.keeper import Floats

# In training, a call weighs as much as this many idle minutes. That spends the fit on the small
# chances at which the decision to unload is made.
CALL_WEIGHT = 200


class Network:
    """Rectified layers, trained by Adam on the log loss. Its output is in log weighted odds."""

    def __init__(self, sizes: Sequence[int], weights: Floats) -> None:
        self.weights = weights.copy()
        # A layer has a row for each unit, whose last column is its bias.
        self._shapes = [(units, inputs + 1) for inputs, units in pairwise(sizes)]
        self._mean_slope, self._mean_square = np.zeros_like(weights), np.zeros_like(weights)
        self._steps = 0

    def activations(self, inputs: Floats) -> list[Floats]:
        """The inputs, then each layer's values, all with a column for each example."""
        values, layers = [inputs], self._layers(self.weights)
        for layer in layers:
            sums = layer[:, :-1] @ values[-1]
            sums += layer[:, -1:]
            values.append(sums if layer is layers[-1] else np.maximum(sums, 0, out=sums))
        return values

    def train(self, inputs: Floats, outcomes: Floats, importance: Floats, rate: float) -> None:
        """Take one step, which moves no weight by much more than `rate`."""
        *values, output = self.activations(inputs)
        error = (sigmoid(output) - outcomes) * importance
        slope = np.empty_like(self.weights)
        layers, layer_slopes = self._layers(self.weights), self._layers(slope)
        for depth in reversed(range(len(values))):
            layer_slopes[depth][:, :-1] = error @ values[depth].T
            layer_slopes[depth][:, -1] = error.sum(axis=1)
            if depth:
                error = (layers[depth][:, :-1].T @ error) * (values[depth] > 0)
        self._steps += 1
        # The small terms keep a silent unit's averages from fading into slow subnormal numbers.
        self._mean_slope += 0.1 * (slope - self._mean_slope) + 1e-20
        self._mean_square += 0.002 * (slope * slope - self._mean_square) + 1e-20
        spread = np.sqrt(self._mean_square / (1 - 0.998**self._steps))
        self.weights -= rate * self._mean_slope / (spread + 1e-6)

    def _layers(self, flat: Floats) -> list[Floats]:
        """Each layer's view of `flat`. They are made anew, since a copy would detach them."""
        layers, start = [], 0
        for rows, columns in self._shapes:
            layers.append(flat[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return layers


def sigmoid(log_odds: Floats) -> Floats:
    chances: Floats = 1 / (1 + np.exp(-np.maximum(log_odds, -30)))
    return chances
