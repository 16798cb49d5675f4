"""`roost logs`"""

import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Exit, Option

from roost.cli.connection import any_server, call_path, get
from roost.cli.printing import JsonFlag, print_json
from roost.model.errors import NotFound
from roost.sdk.loading.importing import DETACHED_MAIN
from roost.sdk.run.lines import LineJoiner

FOLLOW_WAIT_S = 20
RUN_POLL_S = 0.3
# An OpenWhisk activation's id begins with zeros.
_CALL_ID = re.compile(r"(0{16})?[0-9a-fA-F]{16}")

Chunk = dict[str, Any]


def logs(
    source: Annotated[
        str | None,
        Argument(help="A call, an app or a function. [default: all]", metavar="ID|APP[.FUNCTION]"),
    ] = None,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Keep printing, until the call ends or Ctrl-C.")
    ] = False,
    limit: Annotated[
        int, Option(help="For an app or function, how many of its latest writes to start with.")
    ] = 200,
    as_json: JsonFlag = False,
) -> None:
    """Print what calls wrote to standard output and error.

    With --json and --follow, each write is a JSON object on a line of its own.

    \b
    Example:
      roost logs app.count --follow
    """
    is_call = source is not None and _CALL_ID.fullmatch(source) is not None
    with any_server():
        if source and is_call and not as_json:
            record = get(call_path(source))
            if record["function"].endswith(f".{DETACHED_MAIN}"):
                _print_run(record, follow)
                return
        chunks = call_log(source, follow) if source and is_call else _stream(source, follow, limit)
        if as_json and not follow:
            print_json({"logs": list(chunks)})
        elif as_json:
            for chunk in filter(None, chunks):
                print_json(chunk, indent=None)
        elif is_call:
            for chunk in chunks:
                print(chunk["text"], end="", flush=True)
        else:
            _print_labelled(chunks)


def call_log(call_id: str, follow: bool) -> Iterator[Chunk]:
    cursor = None
    while True:
        wait_s = FOLLOW_WAIT_S if follow else 0
        path = f"{call_path(call_id)}/logs"
        page = get(path, patient=cursor is not None, after=cursor, wait=wait_s)
        yield from page["logs"]
        cursor = page["cursor"]
        if not page["logs"] and (page["finished"] or not follow):
            return


def _print_run(record: dict[str, Any], follow: bool) -> None:
    """A detached run as it would have looked attached: all its calls' output, then its outcome."""
    joiner = LineJoiner(lambda _, text: print(text, end="", flush=True))
    cursor = record["id"]
    while True:
        wait_s = RUN_POLL_S if follow and not record["finished_at"] else 0
        page = get("/v1/logs", patient=True, version=record["version"], after=cursor, wait=wait_s)
        for chunk in page["logs"]:
            joiner.add(chunk)
        cursor = page["cursor"]
        if not page["logs"]:
            joiner.flush()
            if not wait_s:
                break
            record = get(call_path(record["id"]), patient=True)
    if record["result"] is not None:
        print(record["result"])
    if record["status"] in ("failed", "cancelled"):
        print_failure(record)
        raise Exit(1 if follow else 0)


def _stream(function: str | None, follow: bool, limit: int) -> Iterator[Chunk]:
    """Yield the log's chunks. When following, an empty chunk marks a pause."""
    page = get("/v1/logs", function=function, limit=limit)
    if function is not None and not page["logs"] and not follow:
        _check_known(function)
    yield from page["logs"]
    while follow:
        wait_s = 0.2 if page["logs"] else FOLLOW_WAIT_S
        page = get("/v1/logs", patient=True, function=function, after=page["cursor"], wait=wait_s)
        yield from page["logs"] or [{}]


def _check_known(name: str) -> None:
    known = [function["name"] for function in get("/v1/functions")["functions"]]
    if not any(name in (each, each.partition(".")[0]) for each in known):
        raise NotFound(f"{name!r:.200} is neither a call's id nor an app or function")


def _print_labelled(chunks: Iterator[Chunk]) -> None:
    def write(chunk: Chunk, text: str) -> None:
        for line in text.removesuffix("\n").split("\n"):
            print(f"{chunk['call']} {chunk['function']} | {line}")
        sys.stdout.flush()

    joiner = LineJoiner(write)
    for chunk in chunks:
        joiner.add(chunk) if chunk else joiner.flush()
    joiner.flush()


def print_failure(record: dict[str, Any]) -> None:
    error = record["error"]
    if error is None:
        print(f"roost: call {record['id']} was cancelled", file=sys.stderr)
        return
    if error["traceback"]:
        print(error["traceback"].rstrip(), file=sys.stderr)
    cause = "" if error["kind"] == "exception" else f" ({error['kind']}): {error['message']}"
    print(f"roost: call {record['id']} failed{cause}", file=sys.stderr)
