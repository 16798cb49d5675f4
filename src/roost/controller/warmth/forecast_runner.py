"""Runs the warmth policy over the functions' pasts. Everything here blocks, so it has a thread.

Importing it loads NumPy, which a server puts off until a deployed function has been called.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from roost.model.calls import Key
from roost.policy.warmth.choice import Choice
from roost.policy.warmth.plan import Planner, Want
from roost.policy.warmth.spare import Spare
from roost.scheduler.workers.activity import KEPT_MIN, Past

# Far enough to find tomorrow's call of a daily function.
HORIZON_MIN = 25 * 60
# How long "no call in sight" is believed.
NO_CALL_VALID_MIN = 60


class MinutePlan(NamedTuple):
    # For the minute itself, then for those after it if nothing is called.
    wants: list[dict[Key, Want]]
    why_unloaded: dict[Key, str]


class _Guess(NamedTuple):
    last_minute: int
    valid_through: int
    next_minute: int | None


class ForecastRunner:
    def __init__(self, choice: Choice, stopping: threading.Event) -> None:
        # The matrices are small, and idle BLAS threads would spin on the workers' cores.
        threadpool_limits(1)
        self._choice = choice
        self._stopping = stopping
        self._planner: Planner | None = None
        self._guesses: dict[Key, _Guess] = {}

    def plan(
        self, pasts: Mapping[Key, Past], apart: set[Key], spare: Spare, minute: int, ahead_min: int
    ) -> MinutePlan:
        planner = self._catch_up(pasts, minute)
        planner.apart, planner.spare = apart, spare
        return MinutePlan(planner.wants_ahead(ahead_min), planner.reasons())

    def next_calls(self, pasts: Mapping[Key, Past], minute: int) -> dict[Key, int | None]:
        """The minute by which each function's next call has become more likely than not."""
        self._guesses = {
            key: guess
            for key, guess in self._guesses.items()
            if key in pasts
            and guess.last_minute == pasts[key].last_minute
            and minute <= guess.valid_through
        }
        if missing := [key for key in pasts if key not in self._guesses]:
            planner = self._catch_up(pasts, minute)
            busy = [key for key in missing if pasts[key].last_minute >= minute]
            for key, found in planner.next_calls(missing, busy, HORIZON_MIN).items():
                valid_through = minute + NO_CALL_VALID_MIN if found is None else found
                self._guesses[key] = _Guess(pasts[key].last_minute, valid_through, found)
        return {key: guess.next_minute for key, guess in self._guesses.items()}

    def _catch_up(self, pasts: Mapping[Key, Past], minute: int) -> Planner:
        planner = self._planner
        if (
            planner is None
            or not minute - KEPT_MIN <= planner.minute <= minute
            # As when an app is deployed again after `undeploy`.
            or any(_first(pasts[key]) < planner.minute for key in pasts.keys() - planner.peaks)
        ):
            first = min(map(_first, pasts.values()), default=minute)
            planner = Planner(self._choice, min(minute, max(first, minute - KEPT_MIN)))
        self._planner = planner
        if planner.peaks.keys() != pasts.keys():
            planner.follow(pasts)
        called: dict[int, dict[Key, int]] = defaultdict(dict)
        for key, past in pasts.items():
            for number, peak in _minutes_since(past, planner.minute):
                called[number][key] = peak
        while planner.minute < minute and not self._stopping.is_set():
            planner.observe(called.get(planner.minute, {}))
        return planner


def _first(past: Past) -> int:
    return past.last_minute - past.minutes.bit_length() + 1


def _minutes_since(past: Past, since: int) -> Iterator[tuple[int, int]]:
    """The active minutes from `since` on, each with its peak of workers, or 0 if unknown."""
    length = min(past.last_minute - since + 1, KEPT_MIN)
    if length > 0:
        raw = (past.minutes & (1 << length) - 1).to_bytes((length + 7) // 8, "little")
        bits = np.unpackbits(np.frombuffer(raw, np.uint8), bitorder="little")
        for rank, ago in enumerate(np.flatnonzero(bits).tolist(), 1):
            yield past.last_minute - ago, past.peaks[-rank] if rank <= len(past.peaks) else 0
