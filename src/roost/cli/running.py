"""One `roost run`: an ephemeral version on a server, and the app's `main` in this process."""

import inspect
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from roost.cli.connection import AnyServer, get
from roost.cli.entry import bind_arguments
from roost.cli.functions import print_functions
from roost.cli.printing import one_line, print_json
from roost.cli.relay import Relay
from roost.formats.apps import AppSource, read_app
from roost.formats.archive import pack, unpack
from roost.model.errors import InvalidInput, RoostError
from roost.model.limits import MAX_CALLS_PER_REQUEST
from roost.sdk.context import context
from roost.sdk.home import home_path
from roost.sdk.loading import import_app
from roost.server.settings import Settings

MAX_REPORTED_FAILURES = 5


class _AppFailed(Exception):
    """The app's own code raised, and its traceback has been printed."""


def run_app(
    path: Path, words: list[str], *, nodes: int | None, profiles: bool, as_json: bool
) -> int:
    if nodes is not None and Settings(home_path(), nodes=nodes).nodes == 0:
        raise InvalidInput("a run needs at least one node")
    source = read_app(path)
    if source.main_module is None:
        raise InvalidInput(
            f"{path} has no main() to run; define exactly one, or use `roost deploy`"
        )
    archive = pack(source)
    sys.argv = [str(path), *words]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            server = stack.enter_context(AnyServer(nodes or 1))
            if as_json:
                # Standard output is for the one JSON document.
                stack.enter_context(redirect_stdout(sys.stderr))
            main = _import_main(source, archive, stack)
            arguments = bind_arguments(main, words)
            server.wait_until_ready()
            if nodes is not None and not server.is_own:
                print("roost: a server is running, so --nodes has no effect", file=sys.stderr)
            with _ephemeral_version(source, archive) as version:
                value = _call(main, arguments)
            learned = get("/v1/functions")["functions"] if profiles else []
    except _AppFailed:
        return 1
    learned = [each for each in learned if each["name"] in version["functions"]]
    _print_outcome(value, version, learned if profiles else None, as_json=as_json)
    return 0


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
        raise _AppFailed from None


def _import_main(source: AppSource, archive: bytes, stack: ExitStack) -> Callable[..., Any]:
    assert source.main_module is not None
    root = source.root
    if "__main__.py" in source.files:
        # Only the archive has that file under a name by which workers can import it too.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roost-")))
        (folder / "app.zip").write_bytes(archive)
        unpack(folder / "app.zip", root := folder / source.name)
    with _users_code():
        import_app(str(root), [*source.modules, source.main_module])
    main: Callable[..., Any] | None = getattr(sys.modules[source.main_module], "main", None)
    if not callable(main):
        raise InvalidInput(f"{source.main_module} has no main() to run once it is imported")
    return main


@contextmanager
def _ephemeral_version(source: AppSource, archive: bytes) -> Iterator[dict[str, Any]]:
    """Leaving normally waits for the run's calls. Leaving by an exception cancels them."""
    from roost.sdk.client import upload
    from roost.sdk.transport import request_json

    body = {
        "app": source.name,
        "archive": upload(archive),
        # Values of classes that main's module defines must unpickle, which imports it by itself.
        "modules": source.modules,
        "cwd": _as_text(os.getcwd()),
        "origin": _as_text(str(source.root)),
    }
    version = request_json("POST", "/v1/sdk/runs", body)
    path = f"/v1/sdk/runs/{version['version']}"
    relay = Relay(version["version"], version["log_cursor"])
    context.app, context.version = version["app"], version["version"]
    context.await_output, context.unseen = relay.catch_up, set()
    try:
        try:
            yield version
        except SystemExit as exit:
            if not exit.code:
                _await_calls(path)
            raise
        _await_calls(path)
    finally:
        with suppress(RoostError):
            relay.catch_up(get(path)["log_cursor"], None)
            if cancelled := request_json("DELETE", path)["cancelled"]:
                print(f"roost: cancelled {cancelled:,} unfinished calls", file=sys.stderr)
        relay.stop()


def _as_text(path: str) -> str | None:
    """None for a path that is not UTF-8, and so cannot travel as JSON."""
    return path if path == path.encode(errors="replace").decode() else None


def _call(main: Callable[..., Any], arguments: inspect.BoundArguments) -> object:
    with _users_code():
        value = main(*arguments.args, **arguments.kwargs)
        if inspect.iscoroutine(value):
            import asyncio

            value = asyncio.run(value)
        return value


def _await_calls(path: str) -> None:
    """Let calls that were spawned and never awaited finish, and mention those that fail."""
    from roost.sdk.client import POLL_WAIT_S, poll

    if unfinished := get(path, patient=True, wait=1)["unfinished"]:
        print(f"roost: waiting for {unfinished:,} calls; Ctrl-C cancels them", file=sys.stderr)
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


def _print_outcome(
    value: object, version: dict[str, Any], learned: list[Any] | None, *, as_json: bool
) -> None:
    if as_json:
        import json

        from roost.wire import jsonview

        try:
            result = json.loads(jsonview.encode(value))
        except jsonview.Unencodable as error:
            raise RoostError(f"main's {error}") from None
        document = {"app": version["app"], "version": version["version"], "result": result}
        print_json(document if learned is None else {**document, "functions": learned})
        return
    if value is not None:
        print(value)
    if learned:
        print("\nWhat Roost has learned:")
        print_functions(learned, live=False)
