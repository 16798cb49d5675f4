"""Tracebacks that show the user's frames and none of Roost's."""

import os
import traceback

from roost.wire.exceptions import name_of, text_of

_ROOST = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_MACHINERY = (f"{os.sep}asyncio{os.sep}", f"{os.sep}importlib{os.sep}", "<frozen importlib")


def format_traceback(error: BaseException) -> str:
    try:
        return _without_own_frames(traceback.TracebackException.from_exception(error))
    except Exception:
        # An attribute that it is asked for has raised, as an HTTPError's may.
        plain = Exception(f"{name_of(type(error))}: {text_of(error)}")
        described = traceback.TracebackException(Exception, plain, error.__traceback__)
        return _without_own_frames(described).replace(f"Exception: {plain}", str(plain))


def _without_own_frames(described: traceback.TracebackException) -> str:
    chain = [described]
    while chain:
        link = chain.pop()
        frames = [frame for frame in link.stack if not frame.filename.startswith(_ROOST)]
        while frames and any(part in frames[0].filename for part in _MACHINERY):
            del frames[0]
        link.stack = traceback.StackSummary.from_list(frames)
        chain += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    return "".join(described.format())
