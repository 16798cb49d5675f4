"""One `roost run`: an ephemeral version on a server, and the app's `main` beside this command."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from roost.cli.apps.functions import print_functions
from roost.cli.apps.main_process import MainProcess
from roost.cli.apps.programs import Program
from roost.cli.apps.uploading import PackedApp
from roost.cli.connection import AnyServer, need_running_server
from roost.cli.printing import print_json
from roost.components.nodes import nodes as list_nodes
from roost.formats.apps.archive import unpack
from roost.formats.apps.files import MAIN_ALIAS
from roost.host.environments import Environments, activated
from roost.host.packages.bundle import METADATA_FOLDER
from roost.model.components import CLIENT
from roost.model.errors import InvalidInput, LoadFailed, NotFound, RoostError
from roost.model.split.orders import Orders
from roost.model.text import counted
from roost.sdk.connection.home import find_address, home_path
from roost.sdk.run.program import Launch
from roost.server.settings import Settings


def check_nodes(nodes: int | None) -> None:
    if nodes is not None and Settings(home_path(), nodes=nodes).nodes == 0:
        raise InvalidInput("a run needs at least one node")


def run_app(
    program: Program,
    words: list[str],
    orders: Orders | None,
    *,
    nodes: int | None,
    gpus: str | None,
    profiles: bool,
    as_json: bool,
) -> None:
    document = run_main(
        program, words, orders, as_json=as_json, nodes=nodes, gpus=gpus, learns=profiles
    )
    if as_json:
        print_json(document)
    elif document.get("functions"):
        print("\nWhat Roost has learned:")
        print_functions(document["functions"], live=False)


def run_main(
    program: Program,
    words: list[str],
    orders: Orders | None,
    *,
    as_json: bool,
    nodes: int | None = None,
    gpus: str | None = None,
    learns: bool = False,
    alone: bool = False,
    wants_value: bool = True,
) -> dict[str, Any]:
    """Run `main`, and return what `--json` prints. A run that is `alone` uses no server.

    Raises SystemExit if the process of `main` ends with any status but 0.
    """
    app, source = program.app, program.app.source
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    flags = [flag for flag, value in (("--nodes", nodes), ("--gpus", gpus)) if value is not None]
    with ExitStack() as stack:
        server = None if alone else stack.enter_context(AnyServer(nodes or 1, gpus))
        launch = Launch(
            import_paths(app, stack), [*source.modules], source.main_module or "",
            [program.target, *words], as_json, orders, wants_value, program.script,
        )  # fmt: skip
        # The environment is built and the app imported while an embedded server starts.
        new_version = None if server is None else _ready_version(server, app, orders, flags)
        process = MainProcess(launch, *python_and_variables(app), new_version)
        if status := process.run():
            raise SystemExit(status)
        if (version := process.version) is None:
            return {"result": process.result}
        document = {"app": version["app"], "version": version["version"], "result": process.result}
        return {**document, "functions": _learned(version)} if learns else document


@contextmanager
def _ready_version(
    server: AnyServer, app: PackedApp, orders: Orders | None, server_flags: list[str]
) -> Iterator[dict[str, Any]]:
    server.wait_until_ready()
    for flag in () if server.is_own else server_flags:
        print(f"roost: a server is running, so {flag} has no effect", file=sys.stderr)
    _check_sites(orders)
    with ephemeral_version(app) as version:
        yield version


def detach_app(program: Program, words: list[str], orders: Orders | None, *, as_json: bool) -> None:
    need_running_server()
    _check_sites(orders)
    app = program.app
    argv = [word.encode(errors="replace").decode() for word in (program.target, *words)]
    entry = app.source.main_module
    version = app.send("/v1/sdk/runs", local=True, entry=entry, argv=argv, orders=orders)
    if as_json:
        print_json({"app": version["app"], "version": version["version"], "id": version["call"]})
        return
    print(f"Follow it with `roost logs -f {version['call']}`.", file=sys.stderr)
    print(version["call"])


def _check_sites(orders: Orders | None) -> None:
    """Raise NotFound now for a site that no node has, and not halfway through the program."""
    if orders is None:
        return
    if wanted := orders.sites - {CLIENT}:
        known = {name for node in list_nodes() for name in (node.name, *node.labels)}
        if missing := wanted - known:
            raise NotFound(
                f"no node has the label or name {min(missing)!r:.80}; `roost nodes` lists them"
            )


def python_and_variables(app: PackedApp) -> tuple[Path, dict[str, str]]:
    python, variables = Path(sys.executable), dict(os.environ)
    if app.requirements is not None:
        environment = _environment(app)
        python, variables = environment / "bin" / "python", activated(environment, variables)
    given = dict(app.variables)
    if "PYTHONPATH" in given and variables.get("PYTHONPATH"):
        # The command's own may be how its Python finds Roost.
        given["PYTHONPATH"] += os.pathsep + variables["PYTHONPATH"]
    return python, variables | given


def import_paths(app: PackedApp, stack: ExitStack) -> list[str]:
    source = app.source
    if MAIN_ALIAS in (*source.modules, source.main_module):
        # Only the archive has `__main__.py` under a name by which workers can import it too.
        root = _unpacked(app, stack)
        return [str(root / path) for path in source.import_paths]
    paths = [source.root / path for path in source.import_paths if path != METADATA_FOLDER]
    if METADATA_FOLDER in source.import_paths:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roost-")))
        for file, content in source.generated.items():
            (scratch / file).parent.mkdir(parents=True, exist_ok=True)
            (scratch / file).write_bytes(content)
        paths.append(scratch / METADATA_FOLDER)
    return [*map(str, paths)]


def _unpacked(app: PackedApp, stack: ExitStack) -> Path:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roost-")))
    (folder / "app.zip").write_bytes(app.archive)
    unpack(folder / "app.zip", folder / app.source.name)
    return folder / app.source.name


def _environment(app: PackedApp) -> Path:
    assert app.requirements is not None
    app.announce_build()
    environments = Environments(Path(home_path(), "envs"))
    try:
        with ExitStack() as stack, app.building():
            return environments.provide(app.requirements, lambda: _unpacked(app, stack))[0]
    except LoadFailed as error:
        raise LoadFailed(f"{app.source.name} cannot run, since {error}") from None


@contextmanager
def ephemeral_version(app: PackedApp, **more: Any) -> Iterator[dict[str, Any]]:
    """Give a temporary version of an app. Leaving the block cancels whatever it still runs."""
    from roost.sdk.transport import request_json

    version = app.send("/v1/sdk/runs", local=True, **more)
    try:
        yield version
    finally:
        with suppress(RoostError):
            ended = request_json("DELETE", f"/v1/sdk/runs/{version['version']}")
            if cancelled := ended["cancelled"]:
                print(f"roost: cancelled {counted(cancelled, 'unfinished call')}", file=sys.stderr)
            when = " once `roost serve` runs" if find_address().embedded else ""
            for job_id in ended["jobs"]:
                print(f"roost: job {job_id} goes on{when}; see `roost jobs`", file=sys.stderr)
            if delayed := ended["delayed_calls"]:
                said = f"{counted(delayed, 'delayed call')} will run{when}"
                print(f"roost: {said}; see `roost calls --status queued`", file=sys.stderr)
            if (named := ended["named_components"]) and when:
                said = f"{counted(named, 'named component')} will be stopped until a server runs"
                print(f"roost: {said}; see `roost components`", file=sys.stderr)


def _learned(version: dict[str, Any]) -> list[dict[str, Any]]:
    from roost.sdk.transport import get

    functions = get("/v1/functions")["functions"]
    return [each for each in functions if each["name"] in version["functions"]]
