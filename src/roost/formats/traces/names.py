"""Numbers and names the apps and functions of a trace."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from roost.formats.tables import Batch, check_names
from roost.formats.traces.limits import DAY_MIN, check_bitmap, check_functions
from roost.formats.traces.trace import Trace

T = TypeVar("T")

UNKNOWN_TRIGGER = "unknown"

# A function's owner, app and name. A part that the table lacks is empty.
Key = tuple[str, str, str]


def keys_of(batch: Batch, columns: dict[str, int]) -> list[Key]:
    owners, apps, names = (batch.names(columns.get(role)) for role in ("owner", "app", "function"))
    role, required = ("function", names) if "function" in columns else ("app", apps)
    if "" in required:
        raise batch.error(required.index(""), columns[role], f"is empty, but must name the {role}")
    if "pod" in columns:
        # Huawei identifies a function by its name, its user and the pool of its pods.
        parts = zip(names, batch.names(columns["user"]), batch.names(columns["pod"]), strict=True)
        names = [f"{name}---{user}---{pod.rpartition('-')[0]}" for name, user, pod in parts]
    return list(zip(owners, apps, names, strict=True))


class Index(dict[T, int]):
    """Numbers keys in the order in which they first come."""

    def __missing__(self, key: T) -> int:
        check_functions(len(self) + 1)
        self[key] = number = len(self)
        return number

    def numbers(self, keys: Iterable[T]) -> NDArray[np.int32]:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


class Functions(Index[Key]):
    """The functions of a trace, with the trigger that each was last seen with."""

    def __init__(self) -> None:
        self._triggers: dict[Key, tuple[int, str]] = {}

    def add(self, keys: Sequence[Key], triggers: Iterable[str], day: int = 0) -> NDArray[np.int32]:
        for key, trigger in zip(keys, triggers, strict=True):
            if trigger not in ("", UNKNOWN_TRIGGER) and day >= self._triggers.get(key, (0, ""))[0]:
                self._triggers[key] = day, trigger.lower()
        return self.numbers(keys)

    def empty_trace(self, kind: str, first_minute: int, minutes: int, notes: list[str]) -> Trace:
        """Make a trace of these functions in which none has been called yet."""
        check_bitmap(len(self), minutes)
        apps = Index[tuple[str, str]]()
        app_of = apps.numbers(
            (owner, app or name.partition(".")[0] or name) for owner, app, name in self
        )
        functions = _unique([".".join(filter(None, key[1:])) for key in self])
        return Trace(
            kind=kind,
            # Warm-up minutes can come before the first midnight.
            first_minute=first_minute if first_minute >= 0 else first_minute % DAY_MIN,
            minutes=minutes,
            apps=_unique([app for _, app in apps]),
            functions=functions,
            app_of=app_of,
            triggers=[self._triggers.get(key, (0, UNKNOWN_TRIGGER))[1] for key in self],
            active=np.zeros((len(self), (minutes + 7) // 8), np.uint8),
            calls=np.zeros(len(self), np.int64),
            notes=notes + check_names(functions),
        )


def _unique(names: list[str]) -> list[str]:
    """Add #2, #3 and so on to the names that repeat."""
    taken = set(names)
    copies: dict[str, int] = {}
    unique = []
    for name in names:
        free = name
        while name in copies and free in taken:
            copies[name] += 1
            free = f"{name}#{copies[name]}"
        taken.add(free)
        copies.setdefault(name, 1)
        unique.append(free)
    return unique
