"""Calls the program under comparison, and describes what comes of it. No Roost code is involved.

Run as a script, it makes the calls whose indexes it is given, as plain Python.
"""

import functools
import hashlib
import json
import os
import sys

import program

NOTES = os.environ["COMPARISON_NOTES"]


def note(kind, value):
    with open(NOTES, "a") as notes:
        notes.write(json.dumps([kind, value]) + "\n")


def outcome(call, *args):
    try:
        return {"returned": describe(call(*args))}
    except Exception as error:
        return {"raised": describe_exception(error)}


def describe(value):
    text = repr(value)
    short = text if len(text) < 5000 else hashlib.sha256(text.encode()).hexdigest()
    return f"{type(value).__module__}.{type(value).__qualname__}: {short}"


def describe_exception(error):
    if error is None:
        return None
    # Roost ends the chain of causes with the remote traceback, as an exception of its own.
    cause = None if type(error.__cause__).__name__ == "RemoteTraceback" else error.__cause__
    # Not vars(), which lacks the attributes of built-in exceptions, such as errno.
    names = [name for name in dir(error) if not name.startswith("_") and hasattr(error, name)]
    attributes = {name: getattr(error, name) for name in names}
    return {
        "type": f"{type(error).__module__}.{type(error).__qualname__}",
        "text": str(error),
        "attributes": {k: describe(v) for k, v in attributes.items() if not callable(v)},
        "notes": getattr(error, "__notes__", []),
        "cause": describe_exception(cause),
        "context": describe_exception(error.__context__),
        "hides_context": error.__suppress_context__,
        "grouped": [describe_exception(each) for each in getattr(error, "exceptions", ())],
    }


@functools.cache
def subject():
    return program.Subject()


def start(value):
    """The program's result, or its coroutine."""
    return program.run(subject(), value) if hasattr(program, "Subject") else program.run(value)


def finish(value):
    result = start(value)
    if not hasattr(result, "__await__"):
        return result
    import asyncio

    return asyncio.run(result)


if __name__ == "__main__":
    for index in sys.argv[1:]:
        note("outcome", outcome(finish, program.INPUTS[int(index)]))
    assert "roost" not in sys.modules
