"""How an error in Roost's own code is told to the user whose call it ended."""

import os
from types import FrameType

# Tells these failures from the other crashes, which are the function's or the machine's.
PREFIX = "an error in Roost's "
PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
MAX_TEXT_CHARS = 1000


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """The frames and line numbers from where an error was caught to where it was raised."""
    frames, step = [], error.__traceback__
    while step is not None:
        frames.append((step.tb_frame, step.tb_lineno))
        step = step.tb_next
    return frames


def place_of(error: BaseException) -> str:
    """The last of Roost's own lines that an error was raised through."""
    for frame, line in reversed(frames_of(error)):
        if (file := frame.f_code.co_filename).startswith(PACKAGE_FOLDER):
            return f"{frame.f_code.co_qualname} ({file.removeprefix(PACKAGE_FOLDER)}:{line})"
    return "an unknown place"


def describe_internal_error(part: str, error: BaseException) -> str:
    """Describe an error in Roost's `part`: "worker", "invoker", "controller" or "server"."""
    text = str(error)[:MAX_TEXT_CHARS].encode(errors="backslashreplace").decode()
    return f"{PREFIX}{part}, in {place_of(error)}: {type(error).__name__}: {text}"
