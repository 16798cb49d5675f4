"""One `roost run`: an ephemeral version on a server, and the app's `main` beside this command."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from roost.cli.connection import AnyServer, need_running_server
from roost.cli.functions import print_functions
from roost.cli.printing import print_json
from roost.cli.uploading import PackedApp
from roost.formats.archive import unpack
from roost.host.environments import Environments, activated
from roost.model.errors import InvalidInput, LoadFailed, RoostError
from roost.sdk.home import home_path
from roost.sdk.run.program import AppFailed, Launch, Program
from roost.server.settings import Settings


def run_app(
    path: Path, words: list[str], *, nodes: int | None, profiles: bool, as_json: bool
) -> int:
    if nodes is not None and Settings(home_path(), nodes=nodes).nodes == 0:
        raise InvalidInput("a run needs at least one node")
    app, main_module = _read(path)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            server = stack.enter_context(AnyServer(nodes or 1))
            root = _import_root(app, stack)
            launch = Launch(root, [*app.source.modules], main_module, [str(path), *words], as_json)
            # Either of these goes on while an embedded server starts.
            runner = Program(launch) if app.requirements is None else _environment(app)
            server.wait_until_ready()
            if nodes is not None and not server.is_own:
                print("roost: a server is running, so --nodes has no effect", file=sys.stderr)
            with _ephemeral_version(app) as version:
                if isinstance(runner, Program):
                    value = runner.run(version)
                else:
                    value = _run_in(runner, launch, version)
            learned = _learned(version) if profiles else None
    except AppFailed:
        return 1
    if as_json:
        document = {"app": version["app"], "version": version["version"], "result": value}
        print_json(document if learned is None else {**document, "functions": learned})
    elif learned:
        print("\nWhat Roost has learned:")
        print_functions(learned, live=False)
    return 0


def detach_app(path: Path, words: list[str], *, as_json: bool) -> None:
    app, main_module = _read(path)
    need_running_server()
    argv = [word.encode(errors="replace").decode() for word in (str(path), *words)]
    version = app.send("/v1/sdk/runs", local=True, entry=main_module, argv=argv)
    if as_json:
        print_json({"app": version["app"], "version": version["version"], "id": version["call"]})
        return
    print(f"Follow it with `roost logs -f {version['call']}`.", file=sys.stderr)
    print(version["call"])


def _read(path: Path) -> tuple[PackedApp, str]:
    app = PackedApp(path)
    if app.source.main_module is None:
        raise InvalidInput(
            f"{path} has no main() to run; define exactly one, or use `roost deploy`"
        )
    return app, app.source.main_module


def _import_root(app: PackedApp, stack: ExitStack) -> str:
    if "__main__.py" not in app.source.files:
        return str(app.source.root)
    # Only the archive has that file under a name by which workers can import it too.
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roost-")))
    (folder / "app.zip").write_bytes(app.archive)
    unpack(folder / "app.zip", folder / app.source.name)
    return str(folder / app.source.name)


def _environment(app: PackedApp) -> Path:
    assert app.requirements is not None
    app.announce_build()
    try:
        return Environments(Path(home_path(), "envs")).provide(app.requirements, app.source.root)[0]
    except LoadFailed as error:
        raise LoadFailed(f"{app.source.name} cannot run, since {error}") from None


def _run_in(environment: Path, launch: Launch, version: dict[str, Any]) -> object:
    with tempfile.NamedTemporaryFile("w+", prefix="roost-") as exchange:
        json.dump([launch, version], exchange)
        exchange.flush()
        code = "import sys, roost.sdk.run.program as p; p.run_in_environment(sys.argv[1])"
        child = subprocess.Popen(
            [environment / "bin" / "python", "-P", "-c", code, exchange.name],
            env=activated(environment, os.environ),
        )
        status = _wait(child)
        if status:
            raise SystemExit(status if status > 0 else 128 - status)
        exchange.seek(0)
        reply = json.load(exchange)
    # After sys.exit(0) the file still holds the job.
    return reply["value"] if isinstance(reply, dict) else None


def _wait(child: subprocess.Popen[bytes]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    while True:
        try:
            return child.wait()
        except KeyboardInterrupt:
            # A terminal has interrupted the child too, and a second interrupt would cut short its
            # cleaning up. A signal sent to this process alone has to be passed on.
            if not _has_the_terminal():
                with suppress(subprocess.TimeoutExpired):
                    return child.wait(1)
                child.terminate()


def _has_the_terminal() -> bool:
    for fd in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(fd) == os.getpgrp()
    return False


@contextmanager
def _ephemeral_version(app: PackedApp) -> Iterator[dict[str, Any]]:
    """Leaving cancels whatever it still runs."""
    from roost.sdk.transport import request_json

    version = app.send("/v1/sdk/runs", local=True)
    try:
        yield version
    finally:
        with suppress(RoostError):
            ended = request_json("DELETE", f"/v1/sdk/runs/{version['version']}")
            if ended["cancelled"]:
                print(f"roost: cancelled {ended['cancelled']:,} unfinished calls", file=sys.stderr)


def _learned(version: dict[str, Any]) -> list[dict[str, Any]]:
    from roost.sdk.transport import get

    functions = get("/v1/functions")["functions"]
    return [each for each in functions if each["name"] in version["functions"]]
