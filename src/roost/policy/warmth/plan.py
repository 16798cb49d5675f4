"""What should be loaded in each minute: an app's zygote, and how many workers of each function.

One keeper decides for apps, exactly as in a replay. A second one, of the same policy, decides for
single functions, so that a busy function does not keep its idle siblings' workers. Under plain
`forecast`, what the two want is then fitted to the nodes' spare memory.
"""

import copy
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from roost.model.calls import Key
from roost.policy.warmth.choice import Choice, Forecast
from roost.policy.warmth.forecast.keeper import describe_chance
from roost.policy.warmth.keeper import NEVER_MIN, Keeper, Mask
from roost.policy.warmth.keepers import make_keeper
from roost.policy.warmth.spare import Spare, fit_to_spare
from roost.policy.warmth.timing import REMEMBERED_PEAKS


class Want(NamedTuple):
    """What should be loaded for one function in one minute."""

    # Whether the zygote that its workers are forked from should be loaded.
    app_loaded: bool
    workers: int
    chance: float


def expected_workers(peaks: Collection[int]) -> int:
    """The upper quartile of recent peaks, so that a rare burst leaves no idle workers behind."""
    return sorted(peaks)[len(peaks) * 3 // 4] if peaks else 1


def app_of(key: Key) -> Key:
    return key[0], key[1].partition(".")[0]


class Planner:
    def __init__(self, choice: Choice, minute: int) -> None:
        self.peaks: dict[Key, deque[int]] = {}
        # The functions with a zygote of their own, for which the decision for their app does not
        # count.
        self.apart: Collection[Key] = ()
        # The nodes' spare memory. None means no limit.
        self.spare: Spare | None = None
        self._follows_spare = choice == Forecast()
        self._apps = _Named(make_keeper(choice, 0, minute), {})
        self._functions = _Named(make_keeper(choice, 0, minute), {})

    @property
    def minute(self) -> int:
        """The minute that is under way."""
        return self._apps.keeper.minute

    def follow(self, keys: Iterable[Key]) -> None:
        """Plan for just these functions from now on."""
        self.peaks = {key: self.peaks.get(key) or deque(maxlen=REMEMBERED_PEAKS) for key in keys}
        self._functions = self._functions.select(self.peaks)
        self._apps = self._apps.select(dict.fromkeys(map(app_of, self.peaks)))

    def observe(self, peaks: Mapping[Key, int]) -> None:
        """End the minute. For each function called in it: the most workers it used at once."""
        if not peaks.keys() <= self.peaks.keys():
            self.follow([*self.peaks, *peaks])
        for key, peak in peaks.items():
            if peak:
                self.peaks[key].append(peak)
        self._functions.keeper.observe(self._functions.mask(peaks))
        self._apps.keeper.observe(self._apps.mask(map(app_of, peaks)))

    def wants(self) -> dict[Key, Want]:
        """What to load in this minute, for every function that has been called."""
        return self._within_spare(self._unlimited_wants())

    def wants_ahead(self, ahead_min: int) -> list[dict[Key, Want]]:
        """What to load in this minute, and in the next `ahead_min` if nothing is called."""
        wants, twin = [self.wants()], self._twin()
        for _ in range(ahead_min):
            twin.observe({})
            wants.append(twin.wants())
        return wants

    def reasons(self) -> dict[Key, str]:
        """For each function that `wants` gives no workers, the reason in words for the user."""
        reasons, unlimited = {}, self._unlimited_wants()
        fitted = self._within_spare(unlimited)
        for key, want in unlimited.items():
            if want.workers and not fitted[key].workers:
                reasons[key] = (
                    f"{describe_chance(want.chance)}, "
                    "and the nodes' spare memory went to what saves more time for its size"
                )
            elif not want.workers:
                own = want.app_loaded or key in self.apart
                named, name = (self._functions, key) if own else (self._apps, app_of(key))
                if named.keeper.silence_min[named.columns[name]] < NEVER_MIN:
                    reasons[key] = named.keeper.why_unloaded(named.columns[name])
        return reasons

    def next_calls(
        self, keys: Collection[Key], called: Collection[Key], horizon_min: int
    ) -> dict[Key, int | None]:
        """The minute by which a call is more likely than not, if that is within the horizon.

        `called` are those among them that have been called in this minute.
        """
        named = self._functions.twin(keys)
        keeper, silent = named.keeper, named.mask(())
        mask = named.mask(called)
        unseen = np.where(mask, 1, 1 - keeper.chance())
        found = np.where(unseen <= 0.5, keeper.minute, -1)
        while keeper.minute < self.minute + horizon_min and (found < 0).any():
            keeper.observe(mask)
            mask = silent
            unseen *= 1 - keeper.chance()
            found[(found < 0) & (unseen <= 0.5)] = keeper.minute
        return {key: None if at < 0 else at for key, at in zip(keys, found.tolist(), strict=True)}

    def fork(self) -> "Planner":
        """A copy that shares nothing with this one."""
        return copy.deepcopy(self)

    def _unlimited_wants(self) -> dict[Key, Want]:
        if not self.peaks:
            return {}
        apps, functions = self._apps.keeper.decide(), self._functions.keeper.decide()
        chances = self._functions.keeper.chance()
        wants = {}
        for key, column in self._functions.columns.items():
            app_column = self._apps.columns[app_of(key)]
            app_loaded = bool(functions[column] if key in self.apart else apps[app_column])
            workers = expected_workers(self.peaks[key]) if app_loaded and functions[column] else 0
            wants[key] = Want(app_loaded, workers, float(chances[column]))
        return wants

    def _within_spare(self, wants: dict[Key, Want]) -> dict[Key, Want]:
        if self.spare is None or not self._follows_spare or not wants:
            return wants
        chances, columns = self._apps.keeper.chance().tolist(), self._apps.columns
        apps = {app_of(k) for k, want in wants.items() if want.app_loaded and k not in self.apart}
        loaded, counts = fit_to_spare(
            self.spare,
            {app: chances[columns[app]] for app in apps},
            {key: (want.chance, want.workers) for key, want in wants.items() if want.workers},
        )
        return {
            key: Want(
                key in counts if key in self.apart else app_of(key) in loaded,
                counts.get(key, 0),
                want.chance,
            )
            for key, want in wants.items()
        }

    def _twin(self) -> "Planner":
        """A copy on which to try the next minute before this one is over."""
        twin = copy.copy(self)
        twin.peaks = {key: peaks.copy() for key, peaks in self.peaks.items()}
        twin._apps = self._apps.twin(self._apps.columns)
        twin._functions = self._functions.twin(self._functions.columns)
        return twin


class _Named(NamedTuple):
    keeper: Keeper
    columns: dict[Key, int]

    def select(self, keys: Collection[Key]) -> "_Named":
        keeper = self.keeper.select([self.columns.get(key) for key in keys])
        return _Named(keeper, {key: column for column, key in enumerate(keys)})

    def twin(self, keys: Collection[Key]) -> "_Named":
        """A selection whose made-up minutes teach the original nothing."""
        twin = self.select(keys)
        twin.keeper.stop_learning()
        return twin

    def mask(self, keys: Iterable[Key]) -> Mask:
        mask = np.zeros(self.keeper.size, np.bool_)
        mask[[self.columns[key] for key in keys]] = True
        return mask
