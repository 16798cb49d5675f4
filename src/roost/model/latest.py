"""A dictionary that cannot grow without bound."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Latest(OrderedDict[K, V]):
    """Keeps the entries that were last given to `keep` or `renew`, the latest last."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most

    def keep(self, key: K, value: V) -> V:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._most:
            self.popitem(last=False)
        return value

    def renew(self, key: K, make: Callable[[], V]) -> V:
        """Return the entry as the latest, and make it if there is none."""
        if key not in self:
            return self.keep(key, make())
        self.move_to_end(key)
        return self[key]
