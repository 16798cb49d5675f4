"""`roost rerun`"""

import json
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from roost.cli.connection import any_server, call_path, get
from roost.cli.printing import JsonFlag
from roost.model.calls import parse_id
from roost.model.errors import InvalidInput
from roost.model.limits import MAX_PARTS
from roost.wire.workers import protocol


def rerun(
    call_id: Annotated[str, Argument(help="A call's id.", metavar="ID")],
    path: Annotated[
        Path | None,
        Argument(help="The app's file or folder. [default: APP.py, or else .]", metavar="PATH"),
    ] = None,
    debugs: Annotated[
        bool, Option("--pdb", help="Stop in the debugger where an exception is raised.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a call again on this machine, with its stored arguments and the local code.

    Its setup runs first, and the calls that it makes run here too. Nothing is recorded.

    \b
    Example:
      roost rerun 18f3a6c29b7d4e10 --pdb
    """
    from roost.cli.apps.running import import_paths, python_and_variables
    from roost.cli.apps.uploading import PackedApp

    route = call_path(call_id).replace("/v1/", "/v1/sdk/", 1) + "/arguments"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roost-")))
        with any_server():
            stored = get(route)
            app_name, _, function = stored["function"].partition(".")
            app = PackedApp(path := path or _local_code(app_name))
            files = [_download(route, digest, folder) for digest in stored["blobs"]]
        order: dict[str, Any] = {
            "path": str(path), "paths": import_paths(app, stack), "modules": app.source.modules,
            "function": function, "encoding": getattr(protocol, stored["encoding"].upper()),
            "inline": stored["inline"], "files": files[: 1 + MAX_PARTS], "debugs": debugs,
            "call": parse_id(call_id.strip()), "job": stored["job"] or "", "as_json": as_json,
            "index": -1 if stored["job_index"] is None else stored["job_index"],
        }  # fmt: skip
        (folder / "order.json").write_text(json.dumps(order))
        python, variables = python_and_variables(app)
        command = [str(python), "-P", "-m", "roost.worker.rerun", str(folder / "order.json")]
        with subprocess.Popen(command, env=variables) as process:
            # Ctrl-C is for the debugger or the function, which share the terminal.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            status = process.wait()
    raise Exit(status if status >= 0 else 128 - status)


def _local_code(app_name: str) -> Path:
    for path in (Path(f"{app_name}.py"), Path(app_name)):
        if path.is_file() or (path.is_dir() and not Path("pyproject.toml").exists()):
            return path
    if Path("pyproject.toml").exists() or Path.cwd().name == app_name:
        return Path()
    raise InvalidInput(f"the code of {app_name} is not in this folder; give its PATH after the id")


def _download(route: str, digest: str, folder: Path) -> str:
    from roost.sdk.transport import request

    path = folder / Path(digest).name
    path.write_bytes(request("GET", f"{route}/{digest}"))
    return str(path)
