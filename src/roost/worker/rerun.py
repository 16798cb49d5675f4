"""The process of `roost rerun`: one stored call, on the local code, in the user's terminal."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import Any

from roost.model.errors import InvalidInput, RoostError
from roost.model.limits import MAX_VIEW_CHARS
from roost.model.text import one_line
from roost.sdk.batches import Batcher, results_of
from roost.sdk.context import context
from roost.sdk.function import Function
from roost.sdk.inline import InlineCalls, inline
from roost.sdk.loading.bytecode import drop_doubtful_bytecode
from roost.sdk.loading.importing import import_app
from roost.sdk.tracebacks import format_traceback
from roost.worker.argument_view import view_arguments
from roost.worker.arguments import ArgumentDecoder, BadArguments


def main(order_path: str) -> int:
    with open(order_path) as file:
        order = json.load(file)
    result_file = sys.stdout
    if order["as_json"]:
        sys.stdout = sys.stderr
    with inline():
        try:
            result = _run(order)
        except (RoostError, BadArguments) as error:
            if not isinstance(error, BadArguments | _NoFunction):
                return _report(error, debugs=order["debugs"])
            print(f"roost: {error}", file=sys.stderr)
            return 1 if isinstance(error, BadArguments) else 2
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            # Ctrl-C shows where a call that timed out was stuck.
            return _report(error, debugs=order["debugs"])
    shown = json.dumps({"result": result}, default=repr) if order["as_json"] else repr(result)
    print(shown, file=result_file)
    return 0


class _NoFunction(InvalidInput):
    pass


def _run(order: dict[str, Any]) -> object:
    name = order["function"]
    drop_doubtful_bytecode(order["paths"], order["modules"])
    function: Function[..., Any] | None = import_app(order["paths"], order["modules"]).get(name)
    if function is None or function._local is None:
        raise _NoFunction(f"the code at {order['path']} defines no function {name}")
    os.environ.update(function._settings.get("env", ()))
    if unset := [each for each in function._settings.get("secrets", ()) if each not in os.environ]:
        print(f"roost: secrets stay on the server; set {', '.join(unset)} here", file=sys.stderr)
    assert InlineCalls.current is not None
    InlineCalls.current.set_up(function)
    is_batched = bool(function._settings.get("batch"))
    files = [os.fsencode(each) + b"\0" for each in order["files"]]
    args, kwargs = ArgumentDecoder(function._local, is_batched).decode(
        order["encoding"], b"".join(files) + bytes.fromhex(order["inline"]), len(files)
    )
    # A call whose worker was killed has no other view of its arguments.
    view = view_arguments(function._local, (args, kwargs), ())
    print(one_line(f"Running {name}({view})", MAX_VIEW_CHARS), file=sys.stderr)
    context.task_call_id.set(order["call"])
    context.task_attempt.set((1, order["index"], order["job"].encode()))
    if not is_batched:
        return _finished(function._local(*args, **kwargs))
    batcher = Batcher(function._local)
    (result,) = results_of(_finished(batcher.call([batcher.row(args, kwargs)])), 1)
    if isinstance(result, BaseException):
        raise result
    return result


def _finished(returned: object) -> object:
    """A coroutine's result, or all of a generator's items."""

    async def collect(items: AsyncIterator[object]) -> list[object]:
        return [item async for item in items]

    if isinstance(returned, AsyncIterator):
        returned = collect(returned)
    if isinstance(returned, Coroutine):
        return asyncio.run(returned)
    return list(returned) if isinstance(returned, Iterator) else returned


def _report(error: BaseException, *, debugs: bool) -> int:
    print(format_traceback(error), end="", file=sys.stderr, flush=True)
    if debugs:
        import pdb

        pdb.post_mortem(error.__traceback__)
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
