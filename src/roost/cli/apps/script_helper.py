"""The process that holds a run for a script or a notebook. `sdk/scripts/runs.py` starts it."""

import json
import os
import select
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from roost.cli.connection import AnyServer
from roost.model.errors import RoostError

# The script's forks may keep its pipe open after it has been killed.
PARENT_POLL_S = 0.5


def main() -> None:
    """Hold a run until a second line is read. The one argument is the script's pid."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError), ExitStack() as stack:
        line = sys.stdin.buffer.readline()
        try:
            reply = _start(stack, json.loads(line))
        except RoostError as error:
            reply = {"error": type(error).__name__, "message": str(error)}
        print(json.dumps(reply), flush=True)
        while os.getppid() == int(sys.argv[1]):
            if select.select([sys.stdin], [], [], PARENT_POLL_S)[0]:
                break


def _start(stack: ExitStack, fields: list[Any]) -> dict[str, Any]:
    server = stack.enter_context(AnyServer())
    # Imported while an embedded server starts.
    from roost.cli.apps.running import ephemeral_version
    from roost.cli.apps.uploading import PackedApp
    from roost.formats.apps.files import read_modules
    from roost.sdk.scripts.runs import Request

    request = Request(*fields)
    files = [Path(file) for file in request.files if os.path.isfile(file)]
    paths = [*map(Path, request.import_paths)]
    source = read_modules(request.name, Path(request.folder), files, paths, request.modules)
    packed = [source.root / file for file in source.files]
    modified_at_ns = {str(file): file.stat().st_mtime_ns for file in packed}
    # As the script names them, which may be by way of `..`.
    modified_at_ns |= {
        file: os.stat(file).st_mtime_ns for file in request.files if Path(file) in files
    }
    app = PackedApp(source)
    server.wait_until_ready()
    interpreter = {"python": request.python, "search_path": request.search_path}
    version = stack.enter_context(ephemeral_version(app, interpreter=interpreter))
    return {**version, "modified_at_ns": modified_at_ns}
