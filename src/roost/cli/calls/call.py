"""`roost call`"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Annotated, Any

from typer import Argument, Exit, Option

from roost.cli.calls.logs import call_log, print_failure
from roost.cli.connection import call_path, function_path, get, need_running_server
from roost.cli.printing import JsonFlag, print_json, print_reply
from roost.formats.text import open_input, unreadable_reported
from roost.model.errors import Forbidden, InvalidInput, TooLarge, Unavailable
from roost.model.limits import MAX_PAYLOAD_BYTES, MB, over_limit
from roost.model.settings.options import check_key, check_option


def call(
    function: Annotated[str, Argument(help="A deployed function.", metavar="APP.FUNCTION")],
    arguments: Annotated[
        str,
        Argument(help="Keyword arguments; @FILE or - reads them from there.", metavar="JSON"),
    ] = "{}",
    data_file: Annotated[
        Path | None, Option(help="Pass this file's bytes as the one argument, in place of JSON.")
    ] = None,
    no_wait: Annotated[bool, Option("--no-wait", help="Print the call's id and return.")] = False,
    timeout_s: Annotated[float | None, Option(help="How long an attempt may run.")] = None,
    memory_mb: Annotated[int | None, Option(help="The worker's memory limit.")] = None,
    retries: Annotated[int | None, Option(help="How often to try again after a failure.")] = None,
    delay_s: Annotated[
        float | None, Option(help="Have it begin after so many seconds. Implies --no-wait.")
    ] = None,
    idempotency_key: Annotated[
        str | None, Option(help="Calling again with the same key gives the same call.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Call a deployed function and print its result as JSON.

    What the function prints goes to standard error. With --json the whole record is printed.
    A generator's items are printed as they come, one on each line.

    \b
    Example:
      roost call app.count '{"path": "a.txt"}'
    """
    from roost.sdk.transport import request

    key = os.urandom(16).hex() if idempotency_key is None else check_key(idempotency_key)
    headers = {"Content-Type": "application/json", "Idempotency-Key": key}
    no_wait |= delay_s is not None
    options = {"timeout_s": timeout_s, "memory_mb": memory_mb, "retries": retries}
    for name, value in (options | {"delay_s": delay_s}).items():
        check_option(name, value)
        if value is not None:
            headers[f"Roost-{name.replace('_', '-')}"] = str(value)
    if data_file is not None and arguments != "{}":
        raise InvalidInput("give JSON or --data-file, not both")
    if data_file is not None:
        headers["Content-Type"] = "application/octet-stream"
    body = _read_arguments(arguments if data_file is None else f"@{data_file}")
    need_running_server()
    path = function_path(function)
    if not no_wait and get(path.replace("/v1/", "/v1/sdk/", 1)).get("streams"):
        if idempotency_key is None:
            del headers["Idempotency-Key"]
        _stream(f"{path}/invoke", body, headers, as_json=as_json)
        return
    path = f"{path}/calls?wait=0"
    # A large body takes its time.
    wait_s = None if len(body) > MB else 0.0
    record = json.loads(
        request("POST", path, body, headers=headers, repeatable=True, wait_s=wait_s)
    )
    if no_wait:
        print_reply(record, record["id"], as_json=as_json)
        return
    record = _follow(record["id"])
    if as_json:
        print_json(record)
    elif record["result_url"]:
        result = request("GET", f"{call_path(record['id'])}/result", patient=True)
        sys.stdout.buffer.write(result + b"\n")
    elif record["status"] == "succeeded":
        print_json(record["result"], indent=2 if sys.stdout.isatty() else None)
    if record["status"] != "succeeded":
        print_failure(record)
        raise Exit(1)


def _read_arguments(given: str) -> bytes:
    if given != "-" and not given.startswith("@"):
        return os.fsencode(given)
    path = given[1:]
    with unreadable_reported(path), sys.stdin.buffer if given == "-" else open_input(path) as file:
        data = file.read(MAX_PAYLOAD_BYTES + 1)
    if not data.strip():
        raise InvalidInput(f"{path or 'standard input'} is empty; for no arguments use {{}}")
    if len(data) > MAX_PAYLOAD_BYTES:
        raise TooLarge(over_limit("the arguments take at least", len(data)))
    return data


def _stream(path: str, body: bytes, headers: dict[str, str], *, as_json: bool) -> None:
    from roost.sdk.connection.streamed import open_reply

    with open_reply(path, body, headers | {"Accept": "text/event-stream"}) as reply:
        call_id, last_event, begun = str(reply.call_id), b"", list[bytes]()
        (showing := Thread(target=_show_output, args=[call_id], daemon=True)).start()
        for chunk in reply.chunks():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, begun = b"".join([*begun, end]), []
                last_event = line if line.startswith(b"event: ") else last_event
                if line.startswith(b"data: ") and not last_event:
                    sys.stdout.buffer.write(line.removeprefix(b"data: ") + b"\n")
            begun.append(rest)
            sys.stdout.buffer.flush()
    record = _final_record(call_id)
    showing.join()
    if as_json:
        print_json(record, indent=None)
    if record["status"] != "succeeded":
        print_failure(record)
        raise Exit(1)
    if last_event != b"event: end":
        raise Unavailable(f"the stream of call {call_id} was cut, so items may be missing")


def _show_output(call_id: str) -> None:
    # A token that can only invoke gets no logs.
    with suppress(Forbidden):
        for chunk in call_log(call_id, follow=True):
            print(chunk["text"], end="", file=sys.stderr, flush=True)


def _final_record(call_id: str) -> Any:
    while not (record := get(call_path(call_id), patient=True, wait=20))["finished_at"]:
        pass
    return record


def _follow(call_id: str) -> Any:
    from roost.sdk.transport import request

    try:
        _show_output(call_id)
        record = _final_record(call_id)
    except KeyboardInterrupt:
        request("POST", f"{call_path(call_id)}/cancel")
        print(f"roost: cancelled call {call_id}", file=sys.stderr)
        raise
    return record
