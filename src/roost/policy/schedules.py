"""When a schedule fires.

Daylight saving follows Debian's cron. A time of day that the clocks skip fires as they land, and
one that they repeat fires once. A schedule with `*` for its hour or minute goes by elapsed time.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from roost.model.errors import InvalidInput

MAX_EXPRESSION_CHARS = 200

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def firings(expression: str, timezone: str, after: float) -> Iterator[datetime]:
    """A schedule's firings later than `after`, in its own time zone."""
    expression = _NAMED.get(expression.strip().lower(), expression)
    # A minute early, since the present minute may have seconds still to fire.
    start = datetime.fromtimestamp(after - 60, ZoneInfo(timezone))
    seconds = _seconds(expression)
    # CronSim applies its daylight-saving rules only to five fields, so it gives just the minutes.
    for minute in CronSim(" ".join(expression.split()[-5:]), start):
        for second in seconds:
            # In the second pass of a repeated hour, the first pass's time of day is yet to come.
            if (at := minute.replace(second=second)).timestamp() > after:
                yield at


@lru_cache(maxsize=1024)
def _seconds(expression: str) -> tuple[int, ...]:
    """The seconds of a minute at which an expression fires. Raises CronSimError if it is wrong."""
    before = datetime(2000, 1, 1, 0, 0, 59)
    CronSim(expression, before)
    if len(fields := expression.split()) == 5:
        return (0,)
    times = CronSim(f"{fields[0]} * * * * *", before)
    return tuple(at.second for at in takewhile(lambda at: at.minute == 1, times))


def next_firing(expression: str, timezone: str, after: float) -> float | None:
    return next((at.timestamp() for at in firings(expression, timezone, after)), None)


def check_schedule(function: str, expression: str, timezone: str, now: float) -> None:
    try:
        ZoneInfo(timezone)
    except (LookupError, ValueError, OSError):
        raise InvalidInput(
            f"{function} has the unknown timezone {timezone!r:.80}; name one like Europe/Berlin"
        ) from None
    try:
        if len(expression) > MAX_EXPRESSION_CHARS:
            raise CronSimError(f"Longer than {MAX_EXPRESSION_CHARS} characters")
        if next_firing(expression, timezone, now) is None:
            raise CronSimError("No such date")
    except (CronSimError, ValueError) as error:
        raise InvalidInput(
            f"{function} has the schedule {expression!r:.80}, which cannot fire: "
            f'{str(error).lower()}; write "MINUTE HOUR DAY MONTH WEEKDAY", such as "0 3 * * *"'
        ) from None
