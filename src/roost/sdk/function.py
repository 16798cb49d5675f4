"""A function that Roost can run, and the ways to call it.

The HTTP client is imported at the first remote call: most workers never make one, and it takes
longer to import than the interpreter takes to start.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import suppress
from itertools import takewhile
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from roost.model.errors import InvalidInput, RoostError
from roost.model.settings.options import check_key, checked_options, refuse_delay
from roost.sdk.call import Call
from roost.sdk.context import context
from roost.sdk.definitions import check_is_known_to_workers, check_is_outermost, is_closure
from roost.sdk.inline import InlineCalls
from roost.sdk.job import Job
from roost.wire.code.hook import hook

if TYPE_CHECKING:
    from roost.model.settings.retry_on import RetryOn
    from roost.sdk.calls.target import Target

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
# A remote call of an `async def` function gives what its coroutine would.
T = TypeVar("T")
Q = ParamSpec("Q")
Async = Coroutine[Any, Any, T]
Inputs = Iterable[Any]
AnyInputs = Iterable[Any] | AsyncIterable[Any]


class JobOptions(TypedDict, total=False):
    kwargs: Mapping[str, Any]
    max_concurrency: int | None
    key: str | None


class MapOptions(JobOptions, total=False):
    ordered: bool
    progress: bool | None


class Function(Generic[P, R]):
    """A function that Roost can run, as made by `@roost.function` or `Function.lookup`.

    Calling it directly is an ordinary local call, without its `setup`. Remote calls pickle their
    arguments and results, so trust the app whose results you load. The caller and the workers may
    run different Pythons; a value that one cannot load raises an error that names both.

    A remote call waits out a full queue, a server's drain and then a restart of up to 30 s, without
    making any call twice. The methods that end in `_async` take no thread for each call.
    """

    # Every function that has been decorated, in order. The class must have no annotations: from
    # Python 3.14 on they would hide those of the function that it wraps.
    _decorated = list["Function[..., Any]"]()  # noqa: RUF012

    def __init__(
        self,
        local: Callable[P, R] | None,
        name: str,
        settings: dict[str, Any],
        app: str | None,
        setup: Callable[[], object] | None = None,
        teardown: Callable[[], object] | None = None,
    ) -> None:
        if local is not None:
            functools.update_wrapper(self, local, updated=())
        self._local = local
        self._name = name
        self._settings = settings
        # Set for a looked-up function. A decorated one belongs to the app that is running.
        self._app = app
        self._setup = setup
        self._teardown = teardown
        self._options: dict[str, Any] = {}
        self._retry_on: RetryOn | None = None
        # The module whose import made it.
        self._home: str | None = None
        # In a class, what its first parameter is given. As with `def`, but not a builtin.
        self._binds: Literal["instance", "class"] | None = None
        self._bound: tuple[object, ...] = ()
        # What the decorator returned, of which `options` and binding make copies.
        self._original = self

    @staticmethod
    def lookup(name: str) -> Function[..., Any]:
        """Find a deployed function by `APP.FUNCTION`. Its calls run the app's current version.

        While an app is being imported this asks the server nothing, so apps can be deployed in any
        order. A wrong name then raises `NotFound` at the first call.
        """
        from urllib.parse import quote

        from roost.sdk.transport import get

        app, _, short_name = str(name).partition(".")
        if not app or not short_name:
            raise InvalidInput(f"a deployed function is named APP.FUNCTION, not {name!r:.80}")
        if context.importing:
            # Every worker imports the app, and the other need not be deployed before this one.
            return Function(None, short_name, {}, app)
        found = get(f"/v1/sdk/functions/{quote(name.replace('/', '.'), safe='')}")
        return Function(None, short_name, {"json_only": found["json_only"]}, app)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it here, as an ordinary function. Its `setup` is not called."""
        if self._local is None:
            raise TypeError(f"{self._app}.{self._name} has no code here; call it with .remote()")
        return self._local(*self._bound, *args, **kwargs)  # type: ignore[arg-type]

    # fmt: off
    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Function[..., R]: ...
    @overload
    def __get__(self: Function[Concatenate[Any, Q], T], instance: object,
                owner: type | None = None) -> Function[Q, T]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Function[P, R]: ...
    # fmt: on
    def __get__(self, instance: object, owner: type | None = None) -> Function[..., Any]:
        """Bind it as a method. A remote call takes a copy of the instance, as of any argument."""
        if self._binds == "class":
            instance = type(instance) if owner is None else owner
        return self if instance is None or self._binds is None else self._bound_to(instance)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """Get the wrapped function's attribute, such as `__code__` or a cache's method."""
            local = vars(self).get("__wrapped__")
            # Frameworks take an object with `func` or `__func__` for a wrapper, and bypass it.
            if local is None or name in ("func", "__func__") or not hasattr(local, name):
                raise AttributeError(f"a roost.Function has no attribute {name!r}", name=name)
            return getattr(local, name)

    def options(
        self,
        *,
        memory_mb: int | None = None,
        timeout_s: float | None = None,
        retries: int | None = None,
        retry_backoff_s: float | None = None,
        slo: str | None = None,
        key: str | None = None,
        delay_s: float | None = None,
    ) -> Function[P, R]:
        """Return the function with other settings for its calls: `f.options(retries=2).remote(x)`.

        memory_mb, timeout_s, retries, retry_backoff_s, slo: As for `@roost.function`.
        key: A call with this key runs once. Making it again, from any process, gives the first
            call's result or error. The same key with other arguments is refused.
        delay_s: The call is stored now, and begins after this many seconds. Only `spawn` and
            `spawn_async` take it.
        """
        given = checked_options(
            memory_mb=memory_mb,
            timeout_s=timeout_s,
            retries=retries,
            retry_backoff_s=retry_backoff_s,
            slo=slo,
            delay_s=delay_s,
        )
        if key is not None:
            given["key"] = check_key(key)
        return self._with(_options={**self._options, **given})

    @overload
    def remote(self: Function[Q, Async[T]], /, *args: Q.args, **kwargs: Q.kwargs) -> T: ...
    @overload
    def remote(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the function on Roost, wait, and return its result. Ctrl-C cancels the call.

        An exception is raised as its own type, with its attributes, notes, causes and group
        members. The remote traceback is the last of its causes. A part that cannot be pickled is
        replaced by an object that says what was left out. Other failures raise `RemoteError`.
        """
        from roost.sdk.calls import client

        refuse_delay(self._options, "remote(); to wait for it, use spawn().result()")
        target, arguments = client.prepare(self._target(), args, kwargs)
        if fusable := client.is_fusable(target, arguments):
            from roost.sdk.calls import fused

            assert isinstance(arguments, bytes)
            if (outcome := fused.call(target, arguments)) is not None:
                return outcome.result()
        return client.submit_one(target, arguments, wait=True, fusable=fusable).outcomes[0].result()

    @overload
    def spawn(self: Function[Q, Async[T]], /, *args: Q.args, **kwargs: Q.kwargs) -> Call[T]: ...
    @overload
    def spawn(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]: ...
    def spawn(self, /, *args: Any, **kwargs: Any) -> Call[Any]:
        """Start the function on Roost, and return a `Call` once the call is stored.

        It is safe from any thread and in forked processes, since each has its own connection.
        """
        from roost.sdk.calls import client

        target, arguments = client.prepare(self._target(), args, kwargs)
        return _spawned(*client.submit_one(target, arguments, wait=False).ids)

    # fmt: off
    @overload
    def map(self: Function[..., Async[T]], /, *inputs: Inputs,
            return_exceptions: Literal[False] = False, **how: Unpack[MapOptions]
            ) -> Iterator[T]: ...
    @overload
    def map(self: Function[..., Async[T]], /, *inputs: Inputs,
            return_exceptions: bool, **how: Unpack[MapOptions]) -> Iterator[T | Exception]: ...
    @overload
    def map(self, /, *inputs: Inputs,
            return_exceptions: Literal[False] = False, **how: Unpack[MapOptions]
            ) -> Iterator[R]: ...
    @overload
    def map(self, /, *inputs: Inputs,
            return_exceptions: bool, **how: Unpack[MapOptions]) -> Iterator[R | Exception]: ...
    # fmt: on
    def map(self, /, *inputs: Inputs, **how: Any) -> Iterator[Any]:
        """Run the function on each input in parallel, and yield the results.

        Like the built-in `map`, it takes one iterable for each parameter, and nothing runs until
        you iterate. Inputs are read in batches in your own thread, so an input that blocks holds up
        the results. The first error is raised and cancels the other calls, as does leaving the
        loop. An error has the attributes `roost_index`, `roost_input` and `roost_job`.

        kwargs: Keyword arguments for every call.
        return_exceptions: True yields each error in its place, and goes on.
        ordered: False yields results as they finish, and not in the order of the inputs.
        max_concurrency: The most calls of this map that run at once.
        key: A later map with the same key yields the stored results of the inputs that succeeded,
            and runs only the others.
        progress: By default a long map shows its progress on standard error. False hides that, and
            True always prints at least the last line.
        """
        from roost.sdk.calls.mapping import Mapper, MapResults

        return MapResults(Mapper(self._target(), inputs, star=False, **how))

    # fmt: off
    @overload
    def spawn_map(self: Function[..., Async[T]], /, *inputs: Inputs, **how: Unpack[JobOptions]
                  ) -> Job[T]: ...
    @overload
    def spawn_map(self, /, *inputs: Inputs, **how: Unpack[JobOptions]) -> Job[R]: ...
    # fmt: on
    def spawn_map(self, /, *inputs: Inputs, **how: Any) -> Job[Any]:
        """Start the function on each input, and return a `Job` once all inputs are stored.

        The job outlasts its caller and a restart of the server. Its inputs wait in the store, so
        their number costs no memory. If one cannot be read or pickled, this raises and cancels the
        job. `kwargs`, `max_concurrency` and `key` are as for `map`.
        """
        from roost.sdk.calls.spawning import spawn_map

        return spawn_map(self._target(), inputs, **how)

    # fmt: off
    @overload
    def starmap(self: Function[..., Async[T]], inputs: Iterable[Inputs], /, *,
                return_exceptions: Literal[False] = False, **how: Unpack[MapOptions]
                ) -> Iterator[T]: ...
    @overload
    def starmap(self, inputs: Iterable[Inputs], /, *,
                return_exceptions: Literal[False] = False, **how: Unpack[MapOptions]
                ) -> Iterator[R]: ...
    @overload
    def starmap(self, inputs: Iterable[Inputs], /, *,
                return_exceptions: bool, **how: Unpack[MapOptions]) -> Iterator[Any]: ...
    # fmt: on
    def starmap(self, inputs: Iterable[Inputs], /, **how: Any) -> Iterator[Any]:
        """Like `map`, but each input is a tuple of one call's arguments."""
        from roost.sdk.calls.mapping import Mapper, MapResults

        return MapResults(Mapper(self._target(), (inputs,), star=True, **how))

    # fmt: off
    @overload
    async def remote_async(self: Function[Q, Async[T]], /, *args: Q.args, **kwargs: Q.kwargs
                           ) -> T: ...
    @overload
    async def remote_async(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    # fmt: on
    async def remote_async(self, /, *args: Any, **kwargs: Any) -> Any:
        """Like `remote`, but awaited. Cancelling the task cancels the call."""
        from roost.sdk.calls import awaiting

        refuse_delay(self._options, "remote_async(); to wait for it, use result_async()")
        return await awaiting.remote(self._target(), args, kwargs)

    # fmt: off
    @overload
    async def spawn_async(self: Function[Q, Async[T]], /, *args: Q.args, **kwargs: Q.kwargs
                          ) -> Call[T]: ...
    @overload
    async def spawn_async(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]: ...
    # fmt: on
    async def spawn_async(self, /, *args: Any, **kwargs: Any) -> Call[Any]:
        """Like `spawn`, but awaited."""
        from roost.sdk.calls import awaiting, client

        target, arguments = client.prepare(self._target(), args, kwargs)
        return _spawned((await awaiting.submit(target, arguments)).ids[0])

    # fmt: off
    @overload
    def map_async(self: Function[..., Async[T]], /, *inputs: AnyInputs,
                  return_exceptions: Literal[False] = False, **how: Unpack[MapOptions]
                  ) -> AsyncIterator[T]: ...
    @overload
    def map_async(self, /, *inputs: AnyInputs,
                  return_exceptions: Literal[False] = False, **how: Unpack[MapOptions]
                  ) -> AsyncIterator[R]: ...
    @overload
    def map_async(self, /, *inputs: AnyInputs,
                  return_exceptions: bool, **how: Unpack[MapOptions]) -> AsyncIterator[Any]: ...
    # fmt: on
    def map_async(self, /, *inputs: AnyInputs, **how: Any) -> AsyncIterator[Any]:
        """Like `map`, but for `async for`. The inputs may be asynchronous too."""
        from roost.sdk.calls import awaiting

        return awaiting.map_results(self._target(), inputs, star=False, how=how)

    def starmap_async(
        self, inputs: AnyInputs, /, *, return_exceptions: bool = False, **how: Unpack[MapOptions]
    ) -> AsyncIterator[Any]:
        """Like `starmap`, but for `async for`."""
        from roost.sdk.calls import awaiting

        options = {"return_exceptions": return_exceptions, **how}
        return awaiting.map_results(self._target(), (inputs,), star=True, how=options)

    # fmt: off
    @overload
    def stream(self: Function[Q, AsyncIterable[T]], /, *args: Q.args, **kwargs: Q.kwargs
               ) -> Generator[T, None, None]: ...
    @overload
    def stream(self: Function[Q, Iterable[T]], /, *args: Q.args, **kwargs: Q.kwargs
               ) -> Generator[T, None, None]: ...
    # fmt: on
    def stream(self, /, *args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        """Run a generator function on Roost, and yield its items as they come.

        The call begins when the first item is asked for. The generator runs at most 64 items or 256
        KB ahead of its reader, and that wait counts towards `timeout_s`. An error is raised after
        the items before it. `retries` apply only until the first item, and an `slo` concerns the
        time until then.

        A reader that leaves its loop, or dies, cancels the call. The generator is closed at its
        next `yield` or `await`, and its worker is killed if it has not ended after 2 s.

        Items are not stored, and the record's result is their number. So a generator cannot be
        spawned, mapped, scheduled or given a key. If the server stops, the reader gets
        `Unavailable`, and the call is not run again.
        """
        from roost.sdk.calls.streaming import StreamReader

        return StreamReader(self._target(), args, kwargs).items()

    # fmt: off
    @overload
    def stream_async(self: Function[Q, AsyncIterable[T]], /, *args: Q.args, **kwargs: Q.kwargs
                     ) -> AsyncGenerator[T, None]: ...
    @overload
    def stream_async(self: Function[Q, Iterable[T]], /, *args: Q.args, **kwargs: Q.kwargs
                     ) -> AsyncGenerator[T, None]: ...
    # fmt: on
    def stream_async(self, /, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        """Like `stream`, but for `async for`."""
        from roost.sdk.calls.awaiting import in_thread
        from roost.sdk.calls.streaming import StreamReader

        reading = StreamReader(self._target(), args, kwargs)
        return in_thread(reading.items(), reading.interrupt)

    def _with(self, **changes: object) -> Function[P, R]:
        changed: Function[P, R] = object.__new__(Function)
        vars(changed).update(vars(self), **changes)
        return changed

    def _bound_to(self, instance: object) -> Function[..., R]:
        assert self._local is not None
        method = MethodType(self._local, instance)
        return self._with(_binds=None, _bound=(instance,), __wrapped__=method)

    def _target(self) -> Target:
        from roost.sdk.calls.target import Target

        if self._app is not None:
            json_only = bool(self._settings.get("json_only"))
            return Target(f"{self._app}.{self._name}", None, self._options, json_only)
        if context.importing:
            raise RoostError(
                f"{self._name} was called remotely while its app was being imported or set up; "
                "every worker does that, so move the call into main() or into a function"
            )
        if context.is_exiting:
            raise RoostError(
                f"{self._name} was called remotely from a worker's exit handler, and would start "
                "a worker that does the same; register the handler in main(), or use teardown="
            )
        if InlineCalls.current is not None:
            check_is_outermost(self)
            return Target(self._name, None, self._options, inline=self._original, bound=self._bound)
        if context.version is None or context.is_script or "by_value" in self._settings:
            from roost.sdk.scripts.targets import target_of

            return target_of(self._original)._replace(options=self._options, bound=self._bound)
        check_is_known_to_workers(self, self._decorated)
        name = f"{context.app}.{self._name}"
        target = Target(name, context.version, self._options, bound=self._bound)
        if hook.default is not None:
            # This worker was sent code, which its arguments may hold.
            from roost.sdk.scripts.shipping import Shipper

            return target._replace(ship=Shipper(context.version, name, None))
        return target

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        named = (self._app, self._name, self._options)
        if self._app is not None:
            return _unpickle, (*named, True) if self._settings.get("json_only") else named
        number = None
        if is_closure(self):
            earlier = takewhile(lambda each: each is not self._original, self._decorated)
            number = sum((each._name, each._home) == (self._name, self._home) for each in earlier)
        return _unpickle, (*named, False, self._home, number, self._bound)

    def _roost_state(self) -> dict[str, Any]:
        """The attributes with which the function travels by value."""
        state = {**vars(self), "_settings": {**self._settings, "by_value": True}}
        # From Python 3.14. A method's refers to its class's body, which cannot be pickled.
        state.pop("__annotate__", None)
        return state

    def _roost_identity(self) -> tuple[object, ...]:
        """What its digest is of. That leaves out where it was imported, which may differ."""
        return (self._app, self._name, self._options, *self._bound)

    def __copy__(self) -> Function[P, R]:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Function[..., R]:
        """As for a function or a method, only the instance is copied."""
        from copy import deepcopy

        return self._bound_to(*deepcopy(self._bound, memo)) if self._bound else self

    def __eq__(self, other: object) -> bool:
        """As with methods, each binding to one instance is equal to the others."""
        if not isinstance(other, Function):
            return NotImplemented
        return (
            self._original is other._original
            and self._options == other._options
            and [*map(id, self._bound)] == [*map(id, other._bound)]
        )

    def __hash__(self) -> int:
        return id(self._original)

    def __repr__(self) -> str:
        return f"<roost.Function {'.'.join(filter(None, (self._app, self._name)))}>"


context.decorated = lambda: Function._decorated


def _spawned(call_id: str) -> Call[Any]:
    call: Call[Any] = Call(call_id)
    call._is_sole = True
    if call._outcome is None and context.unseen is not None:
        context.unseen.add(call_id)
    return call


def _unpickle(
    app: str | None,
    name: str,
    options: dict[str, Any],
    json_only: bool = False,
    home: str | None = None,
    number: int | None = None,
    bound: tuple[object, ...] = (),
) -> Function[..., Any]:
    """Stored pickles refer to this function by name, so it must stay here.

    `number` tells apart the closures of one name and home.
    """
    found: Function[..., Any]
    if app is not None:
        found = Function(None, name, {"json_only": json_only}, app)
    else:
        found = _find(name, home, number)
    found = found._bound_to(*bound) if bound else found
    return found._with(_options=options) if options else found


def _find(name: str, home: str | None, number: int | None) -> Function[..., Any]:
    if home is not None and all(each._name != name for each in Function._decorated):
        # A process that `multiprocessing` or joblib has started has yet to import the app.
        with suppress(ModuleNotFoundError):
            importlib.import_module(home)
    named = [each for each in Function._decorated if each._name == name]
    same_home = [each for each in named if each._home == home]
    if number is None and named:
        # A script's functions are in `__main__` there, and in a module of its name in a worker.
        return (same_home or named)[-1]
    if number is not None and number < len(same_home):
        return same_home[number]
    raise RoostError(
        f"the function {name} is not defined in this process; to pass it to another, define it at "
        "the top of a module that both can import"
    )
