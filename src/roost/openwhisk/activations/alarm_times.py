"""What an alarm's settings say: whether they are valid, and when it fires."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count, takewhile
from typing import Any

from roost.model.errors import InvalidInput
from roost.policy.clocks import must_count_anew, was_ahead
from roost.policy.schedules import check_schedule, firings
from roost.records.whisk import Alarm

_COMMON = ("trigger_payload",)
SETTINGS = {
    "alarm": (*_COMMON, "cron", "timezone", "startDate", "stopDate", "maxTriggers"),
    "interval": (*_COMMON, "minutes", "startDate", "stopDate"),
    "once": (*_COMMON, "date", "deleteAfterFire"),
}
MAX_INTERVAL_MINUTES = 10_000_000
# As in OpenWhisk, an interval with no startDate begins this soon, however long it is.
FIRST_INTERVAL_S = 30
# The year 9000, which leaves the calendar room for one more firing.
_LAST_INSTANT = 221_845_392_000


def check_alarm(alarm: Alarm, now: float, given: Mapping[str, Any]) -> None:
    """Raise InvalidInput for bad settings. Only the dates just `given` must lie ahead."""
    settings = alarm.settings
    required = {"alarm": "cron", "interval": "minutes", "once": "date"}[alarm.feed]
    if required not in settings:
        raise InvalidInput(f"the {alarm.feed} feed needs the parameter {required}")
    if alarm.feed == "alarm":
        cron, zone = settings["cron"], settings.get("timezone", "UTC")
        if not isinstance(cron, str) or not isinstance(zone, str):
            raise InvalidInput("cron and timezone must be text")
        if any(term.split("-")[0].split("/")[0] == "0" for term in _month_terms(cron)):
            raise InvalidInput(
                f"cron {cron!r:.80} has the month 0, which is OpenWhisk's January; here months "
                "count from 1, so write their names, such as jan, which mean the same in both"
            )
        check_schedule(f"the trigger {alarm.name}", cron, zone, now)
    if alarm.feed == "interval":
        _whole(settings, "minutes", 1, MAX_INTERVAL_MINUTES)
    _whole(settings, "maxTriggers", -1, 2**31)
    if deletes(alarm) not in ("false", "true", "rules"):
        raise InvalidInput("deleteAfterFire must be false, true or rules")
    start = _instant(settings, "startDate")
    for name in ("date", "stopDate"):
        if (at := _instant(settings, name)) is None:
            continue
        if name in given and at <= now:
            raise InvalidInput(f"{name} must be in the future")
        if start is not None and at <= start:
            raise InvalidInput(f"{name} must be later than startDate")
    is_limited = alarm.feed == "alarm" and "stopDate" in given
    if is_limited and next(alarm_firings(replace(alarm, paused=False, fired=0), now), None) is None:
        raise InvalidInput("cron has no firing before stopDate")


def given_settings(feed: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick a feed's settings. As in OpenWhisk, empty text is no value unless it is the payload."""
    return {
        name: value
        for name in SETTINGS[feed]
        if (value := arguments.get(name)) is not None and (value != "" or name in _COMMON)
    }


def alarm_firings(alarm: Alarm, after: float) -> Iterator[datetime]:
    settings = alarm.settings
    start, stop = _instant(settings, "startDate"), _instant(settings, "stopDate") or _LAST_INSTANT
    most = _whole(settings, "maxTriggers", -1, 2**31)
    if alarm.paused or (most and 0 < most <= alarm.fired):
        return iter(())
    if alarm.feed == "alarm":
        since = after if start is None else max(after, start - 0.001)
        times = firings(settings["cron"], settings.get("timezone", "UTC"), since)
    elif alarm.feed == "interval":
        every_s = 60 * (_whole(settings, "minutes", 1, MAX_INTERVAL_MINUTES) or 1)
        first = alarm.created_at + FIRST_INTERVAL_S if start is None else start
        passed = 0 if after < first else int((after - first) // every_s) + 1
        times = (datetime.fromtimestamp(first + n * every_s, UTC) for n in count(passed))
    else:
        at = _instant(settings, "date") or 0.0
        times = iter([datetime.fromtimestamp(at, UTC)] if at > after else [])
    return takewhile(lambda each: each.timestamp() <= stop, times)


def counts_anew(alarm: Alarm, now: float) -> bool:
    """Whether the clock has been set back so far that the alarm should count from `now`."""
    if alarm.feed == "alarm":
        return must_count_anew(alarm.settings["cron"], alarm.through, now)
    return alarm.feed == "interval" and was_ahead(alarm.through, now)


def describe(alarm: Alarm) -> str:
    if alarm.feed == "interval":
        return f"every {alarm.settings['minutes']} min"
    return str(alarm.settings.get("cron", "once"))


def payload(alarm: Alarm) -> dict[str, Any]:
    given = alarm.settings.get("trigger_payload", {})
    return given if isinstance(given, dict) else {"payload": given}


def deletes(alarm: Alarm) -> str:
    return str(alarm.settings.get("deleteAfterFire", "false")).strip().lower()


def _month_terms(cron: str) -> list[str]:
    fields = cron.split()
    return fields[-2].split(",") if len(fields) >= 5 else []


def _whole(settings: Mapping[str, Any], name: str, least: int, most: int) -> int | None:
    if (given := settings.get(name)) is None:
        return None
    digits = str(given).removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 12) or not (
        least <= int(given) <= most
    ):
        raise InvalidInput(f"{name} must be a whole number from {least} to {most:,}")
    return int(given)


def _instant(settings: Mapping[str, Any], name: str) -> float | None:
    if (given := settings.get(name)) is None:
        return None
    try:
        if isinstance(given, str) and not given.strip().isdigit():
            moment = datetime.fromisoformat(given.strip())
            at = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        else:
            at = float(given) / 1000
    except (TypeError, ValueError, OverflowError):
        at = -1.0
    if not 0 <= at <= _LAST_INSTANT:
        raise InvalidInput(
            f"{name} must be milliseconds since 1970 or like 2030-01-31T23:59:00Z, "
            f"not {given!r:.60}"
        )
    return at
