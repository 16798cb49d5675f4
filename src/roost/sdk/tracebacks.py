"""Tracebacks that show the user's frames and none of Roost's."""

import os
import traceback

_ROOST = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_MACHINERY = (f"{os.sep}asyncio{os.sep}", f"{os.sep}importlib{os.sep}", "<frozen importlib")


def format_traceback(error: BaseException) -> str:
    described = traceback.TracebackException.from_exception(error)
    chain = [described]
    while chain:
        link = chain.pop()
        frames = [frame for frame in link.stack if not frame.filename.startswith(_ROOST)]
        while frames and any(part in frames[0].filename for part in _MACHINERY):
            del frames[0]
        link.stack = traceback.StackSummary.from_list(frames)
        chain += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    return "".join(described.format())
