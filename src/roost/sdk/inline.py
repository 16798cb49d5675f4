"""`roost.inline()`: remote calls that run in this process, for tests."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Coroutine, Generator, Iterator
from contextlib import ContextDecorator, ExitStack, closing
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, ClassVar

from roost.model.errors import InvalidInput, RemoteError, not_callable
from roost.sdk.context import context

if TYPE_CHECKING:
    from roost.sdk.calls.target import Target
    from roost.sdk.definitions import Defined
    from roost.sdk.outcome import Outcome


def inline() -> _Block:
    """Run remote calls in this process, with no server, inside `with roost.inline():`. For tests.

    Values are still pickled, and `retries` and `retry_on` apply. Nothing waits for a backoff, a
    delay or a rate limit. Limits, schedules, secrets and `env` do not apply, so set environment
    variables yourself. Each `setup` is called once, and at the end of the block so is the
    `teardown` of each function that ran.
    """
    return _Block()


class _Block(ContextDecorator):
    """The context manager of `roost.inline()`.

    `contextmanager` would assign to an exception that passes, and fail if that is frozen.
    """

    def __init__(self) -> None:
        self._outer: list[InlineCalls | None] = []

    def __enter__(self) -> None:
        self._outer.append(InlineCalls.current)
        InlineCalls.current = InlineCalls()

    def __exit__(self, *_: object) -> None:
        try:
            if InlineCalls.current is not None:
                InlineCalls.current.teardowns.close()
        finally:
            InlineCalls.current = self._outer.pop()


class InlineCalls:
    # Those of the innermost `with roost.inline()`, if any.
    current: ClassVar[InlineCalls | None] = None

    def __init__(self) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.jobs: dict[str, list[Outcome]] = {}
        # By name: how each named component is reached.
        self.components: dict[str, Any] = {}
        self._by_key: dict[tuple[str, object], Outcome] = {}
        self._set_up: set[object] = set()
        self._to_tear_down: set[object] = set()
        self.teardowns = ExitStack()

    def run_once(self, target: Target, arguments: bytes, key: object, *place: Any) -> Outcome:
        """Like `run`, unless a call under this key has run. None is no key."""
        if key is None or (target.function, key) not in self._by_key:
            self._by_key[target.function, key] = self.run(target, arguments, *place)
        outcome = self._by_key[target.function, key]
        if place and outcome.status != "succeeded":
            # A map tries again what has failed.
            del self._by_key[target.function, key]
        return outcome

    def run(self, target: Target, arguments: bytes, job: str = "", index: int = -1) -> Outcome:
        from roost.model.calls import format_id
        from roost.model.settings.retry_on import is_retried
        from roost.sdk.calls.target import new_key
        from roost.sdk.outcome import Outcome
        from roost.wire import inputs, values

        function = target.inline
        assert function is not None
        if function._settings.get("generator") or function._settings.get("web"):
            raise not_callable(function._name, is_web=bool(function._settings.get("web")))
        self.set_up(function)
        call_id = format_id(number := int(new_key(), 16) >> 1)
        for retry in range(1 + int(target.options.get("retries", function._settings["retries"]))):
            decoded = values.loads(arguments)
            own = copy_context()
            own.run(context.task_call_id.set, number)
            own.run(context.task_attempt.set, (retry + 1, index, job.encode()))
            try:
                args, kwargs = inputs.with_values(decoded[0], decoded[1], self._result_of)
                value = own.run(_call, function, args, kwargs)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                outcome = Outcome(call_id, "failed", None, None, b"", error)
                if is_retried(error, function._retry_on):
                    continue
                break
            try:
                outcome = Outcome(call_id, "succeeded", None, "pickle", values.dumps(value))
            except Exception as error:
                bad = RemoteError(f"its result cannot be pickled: {error}", "bad_result")
                outcome = Outcome(call_id, "failed", None, None, b"", bad)
            break
        self.outcomes[call_id] = outcome
        return outcome

    def stream(self, target: Target, arguments: bytes) -> Iterator[Any]:
        """A generator's items, each pickled as a worker would."""
        from roost.wire import inputs, values

        function = target.inline
        assert function is not None
        if not function._settings.get("streams"):
            raise InvalidInput(f"{function._name} is no generator, so it has no stream")
        self.set_up(function)
        decoded = values.loads(arguments)
        args, kwargs = inputs.with_values(decoded[0], decoded[1], self._result_of)
        with closing(_items(_finished(function(*args, **kwargs)))) as items:
            for item in items:
                yield values.loads(values.dumps(item))

    def set_up(self, function: Defined) -> None:
        if function._setup is not None and function._setup not in self._set_up:
            _finished(function._setup())
            self._set_up.add(function._setup)
        if (teardown := function._teardown) is not None and teardown not in self._to_tear_down:
            self._to_tear_down.add(teardown)
            self.teardowns.callback(lambda: _finished(teardown()))

    def _result_of(self, call: int) -> object:
        from roost.model.calls import format_id

        if (outcome := self.outcomes.get(format_id(call))) is None:
            raise RemoteError(f"the reference {format_id(call)} is not of this block", "input")
        return outcome.result()


def _call(function: Defined, args: Any, kwargs: dict[str, Any]) -> object:
    if not function._settings.get("batch"):
        return _finished(function(*args, **kwargs))
    from roost.sdk.batches import Batcher, results_of

    batcher = Batcher(function)
    (result,) = results_of(_finished(batcher.call([batcher.row(args, kwargs)])), 1)
    if isinstance(result, BaseException):
        raise result
    return result


def _items(returned: Any) -> Generator[Any, None, None]:
    if not isinstance(returned, AsyncGenerator):
        yield from returned if isinstance(returned, Iterator) else [returned]
        return
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def step() -> list[Any]:
        async for item in returned:
            return [item]
        return []

    runner = asyncio.Runner()
    with ThreadPoolExecutor(1) as thread:
        try:
            while items := thread.submit(runner.run, step()).result():
                yield from items
        finally:
            thread.submit(runner.close).result()


def _finished(value: Any) -> Any:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    if not isinstance(value, Coroutine):
        return value
    # In a thread, since a notebook's own event loop is already running.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, asyncio.run, value).result()
