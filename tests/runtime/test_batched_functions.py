"""Functions with `batch=`, which get lists while their callers send single items."""

import itertools
import os
import signal

import pytest

from runtime.support import (
    cancel,
    deploy_app,
    failure,
    output,
    refused_deploy,
    result,
    spawn_with,
    status,
    write_app,
)

APP = """
    @roost.function(batch=8, max_workers=1, retry_backoff_s=0, {options})
    def shout(word: list[str], *, times: list[int] = 1):
        print("words:", *(each[:9] for each in word))
        for each in word:
            if each.startswith("/"):
                wait_at(each)
        if "poison" in word:
            raise ValueError("poisoned")
        if "short" in word:
            word = word[1:]
        return [KeyError(w) if w == "bad" else w.upper() * n for w, n in zip(word, times)]
"""
NUMBERS = itertools.count()


@pytest.fixture
def batch(server, gate):
    """Queues items behind one that holds the only worker, and then lets them run."""
    app = f"app{next(NUMBERS)}"

    def run(*items, options="", **headers):
        deploy_app(server, app, APP.format(options=options))
        server.spawn(f"{app}.shout", word=gate)
        gate.reached()
        given = [each if isinstance(each, dict) else {"word": each} for each in items]
        calls = [spawn_with(server, f"{app}.shout", headers, **each) for each in given]
        gate.open()
        return calls

    yield run
    server.request("DELETE", f"/v1/apps/{app}")


def test_each_item_has_its_own_record_and_a_bad_one_fails_alone(server, batch):
    calls = batch("a", {"word": "b", "times": 2}, "bad", {"word": 5}, {}, "c")
    a, b, bad, mistyped, missing, c = records = [server.final(call) for call in calls]
    assert [result(each) for each in (a, b, c)] == ["A", "BB", "C"]
    assert failure(bad)["type"] == "KeyError"
    assert failure(mistyped)["kind"] == failure(missing)["kind"] == "bad_arguments"
    assert all(each["batch"] == {"size": 6, "first_call": a["id"]} for each in records)
    assert a["usage"] == c["usage"] and a["usage"]["shared"]
    assert output(server, c["id"]) == "words: a b bad c\n"


def test_a_batch_keeps_to_its_limit_whatever_its_items_weigh(server, batch):
    words = [letter * size for letter in "abcde" for size in (30_000, 100_000)]
    records = [server.final(call) for call in batch(*words)]
    assert [result(each) for each in records] == [word.upper() for word in words]
    assert [each["batch"]["size"] for each in records] == [8] * 8 + [2] * 2


@pytest.mark.parametrize(("word", "why"), [("poison", "poisoned"), ("short", "returned")])
@pytest.mark.parametrize("retries", [0, 1])
def test_a_batch_that_fails_is_tried_again_one_by_one(server, batch, word, why, retries):
    a, bad, b = map(server.final, batch("a", word, "b", retries=retries))
    assert why in failure(bad)["message"]
    if retries:
        assert (result(a), result(b), a["attempts"], a["batch"]["size"]) == ("A", "B", 2, 1)
    else:
        assert failure(a) == failure(b) == failure(bad)


def test_a_crash_or_a_timeout_ends_all_of_its_items(server, batch, other_gate):
    calls = batch("a", other_gate, "b", timeout_s=1, retries=1)
    os.kill(other_gate.reached()[0], signal.SIGKILL)
    a, held, b = map(server.final, calls)
    assert (result(a), result(b), failure(held)["kind"]) == ("A", "B", "timeout")
    assert a["attempts"] == b["attempts"] == 2


@pytest.mark.parametrize("wanted", [True, False])
def test_a_batch_runs_on_while_any_item_is_wanted(server, batch, other_gate, wanted):
    first, second = batch(other_gate, "b")
    other_gate.reached()
    server.request("POST", f"/v1/calls/{first}/cancel?wait=0")
    if wanted:
        other_gate.open()
        assert result(server.final(second)) == "B"
    else:
        assert cancel(server, second)["status"] == status(server, first) == "cancelled"


def test_a_rate_limit_counts_items(server, batch):
    calls = batch(*"abcde", options="rate_limit='4/h'")
    assert [server.final(call)["batch"]["size"] for call in calls[:3]] == [3] * 3
    assert [cancel(server, call)["attempts"] for call in calls[3:]] == [0, 0]


def test_a_lone_call_does_not_wait_for_company(server):
    deploy_app(server, "lone", APP.format(options="batch_wait_s=3600"))
    assert all(result(server.call("lone.shout", word="a")) == "A" for _ in range(30))


def test_maps_and_inline_calls_send_single_items(server):
    source = """
        import numpy

        @roost.function(batch=16)
        async def add(x, y):
            await asyncio.sleep(0.005)
            return numpy.stack([numpy.add(x, y), [len(x)] * len(x)], axis=1)

        def main():
            sums, sizes = zip(*add.map(range(500), range(500)))
            assert sums == tuple(range(0, 1000, 2)) and sum(sizes) / 500 > 8
            with roost.inline():
                print(add.remote(1, y=2).tolist())
    """
    assert server.user.roost("run", write_app(server.user, "maps", source)).stdout == "[3, 1]\n"


@pytest.mark.parametrize(
    ("options", "rest", "why"),
    [
        ("batch=2", "f(*items): pass", "no *args"),
        ("batch=2", "f(self, x): pass", "the method f"),
        ("batch=2", "f(x): yield", "is a generator"),
        ("batch=2, concurrency=2", "f(x): pass", "one batch at a time"),
        ("batch_wait_s=1", "f(x): pass", "needs batch"),
    ],
)
def test_a_mistake_is_named(server, options, rest, why):
    assert why in refused_deploy(server, "mistaken", f"@roost.function({options})\ndef {rest}")
