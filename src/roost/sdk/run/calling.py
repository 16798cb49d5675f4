"""Calling an app's `main`, in the process of `roost run` or as a call of its own."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from roost.model.errors import InvalidInput
from roost.sdk.context import context
from roost.sdk.run.entry import bind_arguments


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


def run_detached(
    module: str, argv: list[str], around: AbstractContextManager[None] | None = None
) -> object:
    """`main` as a call of its own."""
    sys.argv = list(argv)
    main = find_main(module)
    try:
        with exit_0_as_return(), around or nullcontext():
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
