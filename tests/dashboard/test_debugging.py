"""From a failed call to its arguments, its attempts and a debugger."""

import os
import signal
from subprocess import PIPE

import pytest
from playwright.sync_api import expect

from dashboard.sample import MARKUP, bearer, card, go, new_namespace

pytestmark = pytest.mark.long

SECRET = "correct-horse-battery"
APP = """
    import dataclasses, os, time
    import roost

    class Hostile:
        def __repr__(self):
            os._exit(1)

    @dataclasses.dataclass
    class Order:
        number: int
        card: str = dataclasses.field(repr=False)

    @roost.function(secrets=["KEY"])
    def fail(value, password=None):
        local = len(value)
        raise ValueError("no good")

    @roost.function(timeout_s=0.05, env={"STAGE": "prod"})
    def stuck(value):
        print(os.environ["STAGE"], flush=True)
        time.sleep(60)

    @roost.function
    def large(until):
        while not os.path.exists(until):
            time.sleep(0.01)
        return bytes(2 << 20)

    @roost.function
    def pipeline(until):
        first = large.spawn(until)
        second = fail.spawn(first.ref)
        open(until, "w").close()
        try:
            second.result()
        except ValueError:
            return first.id, second.id

    @roost.function(concurrency=2)
    async def fail_later(value):
        raise ValueError

    @roost.function(batch=4)
    def fail_together(value):
        raise ValueError

    @roost.function(keep_payloads=False)
    def private(value):
        return 1 / value

    @roost.function(retries=2, retry_backoff_s=0.05)
    def flaky():
        print("try", attempt := roost.current_call().attempt)
        raise KeyError(f"number {attempt}")

    @roost.function
    def give(what):
        return {"nan": float("nan"), "bytes": b"ab", "large": bytes(3 << 20)}[what]

    @roost.function
    def drive(what):
        odd = [Hostile(), Order(7, "4111"), list(range(10**5))]
        call = give.spawn(what) if what != "odd" else fail.spawn(odd, "hunter2")
        try:
            call.result()
        except ValueError:
            pass
        return call.id

    @roost.function
    def parse(n, flag):
        try:
            assert n != 2 and (n % 2 or n < 100) or os.path.exists(flag), "inner reason"
        except AssertionError as error:
            raise (KeyError if n == 2 else OSError)("cannot give") from error

    @roost.function
    def parse_all(flag, count):
        list(parse.map(range(count), kwargs={"flag": flag}, return_exceptions=True))

    @roost.function
    def chatter(until):
        for n in range(9000):
            print(f"line {n}".ljust(99))
        print("10%\\r55%\\r\\x1b[32m100%\\x1b[0m", flush=True)
        while not os.path.exists(until):
            time.sleep(0.01)
"""


@pytest.fixture(scope="module", autouse=True)
def bugs(server):
    server.user.roost("secret", "set", "KEY", stdin=SECRET)
    server.deploy(APP, "bugs")


def arguments_of(server, call_id):
    return server.get(f"/v1/calls/{call_id}/explain")["arguments"]


def test_the_view_of_arguments_is_short_and_gives_nothing_away(server):
    odd = server.call("bugs.drive", what="odd")["result"]
    assert arguments_of(server, odd) == (
        "value=[<Hostile>, Order(number=7), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, … 99,990 more]], "
        "password=<hidden>"
    )
    assert "Arguments: value=[<Hostile>" in server.user.roost("explain", odd).stdout
    shown = arguments_of(server, server.call("bugs.fail", value=[SECRET, "x" * 190 + SECRET])["id"])
    assert "[secret KEY]" in shown and "correct" not in shown
    wide = [[["x" * 300] * 10] * 10] * 10
    assert len(arguments_of(server, server.call("bugs.fail", value=wide)["id"])) < 1500
    for name in ("fail_later", "fail_together"):
        assert arguments_of(server, server.call(f"bugs.{name}", value=1)["id"]) == "value=1"
    assert arguments_of(server, server.call("bugs.private", value=0)["id"]) is None


def test_rerun_stops_at_the_exception_and_runs_mended_code(server):
    user, odd = server.user, server.call("bugs.drive", what="odd")["result"]
    debugged = user.roost("rerun", odd, "--pdb", stdin="p local, len(value[2])\nq\n", status=1)
    assert "(3, 100000)" in debugged.stdout and "ValueError: no good" in debugged.stderr
    assert "set KEY here" in debugged.stderr
    mended = user.write("mended.py", APP.replace('raise ValueError("no good")', "return local"))
    assert user.json("rerun", server.call("bugs.fail", value="ab")["id"], mended) == {"result": 2}
    private = server.call("bugs.private", value=0)["id"]
    assert "keep_payloads=False" in user.roost("rerun", private, status=2).stderr
    invoker = server.request("POST", "/v1/tokens", {"app": "bugs"}).json["token"]
    for token, status in ((new_namespace(server, "other"), 404), (invoker, 403)):
        reply = server.request("GET", f"/v1/sdk/calls/{odd}/arguments", None, bearer(token))
        assert reply.status == status


def test_rerun_has_an_input_that_came_straight_from_another_call(server, tmp_path):
    first, second = server.call("bugs.pipeline", until=str(tmp_path / "open"))["result"]
    server.final(first)
    debugged = server.user.roost("rerun", second, "--pdb", stdin="p local\nq\n", status=1)
    assert str(2 << 20) in debugged.stdout


def test_rerun_shows_what_a_killed_call_was_given_and_where_it_is_stuck(server):
    call = server.call("bugs.stuck", value="\x1b[2J")["id"]
    rerun = server.user.start("rerun", call, "--pdb", stdin=PIPE, start_new_session=True)
    assert rerun.stdout.readline() == "prod\n"
    os.killpg(rerun.pid, signal.SIGINT)
    stdout, stderr = rerun.communicate("p len(value)\nq\n", timeout=60)
    assert "Running stuck(value='\\x1b[2J')" in stderr and "(Pdb) 4" in stdout


def test_a_calls_page_has_its_arguments_attempts_result_and_log(server, page, tmp_path):
    go(page, f"calls/{server.call('bugs.fail', value=MARKUP)['id']}")
    expect(card(page, "Arguments")).to_contain_text(f"value='{MARKUP}'")

    go(page, f"calls/{server.call('bugs.flaky')['id']}")
    expect(card(page, "Logs")).to_contain_text("Attempt 1try 1\nAttempt 2try 2\nAttempt 3try 3")
    second = card(page, "Earlier attempts").get_by_role("listitem").nth(1)
    for shown in ("then backing off", "running", "in flaky", "number 2"):
        expect(second).to_contain_text(shown)

    go(page, f"calls/{server.call('bugs.private', value=1)['id']}")
    expect(card(page, "Result")).to_contain_text("keep_payloads=False")
    for what, note in {"nan": "NaN", "bytes": "base64", "large": "3.0 MB"}.items():
        go(page, f"calls/{server.call('bugs.drive', what=what)['result']}")
        expect(card(page, "Result")).to_contain_text(note)

    go(page, f"calls/{server.spawn('bugs.chatter', until=str(tmp_path / 'open'))}")
    log = page.get_by_role("group", name="Logs")
    expect(log).to_contain_text("line 8999 100%")
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2
    (tmp_path / "open").touch()


def test_failures_are_found_from_their_job_their_parent_and_any_words(server, page, tmp_path):
    parent = server.call("bugs.parse_all", flag=str(tmp_path / "mended"), count=220)["id"]
    failed = server.get(f"/v1/calls?parent={parent}&status=failed&limit=99")["calls"]
    third = next(call for call in failed if call["job_index"] == 2)
    go(page, f"calls/{parent}")
    expect(card(page, "Calls that it made")).to_contain_text("220 calls: ")
    expect(card(page, "Calls that it made")).to_contain_text("61 failed")

    # `give` also names a function, and `inner` is only in a chained cause.
    for words in ("give keyerror", "KeyError inner", "parse n=2,"):
        found = server.get(f"/v1/dashboard/calls?q={words.replace(' ', '+')}")["calls"]
        assert [call["id"] for call in found] == [third["id"]]
    go(page, "calls?q=give")
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name=third["id"]).click()
    expect(card(page, "Arguments")).to_contain_text("n=2")
    page.go_back()
    expect(page.get_by_role("link", name=third["id"])).to_be_in_viewport()

    go(page, f"jobs/{third['job']}")
    expect(card(page, "Failed inputs")).to_contain_text("60 raised OSError")
    expect(page.get_by_role("group", name="raised KeyError")).to_contain_text(f"2{third['id']}n=2")
    expect(page.get_by_role("group", name="220 calls on node-1")).to_be_visible()
    (tmp_path / "mended").touch()
    server.user.roost("retry", third["job"])
    page.reload()
    expect(card(page, "Progress")).to_contain_text("completed by retries")
