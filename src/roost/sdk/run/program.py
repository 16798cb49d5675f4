"""An app's `main`, from its import to the end of the calls that it made."""

import inspect
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stdout,
    suppress,
)
from itertools import islice
from typing import Any, NamedTuple

from roost.model.errors import InvalidInput, RoostError
from roost.model.limits import MAX_CALLS_PER_REQUEST
from roost.model.text import one_line
from roost.sdk.context import context
from roost.sdk.inline import inline
from roost.sdk.loading import import_app
from roost.sdk.run.entry import bind_arguments
from roost.sdk.run.relay import Relay

MAX_REPORTED_FAILURES = 5

# Is given a run's orders once the app is imported, and returns what `main` is to run within.
Prepare = Callable[[Sequence[Any]], AbstractContextManager[None]]


class AppFailed(Exception):
    """The app's own code raised, and its traceback has been printed."""


class Launch(NamedTuple):
    import_paths: list[str]
    modules: list[str]
    main_module: str
    argv: list[str]
    # Whether main's value is wanted as JSON, and so all output on standard error.
    as_json: bool
    # The fields of `Orders`.
    orders: Sequence[Any] | None = None
    # If not, a value that has no JSON view is no failure.
    wants_value: bool = True
    # Those of `--env` and `--env-file`.
    variables: dict[str, str] | None = None


class Program:
    def __init__(self, launch: Launch, prepare: Prepare | None = None) -> None:
        """Imports the app and checks the arguments."""
        self._launch = launch
        sys.argv = list(launch.argv)
        os.environ.update(launch.variables or {})
        with self._output(), _users_code():
            import_app(launch.import_paths, [*launch.modules, launch.main_module])
        self._main = find_main(launch.main_module)
        self._arguments = bind_arguments(self._main, launch.argv[1:])
        with self._output():
            self._around = prepare(launch.orders) if prepare and launch.orders else nullcontext()

    def run(self, version: dict[str, Any] | None) -> object:
        """Prints main's value, or else returns its JSON view. No version means no server."""
        setting = _inline() if version is None else _relayed(version)
        with self._output(), setting, self._around, _users_code():
            value = call_main(self._main, self._arguments)
        if not (self._launch.as_json and self._launch.wants_value):
            if value is not None:
                with self._output():
                    print(value)
            return None
        from roost.wire import jsonview

        try:
            return json.loads(jsonview.encode(value))
        except jsonview.Unencodable as error:
            raise RoostError(f"main's {error}") from None

    def _output(self) -> Any:
        return redirect_stdout(sys.stderr) if self._launch.as_json else nullcontext()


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
        with _endings(), around or nullcontext():
            return call_main(main, bind_arguments(main, argv[1:]))
    except SystemExit as exit:
        if exit.code:
            raise
        return None


@contextmanager
def _users_code() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        from roost.sdk.tracebacks import format_traceback

        with suppress(OSError):
            sys.stdout.flush()
        print(format_traceback(error), end="", file=sys.stderr)
        raise AppFailed from None


@contextmanager
def _relayed(version: dict[str, Any]) -> Iterator[None]:
    """Shows the functions' prints. Leaving normally waits for the run's calls."""
    from roost.sdk.transport import get

    path = f"/v1/sdk/runs/{version['version']}"
    relay = Relay(version["version"], version["log_cursor"])
    context.app, context.version = version["app"], version["version"]
    context.await_output, context.unseen = relay.catch_up, set()
    try:
        try:
            with _endings():
                yield
        except SystemExit as exit:
            if not exit.code:
                _await_calls(path)
            raise
        _await_calls(path)
    finally:
        with suppress(RoostError):
            relay.catch_up(get(path)["log_cursor"], None)
        relay.stop()


@contextmanager
def _inline() -> Iterator[None]:
    with inline(), _endings():
        yield


@contextmanager
def _endings() -> Iterator[None]:
    try:
        yield
    finally:
        while context.endings:
            context.endings.pop()()


def _await_calls(path: str) -> None:
    """Let calls that were spawned and never awaited finish, and mention those that fail."""
    from roost.sdk.client import POLL_WAIT_S, poll
    from roost.sdk.transport import get

    if unfinished := get(path, patient=True, wait=1)["unfinished"]:
        said = f"waiting for {unfinished:,} calls; Ctrl-C cancels them, unless spawn_map made them"
        print(f"roost: {said}", file=sys.stderr)
    while unfinished:
        unfinished = get(path, patient=True, wait=POLL_WAIT_S)["unfinished"]
    unseen, failed = context.unseen or set(), []
    with suppress(RoostError):
        while outcomes := unseen and poll(list(islice(unseen, MAX_CALLS_PER_REQUEST)), 0):
            unseen -= {outcome.id for outcome in outcomes}
            failed += [(outcome.id, outcome.error) for outcome in outcomes if outcome.error]
    for call_id, error in failed[:MAX_REPORTED_FAILURES]:
        cause = one_line(f"{error['type'] or error['kind']}: {error['message']}", 200)
        print(f"roost: the spawned call {call_id} failed: {cause}", file=sys.stderr)
    if len(failed) > MAX_REPORTED_FAILURES:
        print(f"roost: {len(failed):,} spawned calls failed in all", file=sys.stderr)


def run_in_environment(exchange: str, prepare: Prepare | None = None) -> None:
    """What `roost run` starts in an app's environment. The file holds the job, then the value."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open(exchange) as file:
        launch, version = json.load(file)
    try:
        value = Program(Launch(*launch), prepare).run(version)
        sys.stdout.flush()
    except AppFailed:
        sys.exit(1)
    except RoostError as error:
        print(f"roost: {one_line(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    with open(exchange, "w") as file:
        json.dump({"value": value}, file)
