"""The base of the warmth policies, which decide for many apps a minute at a time."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from roost.policy.warmth.choice import Fixed

Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]

# The silence of an app that has never been called.
NEVER_MIN = 2**30


class Columns:
    """State with a column for each app.

    Every array attribute has the apps on its last axis, and no other attribute is about an app.
    """

    def blank(self, size: int) -> Self:
        """The same settings and minute, for that many apps that have never been called."""
        raise NotImplementedError

    def select(self, columns: Sequence[int | None]) -> Self:
        """A copy with these apps only. None stands for a new one."""
        chosen = self.blank(len(columns))
        places = [place for place, column in enumerate(columns) if column is not None]
        sources = [column for column in columns if column is not None]
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                getattr(chosen, name)[..., places] = value[..., sources]
            elif isinstance(value, Columns):
                setattr(chosen, name, value.select(columns))
            else:
                setattr(chosen, name, copy.copy(value))
        return chosen


class Keeper(Columns):
    """A warmth policy with its state. For each minute, call `decide` and then `observe`.

    `decide` may be left out, as when history is relearned, and may be repeated.
    """

    def __init__(self, size: int, minute: int) -> None:
        # The minute that is about to begin.
        self.minute = minute
        # 1 if the app was called in the minute before it.
        self.silence_min = np.full(size, NEVER_MIN, np.int32)

    @property
    def size(self) -> int:
        return len(self.silence_min)

    def decide(self) -> Mask:
        """Which apps are loaded in this minute."""
        raise NotImplementedError

    def observe(self, called: Mask) -> None:
        """End the minute, in which these apps had calls."""
        self.minute += 1
        self.silence_min += self.silence_min < NEVER_MIN
        np.copyto(self.silence_min, 1, where=called)

    def stop_learning(self) -> None:
        """Stop changing shared state. For a copy on which made-up minutes are tried."""

    def chance(self) -> Floats:
        """Each app's chance of a call in this minute. By default it falls with the silence."""
        return (1 / (1 + self.silence_min)).astype(np.float32)

    def why_unloaded(self, column: int) -> str:
        """Why `decide` leaves out an app that has been called before, in words for the user."""
        raise NotImplementedError


class FixedKeeper(Keeper):
    def __init__(self, choice: Fixed, size: int, minute: int) -> None:
        super().__init__(size, minute)
        self._choice = choice

    def blank(self, size: int) -> "FixedKeeper":
        return FixedKeeper(self._choice, size, self.minute)

    def decide(self) -> Mask:
        return self.silence_min <= self._choice.minutes

    def why_unloaded(self, column: int) -> str:
        return f"{self._choice.name} unloads after {self._choice.minutes:,} idle minutes"
