"""Calling an app's `main`, in the process of `roost run` or as a call of its own."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from roost.model.errors import InvalidInput
from roost.sdk.context import context
from roost.sdk.run.entry import bind_arguments


class Guide(Protocol):
    """Carries out a run's orders, as the run passes these points."""

    def begin(self) -> None:
        """Called once the server is ready, before a script's first line or else before `main`."""

    def take_definitions(self) -> None:
        """Called once the program's classes and functions are defined."""

    def end(self) -> None:
        """Called however the program has ended, while its hosts are still there."""


@contextmanager
def guided(guide: Guide | None) -> Iterator[None]:
    """Call the guide, if there is one, around the `main` of an app that has been imported."""
    if guide is None:
        yield
        return
    guide.begin()
    guide.take_definitions()
    try:
        yield
    finally:
        guide.end()


def find_main(module: str) -> Callable[..., Any]:
    main: Callable[..., Any] | None = getattr(sys.modules[module], "main", None)
    if not callable(main):
        raise InvalidInput(f"{module} has no main() to run once it is imported")
    return main


def call_main(main: Callable[..., Any], arguments: inspect.BoundArguments) -> object:
    value = main(*arguments.args, **arguments.kwargs)
    if inspect.iscoroutine(value):
        import asyncio

        value = asyncio.run(value)
    return value


def run_detached(module: str, argv: list[str], guide: Guide | None = None) -> object:
    """Run an app's `main` as a call of its own."""
    sys.argv = list(argv)
    main = find_main(module)
    try:
        with exit_0_as_return(), guided(guide):
            return call_main(main, bind_arguments(main, argv[1:]))
        return None
    finally:
        run_endings()


@contextmanager
def exit_0_as_return() -> Iterator[None]:
    try:
        yield
    except SystemExit as exit:
        if exit.code not in (None, 0):
            raise


def run_endings() -> None:
    while context.endings:
        context.endings.pop()()
