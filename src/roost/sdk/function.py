"""`@roost.function`, and the ways to call what it decorates.

The HTTP client is imported at the first remote call: most workers never make one, and it takes
longer to import than the interpreter takes to start.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    ParamSpec,
    TypeVar,
    overload,
)

from roost.model.errors import InvalidInput, RoostError
from roost.model.options import check_function_name, check_option
from roost.sdk.call import Call
from roost.sdk.context import context

if TYPE_CHECKING:
    from roost.sdk.client import Target

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
# A remote call of an `async def` function gives what its coroutine would.
T = TypeVar("T")
Q = ParamSpec("Q")

_GENERATOR_FLAGS = 0x20 | 0x200


class Function(Generic[P, R]):
    """A function that Roost can run. Make one with `@roost.function` or `Function.lookup`."""

    def __init__(
        self, local: Callable[P, R] | None, name: str, settings: dict[str, Any], app: str | None
    ) -> None:
        if local is not None:
            functools.update_wrapper(self, local, updated=())
        self._local = local
        self._name = name
        self._settings = settings
        # Set for a looked-up function. A decorated one belongs to the app that is running.
        self._app = app
        self._options: dict[str, float] = {}

    @staticmethod
    def lookup(name: str) -> Function[..., Any]:
        """Find a deployed function by `APP.FUNCTION`. Its calls run the app's current version."""
        from urllib.parse import quote

        from roost.sdk.transport import request_json

        app, _, short_name = str(name).partition(".")
        if not app or not short_name:
            raise InvalidInput(f"a deployed function is named APP.FUNCTION, not {name!r:.80}")
        request_json("GET", f"/v1/functions/{quote(name, safe='')}")
        return Function(None, short_name, {}, app)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it here, as an ordinary function."""
        if self._local is None:
            raise TypeError(f"{self._app}.{self._name} has no code here; call it with .remote()")
        return self._local(*args, **kwargs)

    @overload
    def remote(
        self: Function[Q, Coroutine[Any, Any, T]], /, *args: Q.args, **kwargs: Q.kwargs
    ) -> T: ...

    @overload
    def remote(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run it on Roost and wait. Raises the function's own exception where it can."""
        from roost.sdk import client

        target = self._target()
        arguments = client.encode_arguments(target.function, args, kwargs)
        return client.submit_one(target, arguments, wait=True).outcomes[0].result()

    @overload
    def spawn(
        self: Function[Q, Coroutine[Any, Any, T]], /, *args: Q.args, **kwargs: Q.kwargs
    ) -> Call[T]: ...

    @overload
    def spawn(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]: ...

    def spawn(self, /, *args: Any, **kwargs: Any) -> Call[Any]:
        """Start it on Roost. The call is stored by the time this returns."""
        from roost.sdk import client

        target = self._target()
        arguments = client.encode_arguments(target.function, args, kwargs)
        (call_id,) = client.submit_one(target, arguments, wait=False).ids
        if context.unseen is not None:
            context.unseen.add(call_id)
        return Call(call_id)

    @overload
    def map(
        self: Function[..., Coroutine[Any, Any, T]],
        /,
        *inputs: Iterable[Any],
        return_exceptions: Literal[False] = False,
        progress: bool | None = None,
    ) -> Iterator[T]: ...

    @overload
    def map(
        self: Function[..., Coroutine[Any, Any, T]],
        /,
        *inputs: Iterable[Any],
        return_exceptions: bool,
        progress: bool | None = None,
    ) -> Iterator[T | Exception]: ...

    @overload
    def map(
        self,
        /,
        *inputs: Iterable[Any],
        return_exceptions: Literal[False] = False,
        progress: bool | None = None,
    ) -> Iterator[R]: ...

    @overload
    def map(
        self, /, *inputs: Iterable[Any], return_exceptions: bool, progress: bool | None = None
    ) -> Iterator[R | Exception]: ...

    def map(
        self,
        /,
        *inputs: Iterable[Any],
        return_exceptions: bool = False,
        progress: bool | None = None,
    ) -> Iterator[Any]:
        """Run it on each input in parallel, and yield the results in order.

        Like the built-in `map`, it takes one iterable for each parameter and reads them as you
        iterate. The first error is raised and cancels the rest, as does leaving the loop; with
        `return_exceptions=True` errors are yielded instead. An error has `roost_index` and
        `roost_input`. A map that takes a while shows its progress on standard error, unless
        `progress` is False.
        """
        from roost.sdk.mapping import MapResults

        if not inputs:
            raise TypeError(f"{self._name}.map() needs an iterable of inputs")
        return MapResults(self._target(), inputs, return_exceptions, progress)

    def options(
        self,
        *,
        memory_mb: int | None = None,
        timeout_s: float | None = None,
        retries: int | None = None,
    ) -> Function[P, R]:
        """The same function with other settings for its calls: `f.options(retries=2).remote(x)`."""
        given = _checked(memory_mb=memory_mb, timeout_s=timeout_s, retries=retries)
        changed: Function[P, R] = Function(self._local, self._name, self._settings, self._app)
        changed._options = {**self._options, **given}
        return changed

    def _target(self) -> Target:
        from roost.sdk.client import Target

        if self._app is not None:
            return Target(f"{self._app}.{self._name}", None, self._options)
        if context.importing:
            raise RoostError(
                f"{self._name} was called remotely while its app was being imported; every worker "
                "imports the app, so move the call into main()"
            )
        if context.version is None:
            raise RoostError(
                f"{self._name} can be called remotely only in a running app: put the call in "
                "main() and use `roost run FILE`, or `roost deploy FILE` and use "
                f'roost.Function.lookup("APP.{self._name}")'
            )
        return Target(f"{context.app}.{self._name}", context.version, self._options)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return _unpickle, (self._app, self._name, self._options)

    def __repr__(self) -> str:
        return f"<roost.Function {'.'.join(filter(None, (self._app, self._name)))}>"


def _unpickle(app: str | None, name: str, options: dict[str, Any]) -> Function[..., Any]:
    if app is not None:
        found: Function[..., Any] = Function(None, name, {}, app)
        found._options = options
        return found
    for each in context.functions[::-1]:
        if each._name == name:
            return each.options(**options) if options else each
    raise RoostError(f"the function {name} is not defined in this process")


def _checked(**options: Any) -> dict[str, Any]:
    for name, value in options.items():
        check_option(name, value)
    return {name: value for name, value in options.items() if value is not None}


@overload
def function(local: Callable[P, T], /) -> Function[P, T]: ...


@overload
def function(
    *,
    name: str | None = None,
    memory_mb: int | None = None,
    timeout_s: float | None = None,
    retries: int = 0,
    cpu_cores: int = 1,
    fork: bool = True,
) -> Callable[[Callable[P, T]], Function[P, T]]: ...


def function(
    local: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    memory_mb: int | None = None,
    timeout_s: float | None = None,
    retries: int = 0,
    cpu_cores: int = 1,
    fork: bool = True,
) -> Any:
    """Make a function one that Roost can run, as `@roost.function` or `@roost.function(...)`.

    name: its name within the app, if not its own.
    memory_mb: the limit on a worker's private memory. None for no limit.
    timeout_s: how long one attempt may run. None for no limit.
    retries: how often a failed call is tried again.
    cpu_cores: how many threads BLAS and OpenMP get.
    fork: False makes each worker import the app for itself.
    """
    settings = _checked(
        memory_mb=memory_mb, timeout_s=timeout_s, retries=retries, cpu_cores=cpu_cores
    )
    if not isinstance(fork, bool):
        raise InvalidInput(f"fork must be True or False, not {fork!r:.60}")
    settings["fork"] = fork

    def decorate(local: Callable[..., Any]) -> Function[..., Any]:
        if not callable(local) or isinstance(local, type):
            raise InvalidInput(f"@roost.function goes on a function, not on {local!r:.60}")
        chosen = check_function_name(getattr(local, "__name__", None) if name is None else name)
        if getattr(getattr(local, "__code__", None), "co_flags", 0) & _GENERATOR_FLAGS:
            raise InvalidInput(f"{chosen} is a generator, but a call has one result; return a list")
        made: Function[..., Any] = Function(local, chosen, settings, None)
        context.functions.append(made)
        return made

    return decorate if local is None else decorate(local)
