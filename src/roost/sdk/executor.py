"""`roost.Executor`"""

from __future__ import annotations

import concurrent.futures
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from itertools import chain, islice, repeat
from math import ceil
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

from roost.model.errors import InvalidInput
from roost.model.settings.options import MAX_NAME_CHARS, check_option
from roost.sdk.calls import client
from roost.sdk.calls.arguments import Arguments, Encoder, Split
from roost.sdk.calls.futures import Dispatcher
from roost.sdk.calls.mapping import MAX_UNFINISHED
from roost.sdk.calls.target import Target
from roost.sdk.function import Function
from roost.sdk.inline import InlineCalls
from roost.sdk.ref import Ref, put
from roost.sdk.scripts import runs
from roost.sdk.scripts.shipping import NO_OPTIONS, note_imports
from roost.sdk.transport import get
from roost.wire.code.rules import ArgumentRules

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose calls run on Roost. It takes lambdas and closures too.

    It works with `wait`, `as_completed`, `loop.run_in_executor` and Dask's
    `compute(scheduler=pool)`. Inside a function, its calls have that function's `image`, `mounts`,
    `labels`, `env`, `secrets` and `calls`. For other options, submit a `@roost.function`. Calls are
    listed under the name of the function that you submit, and a lambda under that of its
    surroundings, such as `main_lambda`.

    max_workers: The most calls that run at once. By default Roost decides, from what they use.
    mp_context: Ignored. It is accepted so that this can stand in for a `ProcessPoolExecutor`.
    initializer, initargs: A function and its arguments, called in each worker before its first call
        for this executor. If it raises, that call raises `BrokenExecutor`.

    It differs from a `ProcessPoolExecutor` in these ways:

    - A worker that crashes fails only its own call, with an error that is both a `RemoteError` and
      a `BrokenProcessPool`.
    - `submit` pickles the arguments, so you may change them afterwards. One that cannot be pickled
      gives the future a `PicklingError`.
    - Workers outlast the executor, so a later one may find what was cached in globals.
    - A future's `running` and `cancel` ask the server. `cancel` succeeds until a worker has been
      given the call.
    - Ctrl-C in `result`, `map`, `shutdown` or the `with` block cancels running calls too.
    - The locks, queues and managers of `multiprocessing` cannot be passed. Use a named component.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
    ) -> None:
        if isinstance(max_workers, int) and max_workers <= 0:
            raise InvalidInput("max_workers must be greater than 0")
        most = None if max_workers is None else operator.index(max_workers)
        check_option("max_workers", most)
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._most = most
        self._initializer = initializer
        self._initargs = tuple(initargs)
        self._setup: Callable[[], object] | None = None
        self._dispatcher = Dispatcher(most or MAX_UNFINISHED)
        self._is_shut_down = False

    @property
    def _max_workers(self) -> int:
        """The number of workers, under the standard executors' name for it, which Dask reads."""
        return self._most or total_cores()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Start `fn(*args, **kwargs)`. A `roost.Function` runs with its own options."""
        if self._is_shut_down or runs.has_exited():
            raise RuntimeError("cannot schedule new futures after shutdown")
        target = fn.target if isinstance(fn, Series) else self._target(fn, args)
        try:
            if isinstance(fn, Series):
                arguments = fn.encoder.encode(args, kwargs)
            else:
                target, arguments = client.prepare(target, args, kwargs)
            _upload(arguments)
        except InvalidInput as error:
            from roost.sdk.calls.pool_errors import UnpicklableInput

            failed: Future[T] = Future()
            failed.set_exception(UnpicklableInput(str(error)))
            return failed
        return self._dispatcher.submit(target, arguments)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **more: Any,
    ) -> Iterator[T]:
        """Map as a process pool does. `fn` and the variables that it uses are read once."""
        if chunksize < 1:
            raise InvalidInput("chunksize must be >= 1.")
        if chunksize == 1 or isinstance(fn, Function):
            are_fixed = all(type(each) in (list, tuple, range, repeat) for each in iterables)
            series = Series(self._target(fn), inputs_are_fixed=are_fixed)
            return super().map(series, *iterables, timeout=timeout, **more)
        inputs = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(inputs, chunksize)), [])
        series = Series(self._target(fn, call=_call_each))
        return chain.from_iterable(super().map(series, chunks, timeout=timeout, **more))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls, and by default wait for those that were submitted."""
        self._is_shut_down = True
        try:
            if cancel_futures:
                self._dispatcher.cancel_waiting()
            if wait:
                self._dispatcher.is_idle.wait()
        except KeyboardInterrupt:
            self._dispatcher.cancel_all()
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self._dispatcher.cancel_all()
        self.shutdown()

    def _target(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...] = (),
        call: Callable[..., Any] = operator.call,
    ) -> Target:
        """The target whose workers run `call(function, *args, **kwargs)`."""
        if isinstance(function, Function):
            if self._initializer is not None:
                raise InvalidInput(f"{function!r} has its own workers; use setup=, not initializer")
            return function._target()
        if self._initializer is not None and self._setup is None:
            with ArgumentRules().applied():
                stored = put(self._initargs) if self._initargs else None
            self._setup = partial(_initialize, self._initializer, stored, os.urandom(8))
        # Any other callable may have state, of which each call gets a copy.
        is_code = type(function) is FunctionType
        local = partial(call, function) if is_code else call
        sample = (function, self._initializer, [*map(type, args)])
        target = sent_target(local, name_of(function), sample, self._setup)
        return target if is_code else target._replace(bound=(function,))


class Series:
    """Stands for the function of several calls, which share the reading of its code and data."""

    def __init__(self, target: Target, *, inputs_are_fixed: bool = False) -> None:
        if "key" in target.options:
            raise InvalidInput("options(key=) is for one call, so it cannot go with map")
        self.target = target
        self.encoder = Encoder(target, target.bound, inputs_are_fixed=inputs_are_fixed)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("only an executor can call this")


def sent_target(
    local: Callable[..., Any], name: str, sample: object, setup: Callable[[], object] | None = None
) -> Target:
    """The target of a callable that has no options, and is profiled under that name.

    Its nodes import ahead what the `sample` of its code and arguments needs.
    """
    note_imports(name, sample)
    return Function(local, name, NO_OPTIONS, None, setup)._target()


def name_of(function: object) -> str:
    """What its calls are listed and profiled as."""
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__qualname__", None) or type(function).__name__)
    # A nested function goes by its own name, and a lambda also by that of its surroundings.
    own = name if name.endswith("<lambda>") else name.rpartition("<locals>")[2]
    words = re.findall(r"\w+", re.sub(r"<(?!lambda)\w+>", "", own))
    name = "_".join(words)[-MAX_NAME_CHARS:]
    return name if name.isidentifier() and not name.startswith("__") else "function"


def total_cores() -> int:
    """The number of cores on the nodes that take work."""
    if InlineCalls.current is not None:
        return 1
    runs.need_server()
    return max(1, ceil(sum(node["cores"] for node in get("/v1/sdk/nodes")["nodes"])))


def _upload(arguments: Arguments) -> None:
    """Send the large arguments now, since the caller may change them once it has its future."""
    for upload in arguments.uploads if isinstance(arguments, Split) else ():
        upload.send()


def _call_each(function: Callable[..., T], chunk: list[tuple[Any, ...]]) -> list[T]:
    return [function(*args) for args in chunk]


def _initialize(
    initializer: Callable[..., object], arguments: Ref[Any] | None, executor_id: bytes
) -> None:
    """Call an executor's initializer. The id makes it new to a worker of an earlier executor."""
    given = () if arguments is None else arguments.get()
    try:
        initializer(*given)
    except Exception as error:
        raise BrokenExecutor(f"the executor's initializer has failed: {error!r}") from error
