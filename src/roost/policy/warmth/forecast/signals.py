"""What each app's own past says about the coming minute.

The heart of it is the idle-time histogram, read as a hazard: of the times that the app had been
silent this long, how often a call came next. Beside it are the same counts by the clock, for the
minute of the hour, the time of day and the hour of the week. All of them fade, so a change of habit
shows within a few rounds. A call that none of them expected is a *surprise*, and surprises are
counted apart, since their rate is the risk of unloading between a timer's firings.
"""

import numpy as np
from numpy.typing import NDArray

from roost.policy.warmth.keeper import NEVER_MIN, Columns, Floats, Mask

DAY_MIN = 1440
# Longer silences are told apart only on the logarithmic scale, two bins to a doubling.
EXACT_GAPS_MIN = 128
LONGEST_SILENCE_MIN = 28 * DAY_MIN

_RATE_SPANS_MIN = np.array([[4], [32], [256], [4096]], np.float32)
_SURPRISE_SPANS_MIN = np.array([[24], [256], [1440], [16384]], np.float32)
# How far before and after this time of day the earlier days are looked at.
_NEAR_MIN = np.array([2, 12, 90])
_NEAR_FADE = (1 - 1 / _NEAR_MIN).astype(np.float32)[:, None]
# A call's weight in the table of the day, whose integers keep the running sums exact.
_DAY_UNIT = 32

_silences = np.arange(LONGEST_SILENCE_MIN + 1)
_LOG_BIN = (2 * np.log2(np.maximum(_silences, 1))).astype(np.intp)
LOG_BINS = int(_LOG_BIN[-1]) + 1
_SILENCE_CLASS = np.searchsorted([3, 15, 90], _silences)
# How far a silence is from a whole number of the periods that timers usually have.
_OFF_PERIOD = np.array(
    [np.minimum(_silences % n, -_silences % n) for n in (5, 30, 360, DAY_MIN)], np.float32
)

# Each signal is a count or a length. Its logarithm is taken after adding this, which is about the
# least of it that means anything.
_FLOORS = {
    "silence": [1.0],
    "lifetime": [1.0],
    "calls": [1.0],
    "gaps": [1.0] * 3,
    "off_gaps": [0.5] * 3,
    "off_period": [0.5] * 4,
    "clock": [1.0] * 2,
    "rates": [0.01, 0.01, 0.03, 0.3],
    "surprises": [0.01, 0.03, 0.1, 0.3],
    "since_surprise": [1.0],
    "overdue": [0.03],
    "exact": [0.1, 0.3, 0.1, 0.1],
    "log": [0.2, 1.0],
    "situation": [0.2, 1.0],
    "hour": [0.1, 0.01, 0.1, 0.1],
    "day": [0.1] * 7,
    "day_surprises": [0.1],
    "week": [0.3],
}
_FLOOR = np.array([floor for floors in _FLOORS.values() for floor in floors], np.float32)[:, None]
_ENDS = np.cumsum([len(floors) for floors in _FLOORS.values()]).tolist()
_ROWS = {
    name: slice(end - len(floors), end)
    for (name, floors), end in zip(_FLOORS.items(), _ENDS, strict=True)
}
SIGNALS = len(_FLOOR)


class Hazards(Columns):
    """For each app and cell: how many minutes were spent there, and how many of them had calls."""

    def __init__(self, cells: int, fade: float, size: int) -> None:
        self._fade = fade
        self._calls = np.zeros((cells, size), np.float32)
        self._minutes = np.zeros((cells, size), np.float32)
        # The cell that each app is in, and that cell's counts.
        self.cell = np.zeros(size, np.intp)
        self.calls = np.zeros(size, np.float32)
        self.minutes = np.zeros(size, np.float32)

    def blank(self, size: int) -> "Hazards":
        return Hazards(len(self._calls), self._fade, size)

    def enter(self, cell: NDArray[np.intp], apps: NDArray[np.intp]) -> None:
        self.cell = cell
        places = cell * len(apps) + apps
        self.calls, self.minutes = self._calls.take(places), self._minutes.take(places)

    def calls_in_next_cell(self, apps: NDArray[np.intp]) -> Floats:
        return self._calls.take((self.cell + 1) * len(apps) + apps, mode="wrap")

    def count(self, called: Floats, known: Floats, apps: NDArray[np.intp]) -> None:
        places = self.cell * len(apps) + apps
        self._calls.ravel()[places] = self.calls * self._fade + called * known
        self._minutes.ravel()[places] = self.minutes * self._fade + known


class Signals(Columns):
    """The fading counts of each app's calls: about 8 KB an app, however long it lives."""

    def __init__(self, size: int, minute: int) -> None:
        def zeros(*rows: int) -> Floats:
            return np.zeros((*rows, size), np.float32)

        self.minute = minute
        self.silence_min = np.full(size, NEVER_MIN, np.int32)
        # 1 once the app has been called. Until then it learns nothing.
        self._known = zeros()
        self.lifetime_min, self.calls = zeros(), zeros()
        # The last two, and a fading maximum.
        self._gaps_min = zeros(3)
        self._rates, self._surprises = zeros(4), zeros(4)
        self._since_surprise_min = zeros()
        # How much a call is expected now, and was since the last one without coming.
        self.expected, self._overdue = zeros(), zeros()
        self._exact = Hazards(EXACT_GAPS_MIN + 2, 0.995, size)
        self._exact_before = zeros()
        self._log = Hazards(LOG_BINS, 0.9997, size)
        self._situation = Hazards(3 * 3 * 2 * 4, 0.9997, size)
        self._hour, self._hour_lately, self._hours = zeros(60), zeros(60), zeros()
        self._day = np.zeros((DAY_MIN, size), np.uint8)
        self._day_ahead = np.zeros((len(_NEAR_MIN), size), np.int32)
        self._day_behind = zeros(len(_NEAR_MIN))
        self._day_surprises, self._week, self._this_hour = zeros(24), zeros(7 * 24), zeros(2)

    def blank(self, size: int) -> "Signals":
        return Signals(size, self.minute)

    @property
    def log_bin(self) -> NDArray[np.intp]:
        """Each app's silence on the logarithmic scale."""
        return self._log.cell

    def unexpected(self) -> Mask:
        """The apps that have been called, and for which no timer or habit is due in this minute."""
        return (self.expected < 0.2) & (self._known > 0)

    def read(self, out: Floats) -> None:
        """Fill `out` with logarithms: a row for each signal, a column for each app."""
        minute, apps = self.minute, np.arange(len(self._known))
        silence = np.minimum(self.silence_min, LONGEST_SILENCE_MIN)
        out[_ROWS["silence"]] = silence
        out[_ROWS["lifetime"]] = self.lifetime_min
        out[_ROWS["calls"]] = self.calls
        out[_ROWS["gaps"]] = self._gaps_min
        np.abs(self._gaps_min - out[_ROWS["silence"]], out=out[_ROWS["off_gaps"]])
        _OFF_PERIOD.take(silence, axis=1, out=out[_ROWS["off_period"]], mode="clip")
        out[_ROWS["clock"]] = [[minute % 5 == 0], [minute % 60 == 0]]
        out[_ROWS["rates"]] = self._rates
        out[_ROWS["surprises"]] = self._surprises
        out[_ROWS["since_surprise"]] = self._since_surprise_min
        out[_ROWS["overdue"]] = self._overdue
        exact = out[_ROWS["exact"]]
        exact[0], exact[1], exact[2] = self._exact.calls, self._exact.minutes, self._exact_before
        exact[3] = self._exact.calls_in_next_cell(apps)
        for name, hazards in (("log", self._log), ("situation", self._situation)):
            rows = out[_ROWS[name]]
            rows[0], rows[1] = hazards.calls, hazards.minutes
        hour = out[_ROWS["hour"]]
        hour[0], hour[1] = self._hour[minute % 60], self._hour_lately[minute % 60]
        hour[2], hour[3] = self._hour[(minute + 1) % 60], self._hour[(minute - 1) % 60]
        day = out[_ROWS["day"]]
        day[0], day[1:4], day[4:] = self._day[minute % DAY_MIN], self._day_ahead, self._day_behind
        day *= 1 / _DAY_UNIT
        out[_ROWS["day_surprises"]] = self._day_surprises[minute // 60 % 24]
        out[_ROWS["week"]] = self._week[minute // 60 % len(self._week)]
        out += _FLOOR
        np.log(out, out=out)

    def observe(self, mask: Mask) -> None:
        """End this minute, in which these apps had calls."""
        called, apps = mask.astype(np.float32), np.arange(len(mask))
        surprise = called * np.square(1 - self.expected)
        self._exact_before = self._exact.calls * (1 - called)
        for hazards in (self._exact, self._log, self._situation):
            hazards.count(called, self._known, apps)
        self._count_gaps(np.flatnonzero(mask & (self._known > 0)))
        np.maximum(self._known, called, out=self._known)
        self._count_rates(called, surprise)
        self._count_by_clock(mask, called, surprise)
        self.minute += 1
        self.silence_min += self.silence_min < NEVER_MIN
        np.copyto(self.silence_min, 1, where=mask)
        self._enter_minute(apps)

    def _count_gaps(self, ended: NDArray[np.intp]) -> None:
        last, before, longest = self._gaps_min
        gap_min = np.minimum(self.silence_min[ended], LONGEST_SILENCE_MIN)
        before[ended], last[ended] = last[ended], gap_min
        # By the time that has passed, so that a burst does not wipe out the gap before it.
        longest[ended] = np.maximum(longest[ended] / (1 + gap_min / (2 * DAY_MIN)), gap_min)

    def _count_rates(self, called: Floats, surprise: Floats) -> None:
        # Capped where training ended, so that an old app looks like a two-week-old one.
        np.minimum(self.lifetime_min + self._known, 14 * DAY_MIN, out=self.lifetime_min)
        self.calls *= 1 - 1 / (14 * DAY_MIN)
        self.calls += called
        self._rates *= 1 - 1 / _RATE_SPANS_MIN
        self._rates += called
        self._surprises *= 1 - 1 / _SURPRISE_SPANS_MIN
        self._surprises += surprise
        self._since_surprise_min += self._known
        self._since_surprise_min *= surprise < 0.5
        np.minimum(self._since_surprise_min, 14 * DAY_MIN, out=self._since_surprise_min)
        self._overdue = (self._overdue * 0.8 + self.expected) * (1 - called)

    def _count_by_clock(self, mask: Mask, called: Floats, surprise: Floats) -> None:
        minute = self.minute
        self._hour[minute % 60] = self._hour[minute % 60] * 0.99 + called
        self._hour_lately[minute % 60] = self._hour_lately[minute % 60] * 0.5 + called
        self._hours = self._hours * 0.99 ** (1 / 60) + self._known / 60
        now = self._day[minute % DAY_MIN]
        self._day_behind *= _NEAR_FADE
        self._day_behind += now
        self._day_ahead += self._day[(minute + 1 + _NEAR_MIN) % DAY_MIN]
        self._day_ahead -= self._day[(minute + 1) % DAY_MIN]
        # A seventh fades each day, rounded up so that it reaches 0. The most it can hold is 224.
        now -= (now + 6) // 7
        now += mask.view(np.uint8) * np.uint8(_DAY_UNIT)
        self._this_hour[0] += surprise
        self._this_hour[1] += called
        if minute % 60 == 59:
            self._end_hour(minute // 60)

    def _end_hour(self, hour: int) -> None:
        self._day_surprises[hour % 24] = self._day_surprises[hour % 24] * 0.9 + self._this_hour[0]
        self._week[hour % 168] = self._week[hour % 168] * 0.5 + self._this_hour[1]
        self._this_hour[:] = 0
        # Fading counts would end as subnormal numbers, which are many times slower.
        for counts in (self._rates, self._surprises, self._overdue, self._day_behind):
            counts *= counts > 1e-6
        self._hour_lately *= self._hour_lately > 1e-6

    def _enter_minute(self, apps: NDArray[np.intp]) -> None:
        silence = np.minimum(self.silence_min, LONGEST_SILENCE_MIN, dtype=np.intp)
        self._exact.enter(np.minimum(silence, EXACT_GAPS_MIN), apps)
        self._exact.calls *= silence < EXACT_GAPS_MIN
        self._log.enter(_LOG_BIN.take(silence), apps)
        by_gap = self._exact.calls / (self._exact.minutes + 0.5)
        by_hour = self._hour[self.minute % 60] / (self._hours + 0.5)
        today = self._day[self.minute % DAY_MIN]
        days = np.minimum(self.lifetime_min * (0.6 / DAY_MIN) + 0.5, 7)
        by_day = today / (days * _DAY_UNIT)
        self.expected = np.minimum(np.maximum(np.maximum(by_gap, by_hour), by_day), 1)
        # Whether the clock and the histogram have seen calls here: how far to trust them in turn
        # is learned for each app.
        near = self._day_behind[1] + self._day_ahead[1] > _DAY_UNIT / 4
        situation = (by_hour > 0.003).view(np.uint8) + (by_hour > 0.2)
        situation = situation * 3 + near + (today > 0)
        situation = situation * 2 + (by_gap > 0.05)
        self._situation.enter(situation * 4 + _SILENCE_CLASS.take(silence), apps)
