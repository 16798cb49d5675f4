"""Notices when a plan has split a value that the program shares, and one of the copies changes.

Instances of an adopted class share their arguments and results, but between sites those are copied.
A mutable part that both ends of such a call keep is a *split value*. Each site watches its own,
and says with its next message which it has changed or dropped. Until then the value goes between
the two by its token, and so keeps its identity.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from roost.components.coign.remote.requests import REMEDY
from roost.components.coign.sharing import census, state_of
from roost.components.objects import copying
from roost.components.outside.parts import parts_of, parts_sent
from roost.model.errors import RoostError

# The tokens of the values that were changed, and of those that were dropped.
News = tuple[list[bytes], list[bytes]]
# The tokens of what the callee has kept: by place among the arguments' parts, and of its result.
Kept = tuple[dict[int, bytes], list[tuple[bytes, object]]]


@dataclass(slots=True)
class _SplitValue:
    part: object
    state: int | None
    what: str
    # By token: the site of the other copy.
    others: dict[bytes, str] = field(default_factory=dict)
    # Whether the next message has its token, which the other site must then still know.
    is_named: bool = False

    @property
    def is_held(self) -> bool:
        """Whether the program still has the value here, or two other sites share it by this."""
        # Its own reference, and that of the argument.
        return sys.getrefcount(self.part) > 2 or len(self.others) > 1


class SplitValues:
    def __init__(self) -> None:
        # By the id of the part, containers before their contents.
        self._values: dict[int, _SplitValue] = {}
        self._by_token: dict[bytes, _SplitValue] = {}
        self._unsent: dict[str, News] = {}
        # The tokens of results that are yet to be sent, which their callers do not know.
        self._new: set[bytes] = set()
        self._lock = threading.RLock()

    def serve(
        self, where: str, method: str, given: list[Any], sent: list[Any], run: Callable[[], Any]
    ) -> tuple[Any, Kept]:
        """Run a call from that site. `sent` are the parts of the arguments that it was `given`."""
        # A library's object has no parts that are known, and can be changed all the same.
        is_mutable = not copying.is_immutable(tuple(given))
        before, state = census(given) if sent else {}, is_mutable and state_of(given)
        try:
            # In a list, so that this function has no other reference to it.
            result = [run()]
        finally:
            if is_mutable and state_of(given) != state:
                raise RoostError(
                    f"{method} changed an argument, which the plan has made a copy; {REMEDY}"
                )
        if type(result[0]) in copying.VIEWS:
            raise RoostError(f"{method} returned a view of a dict, which cannot travel; {REMEDY}")
        returned = {id(part) for part in parts_sent(result[0])}
        counts = census([*given, *result]) if sent or returned else {}
        # The boxes count as references from outside: once for each that has the value.
        boxed = [id(each) for each in (*given, *result)]
        kept = {
            key for key, count in counts.items() if count - boxed.count(key) > before.get(key, 0)
        }
        held = {id(p): p for p in parts_sent([*given, *result]) if id(p) in kept}
        held = {id(p): p for p in parts_sent(tuple(held.values()))}
        # A variable's parts are kept equal at all sites.
        for key in copying.ledger.names_of(held.values()) | self.tokens_for(where, held.values()):
            del held[key]
        places = {n: os.urandom(8) for n, part in enumerate(sent) if id(part) in held}
        results = [(os.urandom(8), part) for key, part in held.items() if key in returned]
        self._new.update(token for token, _ in results)
        self.note(where, method, sent, (places, results))
        return result[0], (places, results)

    def note(self, where: str, method: str, sent: list[Any], kept: Kept) -> None:
        """Start watching the values that the callee has kept. Both ends of a call do this."""
        arguments = ((token, sent[place]) for place, token in kept[0].items())
        self._add(where, f"an argument of {method}", arguments)
        self._add(where, f"the result of {method}", kept[1])

    def tokens_for(self, where: str, parts: Iterable[object]) -> dict[int, bytes]:
        """By id: the tokens of those parts of a message of which that site has an equal copy."""
        found: dict[int, bytes] = {}
        with self._lock:
            for value in filter(None, map(self._values.get, map(id, parts))):
                tokens = [token for token, other in value.others.items() if other == where]
                if not self._new.isdisjoint(tokens):
                    self._new.difference_update(tokens)
                elif tokens and state_of(value.part) == value.state:
                    found[id(value.part)], value.is_named = tokens[0], True
        return found

    def value_of(self, token: bytes) -> object:
        if (value := self._by_token.get(token)) is None:
            raise RoostError(f"two threads use a value that the plan has made a copy; {REMEDY}")
        return value.part

    def news_for(self, where: str) -> News | None:
        with self._lock:
            for key in list(self._values):
                value = self._values[key]
                is_changed = state_of(value.part) != value.state
                # A site may send the token until it is told, so only that one's values are dropped.
                may_drop = not value.is_named and where in value.others.values()
                value.is_named = False
                if is_changed or (may_drop and not value.is_held):
                    self._end(key, is_changed=is_changed)
                del value
            return self._unsent.pop(where, None)

    def take(self, where: str, news: News) -> None:
        """Apply a site's news.

        Raises if the program still has a value here that was changed there.
        """
        changed, dropped = news
        stale = None
        with self._lock:
            for token in dropped:
                self._remove(token)
            # What only a dropped container held goes with it.
            for key in list(self._values) if changed else ():
                if not self._values[key].is_held:
                    self._end(key, is_changed=False)
            for token in changed:
                if token in self._by_token and self._by_token[token].is_held:
                    stale = self._by_token[token].what
                self._remove(token)
        if stale is not None:
            raise RoostError(
                f"{stale} was changed on {where}, but the plan has put a copy of it at another "
                f"site, which is still in use; {REMEDY}"
            )

    def _add(self, where: str, what: str, parts: Iterable[tuple[bytes, object]]) -> None:
        with self._lock:
            for token, part in parts:
                value = self._values.get(id(part)) or _SplitValue(part, state_of(part), what)
                self._values[id(part)] = self._by_token[token] = value
                value.others[token] = where

    def _end(self, key: int, *, is_changed: bool) -> None:
        for token, other in self._values.pop(key).others.items():
            del self._by_token[token]
            changed, dropped = self._unsent.setdefault(other, ([], []))
            (changed if is_changed else dropped).append(token)

    def _remove(self, token: bytes) -> None:
        if (value := self._by_token.pop(token, None)) is not None:
            del value.others[token]
            if not value.others:
                del self._values[id(value.part)]


def shares_state(obj: object) -> bool:
    """Whether something else also refers to a mutable part of an instance's attributes."""
    attributes = getattr(obj, "__dict__", {})
    own = {id(part) for part in parts_of(attributes)} - {id(attributes)}
    return any(count > 0 for key, count in census([attributes]).items() if key in own)
