"""Which functions a page reads again, when it has time for only one at each request."""

import asyncio
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest

from roost.api.dashboard import recent
from roost.store.windows import Window

KEYS = [("default", name) for name in "abc"]


@pytest.fixture
def page(monkeypatch):
    """`page.load(after_s)` gives the names that it has read anew, and those that it shows."""
    clock, reads = SimpleNamespace(now_s=0.0), []
    monkeypatch.setattr(recent, "time", SimpleNamespace(monotonic=lambda: clock.now_s))

    async def call_window(which, *_):
        reads.append(which.function)
        clock.now_s += 2 * recent.READ_FOR_S
        return Window([], None)

    counts = defaultdict(lambda: SimpleNamespace(calls=Counter()))
    reader = recent.Recent(
        SimpleNamespace(
            store=SimpleNamespace(call_window=call_window),
            catalog=SimpleNamespace(current_function=lambda *_: None),
            view=SimpleNamespace(lanes=(), profiles={}),
            metrics=SimpleNamespace(functions=counts),
        )
    )

    def load(after_s):
        clock.now_s += after_s
        reads.clear()
        shown = asyncio.run(reader.read(KEYS))
        return "".join(reads), "".join(name for _, name in shown)

    assert [load(0) for _ in KEYS] == [("a", "a"), ("b", "ab"), ("c", "abc")]
    return SimpleNamespace(load=load, counts=counts)


def test_a_function_that_begins_to_fail_is_read_first(page):
    for key, status in zip(KEYS, ("succeeded", "succeeded", "failed"), strict=True):
        page.counts[key].calls[status] += 1
    assert page.load(5) == ("c", "abc")


def test_what_changed_while_no_page_was_open_is_not_shown_as_current(page):
    for key in KEYS[1:]:
        page.counts[key].calls["failed"] += 1
    assert page.load(3600) == ("b", "ab")
    assert page.load(0.25) == ("c", "abc")
