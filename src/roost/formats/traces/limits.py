"""How large a trace may be."""

from roost.formats.traces.trace import Window
from roost.model.errors import InvalidInput, TooLarge

DAY_MIN = 1440
MAX_SPAN_MIN = 400 * DAY_MIN
MAX_FUNCTIONS = 1_000_000
MAX_BITMAP_BYTES = 2**30
# Leaves room in 64 bits for a function's total over the longest span.
MAX_CALLS_A_MINUTE = 10**12 - 1
MAX_ARRIVALS = 30_000_000


def check_functions(functions: int) -> None:
    if functions > MAX_FUNCTIONS:
        raise TooLarge(f"the trace has more than the limit of {MAX_FUNCTIONS:,} functions")


def check_bitmap(functions: int, minutes: int) -> None:
    if functions * minutes > 8 * MAX_BITMAP_BYTES:
        raise TooLarge(
            f"{functions:,} functions over {minutes:,} minutes are past the limit of "
            f"{8 * MAX_BITMAP_BYTES:,} function-minutes; give fewer days or functions"
        )


def check_arrivals(arrivals: int) -> None:
    if arrivals > MAX_ARRIVALS:
        raise TooLarge(
            f"the window holds more than the limit of {MAX_ARRIVALS:,} calls or busy "
            "function-minutes; ask for a shorter one"
        )


def check_window(window: Window | None) -> None:
    if window and (window.start_min < 0 or window.length_min < 1):
        raise InvalidInput(
            "a window starts at minute 0 or later and lasts at least a minute, not "
            f"{window.length_min} minutes from minute {window.start_min}"
        )
