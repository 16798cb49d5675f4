"""The function of a worker whose calls bring their code with them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from types import CoroutineType, FunctionType
from typing import Any

from roost.sdk.function import Function
from roost.wire.code.bundles import loaded
from roost.worker.event_loop import finished
from roost.worker.resetting.app_globals import app_globals
from roost.worker.retiring import note_loaded


class SentFunction:
    """Calls the function of the call that has just been decoded, after its setup."""

    def __init__(self, config: dict[str, Any]) -> None:
        # Within it, changes to the process outlast the call.
        self.keeping: Callable[[], AbstractContextManager[None]] = nullcontext
        self._config = config
        # The one that has been set up.
        self._function: Function[..., Any] | None = None
        # Where calls overlap, an `async def` setup runs as a task.
        self._setting_up: Awaitable[object] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function. By this name `failures` knows that an error here is not Roost's."""
        local = self.current()
        if self._setting_up is None:
            return local(*args, **kwargs)
        assert self._function is not None
        after = _items_after if self._function._settings.get("generator") else _result_after
        return after(self._setting_up, local(*args, **kwargs))

    def current(self) -> Callable[..., Any]:
        function: Function[..., Any] | None = loaded.function
        if function is None or function._local is None or loaded.bundle is None:
            raise TypeError(f"{self._config['function']} takes only calls that bring its code")
        if function is not self._function:
            self._config["retry_on"] = function._retry_on
            sent = (each for each in loaded.bundle.contents if type(each) is FunctionType)
            app_globals.watch_sent({id(f.__globals__): f.__globals__ for f in sent}.values())
            self.set_up(function)
        return function._local

    def tear_down(self) -> object:
        function, self._function, self._setting_up = self._function, None, None
        return function._teardown() if function and function._teardown else None

    def set_up(self, function: Function[..., Any]) -> None:
        if self._config["concurrency"] == 1:
            finished(self.tear_down())
        # Otherwise calls of the earlier code may still be using what its setup made.
        self._function = self._setting_up = None
        if function._setup is not None:
            with self.keeping():
                started = function._setup()
                if type(started) is CoroutineType and self._config["concurrency"] > 1:
                    self._begin(started)
                else:
                    finished(started)
            note_loaded()
        self._function = function

    def _begin(self, setup: Awaitable[object]) -> None:
        import asyncio

        def try_again_if_failed(task: asyncio.Future[object]) -> None:
            if task is self._setting_up and (task.cancelled() or task.exception()):
                self._function = None

        self._setting_up = task = asyncio.ensure_future(setup)
        task.add_done_callback(try_again_if_failed)


async def _result_after(setup: Awaitable[object], result: Awaitable[object]) -> object:
    import asyncio

    await asyncio.shield(setup)
    return await result


async def _items_after(setup: Awaitable[object], items: AsyncIterator[Any]) -> AsyncIterator[Any]:
    import asyncio

    await asyncio.shield(setup)
    async for item in items:
        yield item
