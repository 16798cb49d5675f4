"""`roost.inline()`: remote calls that run in this process, for tests and notebooks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from roost.sdk.context import context

if TYPE_CHECKING:
    from roost.sdk.client import Target
    from roost.sdk.outcome import Outcome


@contextmanager
def inline() -> Iterator[None]:
    """Within the block, `remote`, `spawn` and `map` run in this process, with no server.

    Values are still pickled, each `setup` is called once, and `retries` apply, without waiting.
    Limits, schedules and secrets do not; set the environment variables yourself.
    """
    before, context.inline = context.inline, InlineCalls()
    try:
        yield
    finally:
        context.inline = before


class InlineCalls:
    def __init__(self) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._set_up: set[object] = set()

    def run(self, target: Target, arguments: bytes) -> Outcome:
        from roost.sdk.client import new_key
        from roost.sdk.outcome import Outcome
        from roost.wire import values

        function = target.inline
        assert function is not None
        if function._setup is not None and function._setup not in self._set_up:
            _finished(function._setup())
            self._set_up.add(function._setup)
        call_id = new_key()
        for _ in range(1 + int(target.options.get("retries", function._settings["retries"]))):
            decoded: Any = values.loads(arguments)
            try:
                data = values.dumps(_finished(function(*decoded[0], **decoded[1])))
                outcome = Outcome(call_id, "succeeded", None, "pickle", data)
                break
            except Exception as error:
                outcome = Outcome(call_id, "failed", None, None, b"", error)
        self.outcomes[call_id] = outcome
        return outcome


def _finished(value: Any) -> Any:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    if not asyncio.iscoroutine(value):
        return value
    # In a thread, since a notebook's own event loop is already running.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, value).result()
