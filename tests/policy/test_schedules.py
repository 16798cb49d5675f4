"""In 2026 Berlin's clocks skip 02:00-03:00 on 29 March, and repeat it on 25 October."""

from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.model.errors import InvalidInput
from roost.policy.schedules import check_schedule, firings, next_firing

BERLIN = "Europe/Berlin"


def at(text):
    return datetime.fromisoformat(f"2026-{text}").timestamp()


def following(expression, zone, after, count):
    """Each asked for from the one before, as the controller does."""
    return [after := next_firing(expression, zone, after) for _ in range(count)]


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("30 2 * * *", "03-29T00:00+01", ["03-29T03:00+02", "03-30T02:30+02"]),
        ("0 30 2 * * *", "03-29T00:00+01", ["03-29T03:00+02", "03-30T02:30+02"]),
        ("15 30 2 * * *", "03-29T00:00+01", ["03-29T03:00:15+02", "03-30T02:30:15+02"]),
        ("0,30 2,3 * * *", "03-29T00:00+01", ["03-29T03:00+02", "03-29T03:30+02"]),
        ("30 * * * *", "03-29T01:00+01", ["03-29T01:30+01", "03-29T03:30+02"]),
        ("30 2 * * *", "10-25T00:00+02", ["10-25T02:30+02", "10-26T02:30+01"]),
        ("0 30 2 * * *", "10-25T00:00+02", ["10-25T02:30+02", "10-26T02:30+01"]),
        ("30 2 * * *", "10-25T02:10+01", ["10-26T02:30+01"]),
        ("30 * * * *", "10-25T02:00+02", ["10-25T02:30+02", "10-25T02:30+01", "10-25T03:30+01"]),
        ("30 * * * *", "10-25T02:10+01", ["10-25T02:30+01", "10-25T03:30+01"]),
        ("*/30 2 * * *", "10-25T02:10+02", ["10-25T02:30+02", "10-25T02:00+01", "10-25T02:30+01"]),
        ("*/20 * * * * *", "10-25T02:59:30+02", ["10-25T02:59:40+02", "10-25T02:00+01"]),
        ("@hourly", "10-25T01:30+02", ["10-25T02:00+02", "10-25T02:00+01", "10-25T03:00+01"]),
        ("@daily", "10-24T12:00+02", ["10-25T00:00+02", "10-26T00:00+01"]),
    ],
)
def test_daylight_saving(expression, after, expected):
    assert following(expression, BERLIN, at(after), len(expected)) == list(map(at, expected))


# Hours before a change, among them one of half an hour and two at midnight.
near_a_change = st.sampled_from(
    [
        (BERLIN, at("03-29T00:00+01")),
        (BERLIN, at("10-25T00:00+02")),
        ("America/New_York", at("11-01T00:00-04")),
        ("Australia/Lord_Howe", at("04-05T00:00+11")),
        ("Australia/Lord_Howe", at("10-04T00:00+10:30")),
        ("America/Santiago", at("04-04T22:00-03")),
        ("America/Santiago", at("09-05T22:00-04")),
    ]
)
offsets_s = st.floats(0, 5 * 3600)


@given(near_a_change, st.sampled_from([0, 1, 2, 3, 23]), st.integers(0, 59))
def test_a_time_of_day_fires_once_a_day(change, hour, minute):
    zone, start = change
    times = following(f"{minute} {hour} * * *", zone, start - 3 * 86400, 6)
    days = [datetime.fromtimestamp(each, ZoneInfo(zone)).toordinal() for each in times]
    assert days == list(range(days[0], days[0] + 6))


@given(near_a_change, offsets_s, st.sampled_from([1, 5, 15, 30]))
def test_a_wildcard_goes_by_elapsed_time(change, offset_s, step):
    zone, start = change
    times = following(f"*/{step} * * * *", zone, start + offset_s, 12)
    assert 0 < times[0] - (start + offset_s) <= step * 60
    assert {after - before for before, after in pairwise(times)} == {step * 60}


@given(near_a_change, offsets_s, st.sampled_from(["30 2 * * *", "15 0-3 * * *", "*/20 1,2 * * *"]))
def test_the_firings_do_not_depend_on_when_one_asks(change, offset_s, expression):
    zone, start = change
    planned = (each.timestamp() for each in firings(expression, zone, start))
    now = start + offset_s
    assert next_firing(expression, zone, now) == next(each for each in planned if each > now)


@pytest.mark.parametrize(
    "expression", ["", "0 3 * *", "61 * * * *", "0 0 30 2 *", "*/0 * * * *", "@reboot", "0," * 200]
)
def test_a_schedule_that_cannot_fire_is_refused(expression):
    with pytest.raises(InvalidInput, match="nightly has the schedule"):
        check_schedule("nightly", expression, "UTC", at("01-01T00:00Z"))


@pytest.mark.parametrize("zone", ["", "Europe", "Mars/Olympus", "../UTC"])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(InvalidInput, match="unknown timezone"):
        check_schedule("nightly", "@daily", zone, at("01-01T00:00Z"))
