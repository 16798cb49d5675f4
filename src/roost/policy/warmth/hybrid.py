"""The hybrid histogram policy of Shahrad et al., "Serverless in the Wild" (USENIX ATC 2020).

After each minute with calls, an app gets one window of idle times in which it is loaded:

1. If too many of its idle times are beyond the histogram's range, around ARIMA's next one.
2. If the histogram has too few samples or is too flat, the whole range.
3. Otherwise from the histogram's head to its tail, with a margin on both sides.

An idle time is the number of whole minutes without a call between two minutes with calls. Calls
within one minute add none, or every burst would pull the head to zero. A window's edges are rounded
up to whole minutes, and include their minute.
"""

import math

import numpy as np
from numpy.typing import NDArray

from roost.policy.warmth.arima import forecast_next
from roost.policy.warmth.choice import Hybrid
from roost.policy.warmth.keeper import NEVER_MIN, Columns, Keeper, Mask

Indices = NDArray[np.intp]


class Histograms(Columns):
    """Each app's histogram of idle times within range, with its head and tail kept up to date.

    A sample seldom moves a percentile to another bin, so the bins are summed only when one does.
    """

    def __init__(self, choice: Hybrid, size: int) -> None:
        self._choice = choice
        self._counts = np.zeros((math.ceil(choice.range_min / choice.bin_min), size), np.int32)
        self.samples = np.zeros(size, np.int64)
        self._squares = np.zeros(size, np.int64)
        # A row for the head and one for the tail: its bin, and the samples below and up to that.
        self._bin = np.zeros((2, size), np.int64)
        self._below = np.zeros((2, size), np.int64)
        self._through = np.zeros((2, size), np.int64)

    def blank(self, size: int) -> "Histograms":
        return Histograms(self._choice, size)

    def add(self, apps: Indices, idle_min: NDArray[np.int32]) -> Indices:
        """Add an idle time for each of these apps, and return those whose head or tail moved."""
        bins = idle_min // self._choice.bin_min
        cells, counts = bins * np.intp(len(self.samples)) + apps, self._counts.reshape(-1)
        before = counts[cells]
        counts[cells] = before + 1
        self._squares[apps] += 2 * before + 1
        self.samples[apps] = samples = self.samples[apps] + 1
        moved = np.zeros(len(apps), np.bool_)
        for row, percent in enumerate((self._choice.head_percent, self._choice.tail_percent)):
            place = self._bin[row][apps]
            self._below[row][apps] = below = self._below[row][apps] + (bins < place)
            self._through[row][apps] = through = self._through[row][apps] + (bins <= place)
            rank = _rank(samples, percent)
            moved |= (below >= rank) | (through < rank)
        if len(apps := apps[moved]):
            self._find_percentiles(apps)
        return apps

    def cv(self, apps: Indices) -> NDArray[np.float64]:
        """The coefficient of variation of all bins' counts: CV² = bins · Σ share² − 1."""
        samples = np.maximum(self.samples[apps], 1)
        squared = len(self._counts) * self._squares[apps] / (samples * samples) - 1
        cv: NDArray[np.float64] = np.sqrt(np.maximum(squared, 0))
        return cv

    def window_min(self, apps: Indices) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each app's window, from its head's bin to the end of its tail's, with margins."""
        bin_min, margin_percent = self._choice.bin_min, self._choice.margin_percent
        head_min, tail_min = self._bin[0][apps] * bin_min, (self._bin[1][apps] + 1) * bin_min
        return head_min * (100 - margin_percent) / 100, tail_min * (100 + margin_percent) / 100

    def _find_percentiles(self, apps: Indices) -> None:
        sums = self._counts[:, apps].cumsum(axis=0)
        for row, percent in enumerate((self._choice.head_percent, self._choice.tail_percent)):
            self._bin[row][apps] = place = (sums >= _rank(sums[-1], percent)).argmax(axis=0)
            self._through[row][apps] = through = sums[place, np.arange(len(apps))]
            self._below[row][apps] = through - self._counts[place, apps]


def _rank(samples: NDArray[np.int64], percent: float) -> NDArray[np.float64]:
    """The cumulative count that marks a percentile's bin."""
    return np.maximum(samples * float(percent) / 100, 1)


class HybridKeeper(Keeper):
    def __init__(self, choice: Hybrid, size: int, minute: int) -> None:
        super().__init__(size, minute)
        self._choice = choice
        self.histograms = Histograms(choice, size)
        # How many idle times there have been, within range or not, and a ring of the latest.
        self._seen = np.zeros(size, np.int64)
        self._latest_min = np.zeros((choice.arima_history if choice.arima else 1, size), np.int32)
        self._by_histogram = np.zeros(size, np.bool_)
        self._by_arima = np.zeros(size, np.bool_)
        # The window, as values of `silence_min`, which is the idle time plus one.
        self._first_min = np.ones(size, np.int32)
        self._last_min = np.full(size, choice.range_min, np.int32)
        # Windows are left to `decide`, so that relearning a history fits no models on the way.
        self._outdated = np.zeros(size, np.bool_)

    def blank(self, size: int) -> "HybridKeeper":
        return HybridKeeper(self._choice, size, self.minute)

    def decide(self) -> Mask:
        if len(apps := self._outdated.nonzero()[0]):
            self._set_windows(apps)
        return (self._first_min <= self.silence_min) & (self.silence_min <= self._last_min)

    def observe(self, called: Mask) -> None:
        if len(apps := (called & (self.silence_min < NEVER_MIN)).nonzero()[0]):
            self._learn(apps, self.silence_min[apps] - 1)
        super().observe(called)

    def why_unloaded(self, column: int) -> str:
        self.decide()
        if self._by_arima[column]:
            basis = "the forecast of its next idle time"
        elif self._by_histogram[column]:
            basis = f"the histogram of its {self.histograms.samples[column]:,} idle times"
        else:
            return (
                f"hybrid has found no pattern in its idle times, "
                f"and then unloads after {self._choice.range_min:,} idle minutes"
            )
        return (
            f"hybrid expected a call after {self._first_min[column] - 1:,} to "
            f"{self._last_min[column] - 1:,} idle minutes, from {basis}, "
            f"and it has been idle for {self.silence_min[column] - 1:,}"
        )

    def _learn(self, apps: Indices, idle_min: NDArray[np.int32]) -> None:
        choice = self._choice
        before = self._seen[apps]
        self._latest_min[before % len(self._latest_min), apps] = idle_min
        self._seen[apps] = seen = before + 1
        within = idle_min < choice.range_min
        self._outdated[self.histograms.add(apps[within], idle_min[within])] = True

        samples = self.histograms.samples[apps]
        beyond = (seen - samples) * 100 > seen * choice.out_of_bounds_percent
        beyond &= seen >= choice.arima_min_samples
        by_arima = beyond & bool(choice.arima)
        by_histogram = ~beyond & (samples >= choice.min_samples)
        by_histogram &= self.histograms.cv(apps) >= choice.min_cv
        changed = by_arima | self._by_arima[apps] | (by_histogram != self._by_histogram[apps])
        self._outdated[apps[changed]] = True
        self._by_arima[apps], self._by_histogram[apps] = by_arima, by_histogram

    def _set_windows(self, apps: Indices) -> None:
        from_min, to_min = self.histograms.window_min(apps)
        trusted = self._by_histogram[apps]
        self._first_min[apps] = np.where(trusted, np.ceil(from_min) + 1, 1)
        self._last_min[apps] = np.where(trusted, np.ceil(to_min) + 1, self._choice.range_min)
        margin_percent = self._choice.arima_margin_percent
        for app in apps[self._by_arima[apps]].tolist():
            idle_min = forecast_next(self._idle_times_min(app), self._choice.arima_max_order)
            self._first_min[app] = math.ceil(idle_min * (100 - margin_percent) / 100) + 1
            self._last_min[app] = math.ceil(idle_min * (100 + margin_percent) / 100) + 1
        self._outdated[apps] = False

    def _idle_times_min(self, app: int) -> list[int]:
        """An app's latest idle times, oldest first."""
        seen = int(self._seen[app])
        ring: list[int] = self._latest_min[:seen, app].tolist()
        oldest = seen % len(ring)
        return ring[oldest:] + ring[:oldest]
