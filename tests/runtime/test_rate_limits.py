"""A function's attempts begin no faster than its rate limit, wherever and however they run."""

import signal

import pytest

import roost
from harness import wait_for
from roost.model.settings.rate_limit import parse_rate_limit

APP = """
    import asyncio, os, time
    import roost

    def note():
        with open(os.environ["BEGINS"], "a") as file:
            print(time.monotonic(), file=file)

    ENV = {{"BEGINS": {file!r}}}

    @roost.function(rate_limit="4/s", env=ENV, setup=lambda: time.sleep(1), retries=1)
    def flaky(_):
        note()
        assert roost.current_call().attempt == 2

    @roost.function(rate_limit="4/s", env=ENV, concurrency=20)
    async def gather(_):
        note()
        while len(open(os.environ["BEGINS"]).readlines()) < 10:
            await asyncio.sleep(0.05)

    @roost.function(rate_limit="2/h")
    def rare():
        pass
"""
# A function notes its time a little after it has begun, and much later on a crowded machine.
LEEWAY_S = 0.5


@pytest.mark.parametrize(
    ("text", "limit"),
    [("10/s", (10, 1)), (" 30 / m", (30, 60)), ("0.5/s", (1, 2)), ("1/d", (1, 86_400))],
)
def test_a_rate_is_calls_in_a_period(text, limit):
    assert parse_rate_limit(text) == limit


@pytest.mark.parametrize("text", [10, "10", "0/s", "-1/s", "0.5/d", "2000000/s", "1/week", "٣/s"])
def test_a_bad_rate_is_refused_with_the_forms_that_work(text):
    with pytest.raises(roost.InvalidInput, match='like "10/s"'):
        roost.function(rate_limit=text)


@pytest.mark.long
@pytest.mark.parametrize(("name", "count"), [("flaky", 5), ("gather", 10)])
def test_it_holds_through_slow_starts_and_retries_and_does_not_cap_running_calls(user, name, count):
    file = user.folder / "begins"
    user.serve("--nodes", 2).deploy(APP.format(file=str(file)))
    user.python(f"import roost; list(roost.Function.lookup('app.{name}').map(range({count})))")
    begins = sorted(map(float, file.read_text().split()))
    assert len(begins) == 10
    assert begins[8] - begins[0] > 2 - LEEWAY_S


@pytest.mark.long
def test_it_outlasts_a_crash_and_explain_names_it(user):
    server = user.serve()
    server.deploy(APP.format(file=""))
    for _ in range(2):
        assert server.call("app.rare")["status"] == "succeeded"
    server.stop(signal.SIGKILL)
    server = user.serve()
    call = server.spawn("app.rare")
    wait_for(lambda: "2 of its calls may begin in 3600 s" in user.roost("explain", call).stdout)
    assert server.get(f"/v1/calls/{call}")["status"] == "queued"
