"""A server whose clock ran ahead, and was corrected."""

import sys
import time
from datetime import datetime

import pytest
from wsk import Wsk

from harness import wait_for
from runtime.support import deploy_app, spawn_with

pytestmark = pytest.mark.long

DAY_S = 86_400
WITH_CLOCK = """
import os, time
true_ns = time.time_ns
time.time_ns = lambda: true_ns() + os.stat({!r}).st_size * 10**9
time.time = lambda: time.time_ns() / 1e9
from roost.cli.main import main
main()
"""
APP = """
    @roost.function(schedule="* * * * * *")
    def tick():
        pass

    @roost.function
    def fail():
        raise ValueError
"""


class Clock:
    def __init__(self, user, ahead_s):
        self._file = user.folder / "ahead"
        self.set_ahead(ahead_s)
        self.command = [sys.executable, "-c", WITH_CLOCK.format(str(self._file))]

    def set_ahead(self, seconds):
        with self._file.open("a") as file:
            file.truncate(seconds)


def last_firings(server):
    listings = [
        server.request("GET", "/v1/schedules", None, {"Roost-Namespace": namespace}).json
        for namespace in ("default", "team")
    ]
    last_calls = [each["last_call"] for listing in listings for each in listing["schedules"]]
    times = [each["scheduled_at"] for each in last_calls if each]
    return [datetime.fromisoformat(each).timestamp() for each in times]


def wait_for_firings(server, ahead_s):
    """Of the schedule and of the alarm."""
    wait_for(lambda: [abs(t - time.time() - ahead_s) < 60 for t in last_firings(server)] == [1, 1])


def test_schedules_and_alarms_fire_again_and_a_backoff_ends(user):
    clock = Clock(user, 2 * DAY_S)
    server = user.serve(command=clock.command)
    deploy_app(server, "app", APP)
    wsk = Wsk(server, "team")
    wsk.action("echo", "def main(args):\n    return args\n")
    wsk.ok("PUT", "triggers/t")
    wsk.ok("PUT", "rules/r", {"trigger": "/_/t", "action": "/_/echo"})
    alarm = {"lifecycleEvent": "CREATE", "triggerName": "/_/t", "cron": "* * * * * *"}
    wsk.result("/whisk.system/alarms/alarm", alarm | {"authKey": wsk.auth})
    wait_for_firings(server, 2 * DAY_S)

    clock.set_ahead(DAY_S)
    wait_for_firings(server, DAY_S)

    failing = spawn_with(server, "app.fail", {"retries": 1, "retry_backoff_s": 1})
    wait_for(lambda: server.get(f"/v1/calls/{failing}")["attempts"])
    server.stop()
    server = user.serve()
    wait_for_firings(server, 0)
    assert server.final(failing)["attempts"] == 2


def test_a_small_correction_repeats_no_firing(user):
    clock = Clock(user, 2)
    server = user.serve(command=clock.command)
    deploy_app(server, "app", APP)

    def firings():
        return [each["scheduled_at"] for each in server.get("/v1/calls")["calls"]]

    before = wait_for(lambda: len(firings()) >= 2 and firings())
    clock.set_ahead(0)
    after = wait_for(lambda: len(firings()) >= len(before) + 2 and firings())
    assert after == sorted(set(after), reverse=True)


def test_a_ticket_from_the_future_is_refused(machines):
    clock = Clock(machines.user("server"), DAY_S)
    server = machines.serve("server", command=clock.command)
    ticket = server.request("POST", "/v1/tickets", {}).json["ticket"]
    clock.set_ahead(0)
    refused = machines.user("node").roost("node", "--join", ticket, status=2).stderr
    assert "clock was wrong" in refused
