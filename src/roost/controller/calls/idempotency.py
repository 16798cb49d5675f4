"""Idempotency: a submission that is sent again finds the calls that it made the first time."""

import asyncio
import os
from collections.abc import Sequence
from weakref import WeakValueDictionary

from roost.controller.calls.calls import Calls
from roost.controller.records.transient_payloads import TransientPayloads
from roost.controller.shell import Shell
from roost.model.calls import Payload
from roost.model.errors import InvalidInput, Unavailable
from roost.records.calls import Record, StoredCall
from roost.scheduler.apps import worker_kind
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import DELAYED, DONE
from roost.scheduler.calls.submission import Submission
from roost.store.sql import Store

MAX_REMEMBERED_REPEATS = 10_000


class Idempotency:
    def __init__(
        self, calls: Calls, shell: Shell, store: Store, transient: TransientPayloads
    ) -> None:
        self._calls = calls
        self._shell = shell
        self._live = shell.view.calls
        self._store = store
        self._transient = transient
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # A random name for the period in which `_repeated` has every key that was sent again.
        self.term = os.urandom(8).hex()
        self._repeated: set[str | None] = set()

    def is_new(self, what: Submission, term: str | None) -> bool:
        """Whether a first submission can skip the look-up of its key in the store.

        It may have been delayed, and overtaken by its own repeat. If its sender knew the current
        term, any such repeat came to this controller and is in `_repeated`.
        """
        if what.idempotency_key in self._repeated:
            raise Unavailable("this submission was overtaken by its own repeat")
        return term == self.term

    async def submit_repeat(self, what: Submission, batch: Sequence[Payload]) -> list[LiveCall]:
        if len(self._repeated) >= MAX_REMEMBERED_REPEATS:
            self.term, self._repeated = os.urandom(8).hex(), set()
        self._repeated.add(what.idempotency_key)
        return await self.submit(what, batch)

    async def submit(self, what: Submission, batch: Sequence[Payload]) -> list[LiveCall]:
        key, version = what.idempotency_key, what.version
        assert key is not None
        async with self._locks.setdefault(key, asyncio.Lock()):
            await self._shell.commit()
            function = f"{version.app}.{what.function.name}"
            found = await self._store.find_calls(version.namespace, function, key)
            if not found:
                return self._calls.submit(what, batch)
        if found[0].record.fingerprint != what.fingerprint:
            raise InvalidInput("that idempotency key was used for a call with other arguments")
        # One that was running when the store was asked may have ended since.
        while ended := [c for c in found if not self._is_current(c.record)]:
            found = await self._store.find_calls(version.namespace, function, key)
            if any(
                c.record.id == ended[0].record.id and not self._is_current(c.record) for c in found
            ):
                raise Unavailable("the call is another controller's")
        return [self._live.get(call.record.id) or self._settled(what, call) for call in found]

    def _is_current(self, record: Record) -> bool:
        return record.is_final or record.is_delayed or record.id in self._live

    def _settled(self, what: Submission, call: StoredCall) -> LiveCall:
        kind = worker_kind(what.version, what.function, None)
        state = DONE if call.record.is_final else DELAYED
        return LiveCall(self._transient.with_result(call), call.record, kind, state=state)
