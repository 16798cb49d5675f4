"""The real call that `roost doctor` makes, as `python -m roost.cli.cluster.trial`.

It is a process of its own, so that it can be given another home, and ended if it hangs.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from roost.cli.apps.running import ephemeral_version
from roost.cli.apps.uploading import PackedApp
from roost.cli.connection import any_server
from roost.model.calls import DOCTOR_FUNCTION
from roost.model.errors import RoostError, Unauthorized
from roost.sdk.calls import client
from roost.sdk.calls.target import Target
from roost.sdk.connection.home import find_address
from roost.sdk.transport import get

APP, FUNCTION = DOCTOR_FUNCTION.split(".")
SOURCE = f"import roost\n\n\n@roost.function\ndef {FUNCTION}(word):\n    return word\n"
# Time to end the run, and for an embedded server to stop.
CLEAN_UP_S = 10.0
_NOT_ALLOWED_STATUS = 3


def try_a_call(timeout_s: float, scratch: Path | None) -> tuple[bool, str]:
    """Whether a call worked, and how it went. An embedded server gets a home under `scratch`."""
    if (url := _usable_server()) is not None:
        status, said = _run(dict(os.environ), timeout_s)
        if status != _NOT_ALLOWED_STATUS:
            return status == 0, f"on {url}: {said}"
    # Its own home, so that the user's gains no record.
    with tempfile.TemporaryDirectory(prefix="roost-", dir=scratch) as home:
        variables = {k: each for k, each in os.environ.items() if not k.startswith("ROOST_")}
        status, said = _run(variables | {"ROOST_HOME": home}, timeout_s)
    return status == 0, f"on an embedded server: {said}"


def _usable_server() -> str | None:
    try:
        url = find_address().url
        get("/v1/sdk/protocol")
    except RoostError:
        return None
    return url


def _run(variables: dict[str, str], timeout_s: float) -> tuple[int, str]:
    """The trial's exit status, and the last line that it printed."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "roost.cli.cluster.trial"],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as trial:
        try:
            output, _ = trial.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            trial.terminate()
            try:
                output, _ = trial.communicate(timeout=CLEAN_UP_S)
            except subprocess.TimeoutExpired:
                trial.kill()
                output = "the server did not answer"
            return 1, f"no result within {timeout_s:g} s; {_last_line(output)}"
    return trial.returncode, _last_line(output)


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2] or "the trial ended without a word"


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stage = "the server was still starting"
    try:
        with tempfile.TemporaryDirectory(prefix="roost-") as folder, any_server():
            (file := Path(folder, f"{APP}.py")).write_text(SOURCE)
            stage, began_s = "the app was still being imported", time.monotonic()
            with ephemeral_version(PackedApp(file)) as version:
                target = Target(DOCTOR_FUNCTION, version["version"], {})
                arguments = client.prepare(target, (APP,), {})[1]
                (call,) = client.submit_one(target, arguments, wait=False).ids
                record = get(f"/v1/calls/{call}")
                while record["finished_at"] is None:
                    stage = f"call {call} was still {record['status']}"
                    record = get(f"/v1/calls/{call}", wait=1)
                took_s = time.monotonic() - began_s
    except KeyboardInterrupt:
        sys.exit(stage)
    except Unauthorized:
        sys.exit(_NOT_ALLOWED_STATUS)
    except RoostError as error:
        sys.exit(str(error))
    if record["status"] != "succeeded":
        cause = record["error"]["message"] if record["error"] else record["status"]
        sys.exit(f"the call failed: {' '.join(cause.split())}")
    if record["result"] != APP:
        sys.exit(f"the call gave a wrong result: {json.dumps(record['result']):.200}")
    print(f"an app was imported and called in {took_s:.2f} s")


if __name__ == "__main__":
    main()
