"""The signals that all apps together give about the coming minute of each.

A rarely called app has too little past of its own. So its silence is looked up in a hazard table
that it shares with the apps that have had about as many calls. Apps also wake together, in office
hours and on the hour, which shows as more or fewer wake-ups than that table expected.
"""

import numpy as np
from numpy.typing import NDArray

from roost.policy.warmth.forecast.signals import DAY_MIN, LOG_BINS
from roost.policy.warmth.keeper import Floats, Mask

CROWD_SIGNALS = 6
# The class of an app, by its number of minutes with calls.
_CALLS_CLASS = np.searchsorted([1, 2, 4, 9, 29, 99], np.arange(101))
_CLASSES = int(_CALLS_CLASS[-1]) + 1
_SILENCES_MIN = np.tile(2 ** (np.arange(LOG_BINS) / 2), _CLASSES)
# An empty cell counts as having seen one call in this many minutes.
_PRIOR_MIN = 8 * _SILENCES_MIN
# A call after a silence of this long is a wake-up, and not part of a burst.
_ASLEEP = (_SILENCES_MIN >= 8).astype(np.float64)
_RECENT_FADE = 1 - 1 / np.array([8, 64])
# Added to the wake-ups seen and to those expected, so that a few of them say little.
_PRIOR_WAKE_UPS = 3.0
_FADE_A_DAY = 0.9


def crowd_cells(log_bin: NDArray[np.intp], calls: Floats) -> NDArray[np.intp]:
    """Each app's place in the shared table."""
    classes = _CALLS_CLASS.take((calls + 0.5).astype(np.intp), mode="clip")
    cells: NDArray[np.intp] = classes * LOG_BINS + log_bin
    return cells


class Crowd:
    """The counts that all apps share. Its size does not depend on the number of apps."""

    def __init__(self) -> None:
        self._calls, self._minutes = np.zeros(len(_PRIOR_MIN)), np.zeros(len(_PRIOR_MIN))
        self._hazard = 1 / _PRIOR_MIN
        # Each has a row of wake-ups that were seen, and a row of those that were expected.
        self._recent = np.zeros((2, len(_RECENT_FADE)))
        self._by_minute, self._by_hour = np.zeros((2, 60)), np.zeros((2, 24))

    def read(self, minute: int, cells: NDArray[np.intp], out: Floats) -> None:
        """Fill `out` with logarithms: a row for each signal, a column for each app."""
        out[0] = np.log(self._hazard).take(cells)
        counts = np.empty((2, CROWD_SIGNALS - 1))
        counts[:, :2] = self._recent
        counts[:, 2] = self._by_minute[:, minute % 60]
        counts[:, 3] = self._by_hour[:, minute // 60 % 24]
        counts[:, 4] = self._by_hour[:, (minute // 60 + 1) % 24]
        counts += _PRIOR_WAKE_UPS
        out[1:] = np.log(counts[0] / counts[1])[:, None]

    def observe(self, minute: int, cells: NDArray[np.intp], counted: Mask, called: Mask) -> None:
        """End the minute. Only the `counted` apps teach it."""
        minutes = np.bincount(cells[counted], minlength=len(self._hazard))
        calls = np.bincount(cells[counted & called], minlength=len(self._hazard))
        wake_ups = np.array([calls @ _ASLEEP, minutes * self._hazard @ _ASLEEP])
        self._recent = self._recent * _RECENT_FADE + wake_ups[:, None]
        self._by_minute[:, minute % 60] += wake_ups
        self._by_hour[:, minute // 60 % 24] += wake_ups
        self._calls += calls
        self._minutes += minutes
        if minute % DAY_MIN == 0:
            for counts in (self._calls, self._minutes, self._by_minute, self._by_hour):
                counts *= _FADE_A_DAY
        self._hazard = (self._calls + 1) / (self._minutes + _PRIOR_MIN)
