"""How a profiler, or a plan, takes part in a program's run. Every site has its own copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

from roost.components.objects.cell import Cell
from roost.model.components import Node


class Observer(Protocol):
    # Whether `call` is used. No call then takes the quick way.
    watches_calls: bool

    def welcome(self, node: str) -> None:
        """Give a host that has just started its observer. The client calls this."""

    def place(self, cell: Cell, caller: Cell | None, anchor: str | Node | None) -> str | None:
        """Choose a new component's site before `__init__`, and set its `tag` and `stuck`.

        Returns "client", a label or a node's name; or None for this site. An anchor overrules it.
        """

    def trail(self) -> object:
        """A value to send with each call to another site, where `calling.trail()` returns it."""

    def call(
        self,
        caller: Cell | None,
        cell: Cell,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        run: Callable[[], Any],
    ) -> Any:
        """Wrap each call, `__init__` and step of a stream, at the caller's site."""

    # Instances of adopted classes share values, which calls between sites copy.

    def serve(
        self,
        where: str,
        cell: Cell,
        name: str,
        given: list[Any],
        sent: list[Any],
        run: Callable[[], Any],
    ) -> tuple[Any, object]:
        """Wrap a call from that site. Returns its result, and what the callee has kept."""

    def note_kept(self, where: str, cell: Cell, name: str, sent: list[Any], kept: Any) -> None:
        """Tell the caller's site what the callee has kept.

        `sent` are the arguments' mutable parts.
        """

    def tokens_for(self, where: str, parts: Sequence[object]) -> dict[int, bytes]:
        """By id: tokens to send in place of those parts that the site has kept from a call."""

    def value_of(self, token: bytes) -> object:
        """This site's copy of the value that another site has sent as a token."""

    def changes_for(self, where: str) -> object:
        """A value to send with the next call or reply to that site."""

    def take_changes(self, where: str, changes: Any) -> None:
        """Apply what that site has sent. Raises if the program's result would now be wrong."""

    def fail(self, cause: str) -> NoReturn:
        """End the program for an error of Roost's, which it was not written to handle."""

    def shares_state(self, cell: Cell) -> bool:
        """Whether moving it would part it from a value that something else here has too."""
