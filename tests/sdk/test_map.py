"""`map`: order, laziness, errors, cancelling and progress."""

import io
import itertools
import os
import pty
import re
import select
import signal
import sys
import threading
from contextlib import suppress

import pytest

import roost
from harness import wait_for
from roost.sdk.calls import inputs, mapping

HOLD = """
import sys, roost
hold = roost.Function.lookup("shop.hold")
for result in hold.map([None, sys.argv[1]]):
    print(result)
"""


def start_python(server, source, *args, **options):
    return server.user.start("-c", source, *args, command=[sys.executable], **options)


def holds(server, limit):
    return server.get(f"/v1/calls?function=shop.hold&limit={limit}")["calls"]


def final_statuses(server, count):
    return [server.final(each["id"])["status"] for each in reversed(holds(server, count))]


def test_results_come_in_order_over_several_iterables(shop, deployed):
    assert list(shop("later").map([], [1])) == []
    assert list(shop("later").map([1, 2, 3], iter([0.2, 0, 0, 0]))) == [1, 2, 3]
    calls = deployed.get("/v1/calls?limit=3")["calls"]
    assert deployed.get(f"/v1/calls?job={calls[0]['job']}")["calls"] == calls
    assert list(shop("same").map(range(1500))) == list(range(1500))


def test_inputs_and_results_of_mixed_sizes_stay_matched(shop):
    inputs = [bytes([n]) * size for n, size in enumerate([1, 3_000_000, 40_000, *[900_000] * 12])]
    intact = list(shop("same").map(inputs)) == inputs
    assert intact


def test_an_endless_input_is_read_only_so_far_ahead(shop):
    numbers = itertools.count()
    results = shop("same").map(numbers)
    assert list(itertools.islice(results, 5)) == [0, 1, 2, 3, 4]
    results.close()
    assert next(numbers) <= mapping.MAX_WINDOW + mapping.BATCH_CALLS


def test_reading_stops_while_the_first_result_is_missing(shop, monkeypatch, tmp_path):
    monkeypatch.setattr(mapping, "MAX_WINDOW", 20)
    monkeypatch.setattr(mapping, "BATCH_CALLS", 5)
    read = itertools.count()
    inputs = (None if number else str(tmp_path / "go") for number in read)
    poll = mapping.client.poll

    def release_once_nothing_else_is_left(ids, wait_s):
        if len(ids) == 1 and wait_s:
            (tmp_path / "go").touch()
        return poll(ids, wait_s)

    monkeypatch.setattr(mapping.client, "poll", release_once_nothing_else_is_left)
    assert next(shop("hold").map(inputs)) == "released"
    assert 20 <= next(read) < 25


def test_an_error_is_tied_to_its_input(shop):
    results = shop("divide").map([6, 7, 8], [2, 0, 2])
    assert next(results) == 3
    with pytest.raises(ZeroDivisionError) as failure:
        next(results)
    assert (failure.value.roost_index, failure.value.roost_input) == (1, (7, 0))
    assert failure.value.__notes__ == ["from shop.divide.map, input 1: (7, 0)"]


def test_return_exceptions_keeps_going(shop):
    results = list(shop("divide").map(["a", threading.Lock(), 3], return_exceptions=True))
    assert [type(each) for each in results] == [TypeError, roost.InvalidInput, int]
    assert (results[0].roost_input, results[1].roost_index) == ("a", 1)


def test_an_input_that_raises_does_so_after_the_results_before_it(shop):
    results = shop("same").map((6 // n for n in (1, 2, 0, 3)), return_exceptions=True)
    assert [next(results), next(results)] == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_map_that_is_never_read_warns(shop):
    with pytest.warns(RuntimeWarning, match="ran nothing"):
        shop("same").map([1])


@pytest.fixture
def one_batch(monkeypatch):
    """However slow the machine, all inputs are sent before the first result."""
    monkeypatch.setattr(inputs, "BATCH_GATHER_S", 600)


def test_leaving_the_loop_cancels_the_rest(shop, deployed, one_batch):
    for _ in shop("hold").map([None, "/nowhere", "/nowhere"]):
        break
    assert final_statuses(deployed, 3) == ["succeeded", "cancelled", "cancelled"]


def test_an_error_cancels_the_rest(shop, deployed, one_batch):
    with pytest.raises(TypeError):
        list(shop("hold").map([1.5, "/nowhere"]))
    assert final_statuses(deployed, 2) == ["failed", "cancelled"]


@pytest.mark.parametrize("call", ["list(hold.map(['/nowhere']))", "hold.remote('/nowhere')"])
def test_ctrl_c_cancels(deployed, call):
    before = [each["id"] for each in holds(deployed, 1)]
    source = f"import roost; hold = roost.Function.lookup('shop.hold'); {call}"
    process = start_python(deployed, source)
    wait_for(lambda: [each["id"] for each in holds(deployed, 1)] != before)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    assert final_statuses(deployed, 1) == ["cancelled"]


def test_a_full_queue_only_slows_the_caller(user):
    user.serve("--max-queue", 2, "--max-workers", 1).deploy(
        "import roost\n@roost.function\ndef double(n): return 2 * n"
    )
    source = """
        import roost
        double = roost.Function.lookup("app.double")
        calls = [double.spawn(n) for n in range(10)]
        print(sum(double.map(range(50))), sum(call.result() for call in calls))
    """
    assert user.python(source).stdout == "2450 90\n"


def test_progress_on_a_pipe_is_plain_lines(deployed, tmp_path):
    process = start_python(deployed, HOLD, tmp_path / "go")
    first = process.stderr.readline()
    (tmp_path / "go").touch()
    assert process.stdout.read() == "released\n" * 2
    lines = (first + process.stderr.read()).splitlines()
    assert all(re.fullmatch(r"shop.hold: [012]/2 done in [\d.]+ s", line) for line in lines)
    assert ": 2/2" in lines[-1] and ": 2/2" not in first


def test_progress_on_a_terminal_is_one_line_that_prints_do_not_join(deployed, tmp_path):
    terminal, device = pty.openpty()
    process = start_python(deployed, HOLD, tmp_path / "go", stdout=device, stderr=device)
    os.close(device)
    shown = b""
    # Reading fails once the process has closed its end.
    with open(terminal, "rb", buffering=0) as screen, suppress(OSError):
        while select.select([screen], [], [], 60)[0]:
            shown += screen.read(4096)
            if b"1/2 [##########..........]" in shown:
                (tmp_path / "go").touch()
    assert process.wait(60) == 0
    *prints, last = [line.rpartition("\r\x1b[K")[2] for line in shown.decode().split("\r\n")[:-1]]
    assert prints == ["released"] * 2
    assert last.startswith("shop.hold: 2/2 [####################] done")


def test_progress_can_be_forced_or_silenced(shop, monkeypatch):
    monkeypatch.setattr("roost.sdk.calls.progress.PLAIN_AFTER_S", 0)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    assert list(shop("later").map([1], [0.1], progress=False)) == [1]
    assert sys.stderr.getvalue() == ""
    list(shop("divide").map(iter([1, "a"]), return_exceptions=True, progress=True))
    assert sys.stderr.getvalue().endswith("s, 1 failed\n")
