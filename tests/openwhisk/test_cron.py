"""Alarms' times beside those of the package that OpenWhisk reads `cron` with, from npm."""

import json
import subprocess
from datetime import datetime
from itertools import islice
from random import Random

import pytest

from daemons import program
from roost.model.errors import InvalidInput
from roost.openwhisk.activations.alarm_times import alarm_firings, check_alarm
from roost.records.whisk import Alarm

pytestmark = pytest.mark.long

FIRINGS = 4
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Sydney"]
SCRIPT = f"""
const {{ CronTime }} = require('cron')
const cases = JSON.parse(require('fs').readFileSync(0))
console.log(JSON.stringify(cases.map(([cron, zone, after]) => {{
  Date.now = () => after * 1000
  try {{
    return new CronTime(cron, zone).sendAt({FIRINGS}).map((at) => at.unix())
  }} catch {{
    return null
  }}
}})))
"""


@pytest.fixture(scope="module")
def openwhisk(tmp_path_factory):
    """The next firings of each case, or None where it is refused."""
    folder = tmp_path_factory.mktemp("cron")
    install = [program("npm"), "install", "--prefix", folder, "--ignore-scripts", "--no-audit"]
    subprocess.run([*install, "cron@1.8.2"], check=True, timeout=120)

    def firings(cases):
        command = [program("node"), "-e", SCRIPT]
        return json.loads(
            subprocess.check_output(command, input=json.dumps(cases), text=True, cwd=folder)
        )

    return firings


def roost(cron, zone, after):
    alarm = Alarm("default", "t", "alarm", {"cron": cron, "timezone": zone}, after, after)
    try:
        check_alarm(alarm, after, alarm.settings)
    except InvalidInput:
        return None
    return [at.timestamp() for at in islice(alarm_firings(alarm, after), FIRINGS)]


def field(rng, values, *, steps=True):
    def term():
        first, last = (values[n] for n in sorted(rng.sample(range(len(values)), 2)))
        step = rng.randint(1, 6)
        plain = [first, f"{first}-{last}", f"{first}-{last}/{step}"]
        return str(rng.choice(plain + [f"*/{step}", f"{first}/{step}"] * steps))

    return ",".join(term() for _ in range(rng.randint(1, 2)))


def case(rng):
    """One that avoids the listed differences."""
    weekdays = rng.choice([WEEKDAYS, range(7)])
    days = rng.choice([
        ("*", "*"),
        (field(rng, range(1, 29)), "*"),
        ("*", field(rng, weekdays, steps=False)),
        ("*", f"*/{rng.randint(1, 6)}"),
        (field(rng, range(1, 29), steps=False), field(rng, weekdays[1:], steps=False)),
    ])  # fmt: skip
    zone = rng.choice(ZONES)
    # Clocks change in the small hours.
    hours = field(rng, range(24)) if zone == "UTC" else field(rng, range(4, 24), steps=False)
    month = rng.choice(["*", f"*/{rng.randint(1, 6)}", field(rng, MONTHS)])
    seconds = [field(rng, range(60))] * rng.randint(0, 1)
    cron = " ".join([*seconds, field(rng, range(60)), hours, days[0], month, days[1]])
    return cron, zone, rng.randint(1_800_000_000, 1_900_000_000)


def test_but_for_the_listed_differences_alarms_fire_when_openwhisks_do(openwhisk):
    cases = [case(Random(seed)) for seed in range(500)]
    for each, expected in zip(cases, openwhisk(cases), strict=True):
        assert expected and roost(*each) == expected, each


def test_the_listed_differences(openwhisk):
    def instant(text):
        return text and datetime.fromisoformat(f"2027-{text}Z").timestamp()

    # After that instant in UTC, the first firing in Roost and in OpenWhisk.
    rows = [
        ("0 0 1 6 *", "UTC", "01-01T12:00", "06-01T00:00", "07-01T00:00"),
        ("0 0 2 0 *", "UTC", "01-01T12:00", None, "01-02T00:00"),
        ("0 0 1 12 *", "UTC", "01-01T12:00", "12-01T00:00", None),
        ("0 0 */2 * mon", "UTC", "01-01T12:00", "01-11T00:00", "01-03T00:00"),
        ("0 0 13 * 0-6", "UTC", "01-01T12:00", "01-02T00:00", "01-13T00:00"),
        ("0 0 * * 7", "UTC", "01-01T12:00", "01-03T00:00", None),
        ("0 0 * * mon/2", "UTC", "01-01T12:00", "01-03T00:00", "01-04T00:00"),
        ("0 0 * * fri-sun", "UTC", "01-01T12:00", None, "01-08T00:00"),
        ("0 0 31 feb *", "UTC", "01-01T12:00", None, "02-02T00:00"),
        ("30 2 * * *", "Europe/Berlin", "03-27T12:00", "03-28T01:00", "03-29T00:30"),
        ("30 2 * * *", "Europe/Berlin", "10-31T00:30", "11-01T01:30", "10-31T01:30"),
        ("@daily", "UTC", "01-01T12:00", "01-02T00:00", None),
    ]
    cases = [(cron, zone, instant(after)) for cron, zone, after, *_ in rows]
    for row, each, theirs in zip(rows, cases, openwhisk(cases), strict=True):
        firsts = [times and times[0] for times in (roost(*each), theirs)]
        assert firsts == list(map(instant, row[3:])), row
