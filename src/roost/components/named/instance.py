"""A named component's object, and the one thread that runs all of its code."""

from __future__ import annotations

import asyncio
import copyreg
import threading
from collections.abc import Callable, Coroutine, MappingView
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar

from roost.components.errors import capture
from roost.components.named import messages
from roost.components.objects import copying
from roost.components.objects.site import site
from roost.components.sites.exchange import current_chain, start_future, within_chain
from roost.model.components import Named
from roost.model.errors import InvalidInput, RoostError
from roost.wire import values

T = TypeVar("T")

# Each has a thread that waits for it. Further ones are sent again.
MAX_CALLS_AT_ONCE = 2048
# How long a host that must stop waits for its running calls.
DRAIN_S = 3.0


class Instance:
    def __init__(self, cls: type, named: Named, handle: object) -> None:
        """Prepare to hold the object. `handle` is what others get in place of `self`."""
        # Set after each call.
        self.called = threading.Event()
        self._cls = cls
        self._obj: Any = None
        self._handle = handle
        self._running = 0
        self._is_open, self._is_frozen = True, False
        self._changed = threading.Condition()
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        # Without async methods it has no running loop, and so may call `asyncio.run`.
        self._loop = asyncio.new_event_loop() if any(named.methods.values()) else None
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._work, name="roost-component", daemon=True)
        self._thread.start()

    def make(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._run(lambda: self._blank().__init__(*args, **kwargs))

    def restore(self, checkpoint: bytes) -> None:
        self._run(lambda: copying.restore(self._blank(), checkpoint, has_aliases=False))

    def stand_in_for_self(self) -> None:
        """Make this process pickle the object as its handle, as when a method returns `self`."""

        def reduce(obj: object) -> Any:
            if obj is not self._obj:
                raise TypeError("a component without a name cannot leave a named one")
            return self._handle.__reduce__()

        copyreg.pickle(self._cls, reduce)

    def checkpoint(self) -> bytes:
        return self._run(lambda: copying.lasting_state(self._obj))

    def close(self) -> None:
        """Take no further call, and wait a little for those that are running."""
        with self._changed:
            self._is_open = False
            self._changed.wait_for(lambda: not self._running, DRAIN_S)
        # A reply after the last checkpoint would tell of a change that is not kept.
        self._is_frozen = True

    def end(self) -> None:
        self._jobs.put(None)
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def serve(self, request: bytes) -> bytes:
        """Answer one call. Any thread may ask, and waits."""
        # A call that comes back within one of its own arrives on the thread that waits for that.
        is_nested = threading.current_thread() is self._thread
        with self._changed:
            if not is_nested and (not self._is_open or self._running >= MAX_CALLS_AT_ONCE):
                return messages.NOT_RUN
            self._running += 1
        try:
            reply: Future[bytes] = Future()
            begin = partial(self._begin, request, current_chain(), reply, is_nested=is_nested)
            begin() if is_nested else self._post(begin)
            return reply.result()
        finally:
            self.called.set()
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _begin(
        self, request: bytes, chain: bytes | None, reply: Future[bytes], *, is_nested: bool
    ) -> None:
        if self._is_frozen and not is_nested:
            reply.set_result(messages.NOT_RUN)
            return
        name = "the call"
        try:
            name, args, kwargs = values.loads(request)
            with within_chain(chain):
                own = messages.ATTRIBUTE_CALLS.get(name)
                result = own(self._obj, *args) if own else getattr(self._obj, name)(*args, **kwargs)
            if type(result) is not CoroutineType:
                reply.set_result(_returned(name, result))
            elif is_nested or self._loop is None:
                result.close()
                raise RoostError(
                    f"{name} is async, and can run only if it is `async def` and awaited"
                )
            else:
                self._tasks.add(task := self._loop.create_task(self._finish(name, result, reply)))
                task.add_done_callback(self._tasks.discard)
        except BaseException as error:
            reply.set_result(_raised(error))

    async def _finish(
        self, name: str, work: Coroutine[Any, Any, Any], reply: Future[bytes]
    ) -> None:
        try:
            answer = _returned(name, await work)
        except BaseException as error:
            answer = _raised(error)
        if not self._is_frozen:
            reply.set_result(answer)

    def _blank(self) -> Any:
        self._obj = site.blank(self._cls)
        return self._obj

    def _run(self, work: Callable[[], T]) -> T:
        return start_future(work, self._post).result()

    def _post(self, job: Callable[[], None]) -> None:
        if self._loop is None:
            self._jobs.put(job)
        else:
            self._loop.call_soon_threadsafe(job)

    def _work(self) -> None:
        if self._loop is not None:
            self._loop.run_forever()
            self._loop.close()
            return
        while (job := self._jobs.get()) is not None:
            job()


def _returned(name: str, result: object) -> bytes:
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise InvalidInput(f"{name} is a generator, which a named component cannot hand out")
    value = list(result) if isinstance(result, MappingView) else result  # type: ignore[call-overload]
    return messages.RETURNED + messages.dumps(value, f"the result of {name}")


def _raised(error: BaseException) -> bytes:
    return messages.RAISED + messages.dumps(capture(error), "the error")
