"""Gives calls the results that their arguments refer to, and stores what clients put."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import suppress

from roost.bus.supervision import report
from roost.controller.calls.calls import Calls
from roost.controller.calls.queries import MAX_REPLY_BYTES, Queries
from roost.controller.jobs.jobs import Jobs
from roost.controller.records.transient_payloads import TransientPayloads
from roost.controller.shell import Shell
from roost.model.calls import PUT_FUNCTION, Failure, Payload, format_id
from roost.model.errors import InvalidInput, NotFound, RoostError, Unavailable
from roost.model.internal_errors import describe_internal_error
from roost.model.limits import INLINE_ARGUMENT_BYTES, MAX_CALLS_PER_REQUEST
from roost.records.calls import NOT_KEPT, Batch, Record, StoredCall
from roost.scheduler import events
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.holds import hold_after_reading
from roost.scheduler.calls.states import PARKED, WAITING
from roost.scheduler.effects import Gather
from roost.store.blobs.files import Blobs
from roost.store.sql import Store
from roost.wire import inputs

# Between tries while the store is away, or while a retried input has no call yet.
RETRY_S = 0.2
_INPUT = "its input, call "
_NOT_STORED = "its value has been deleted, for its age or to make room, or was not to be kept"

# Raises if a caller may not read this call.
Check = Callable[[Record], None]


class References:
    def __init__(
        self,
        shell: Shell,
        store: Store,
        blobs: Blobs,
        calls: Calls,
        queries: Queries,
        jobs: Jobs,
        transient: TransientPayloads,
    ) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self._shell = shell
        self._live = shell.view.calls
        self._store = store
        self._blobs = blobs
        self._calls = calls
        self._queries = queries
        self._jobs = jobs
        self._transient = transient
        shell.effect_handlers[Gather] = self._start_gathering

    # What clients ask.

    async def put(self, namespace: str, value: Payload, parent: int | None) -> int:
        """Store a value as the result of a call that nothing runs, and return that call's id."""
        producer = self._live.get(parent or 0)
        is_nested = producer is not None and producer.record.namespace == namespace
        call = self._calls.open(namespace, PUT_FUNCTION, parent if is_nested else None)
        if not call.record.is_final:
            self._calls.close(call, value)
        await self._queries.acknowledge(call)
        return call.record.id

    async def take(self, batch: list[Payload], check: Check, *, to_store: bool) -> list[Payload]:
        """Check a submission's references, and give its calls the results that exist already."""
        ids = {each for arguments in batch for each in arguments.refs}
        live = [self._live[each] for each in ids if each in self._live]
        for call in live:
            check(call.record)
            if to_store and not call.record.is_referenced:
                # Until the input that waits in the store has a call, nothing else keeps it.
                self._calls.annotate(call, is_referenced=True)
        ready = {}
        async for producer in self._read(ids - {call.record.id for call in live}):
            check(producer.record)
            if producer.record.status == "succeeded":
                ready[producer.record.id] = await self._as_input(producer)
        return [await self._attach(arguments, ready) for arguments in batch]

    async def release(self, ids: Sequence[int], check: Check) -> None:
        """Note that no client refers to these calls any more, so a full store may delete them."""
        ended = [each for each in ids if each not in self._live]
        for call in [self._live[each] for each in ids if each in self._live]:
            with suppress(RoostError):
                check(call.record)
                if call.record.is_final:
                    self._calls.note_released(call.record)
                elif not call.record.is_found:
                    self._calls.annotate(call, is_released=True)
        for stored in await self._store.list_calls(ended) if ended else ():
            with suppress(RoostError):
                check(stored.record)
                if stored.record.is_final:
                    self._calls.note_released(stored.record)

    async def keep(self, ids: Sequence[int], check: Check) -> None:
        """Keep these calls for a client that has looked them up, even if read or released."""
        ended = [each for each in ids if each not in self._live]
        for call in [self._live[each] for each in ids if each in self._live]:
            check(call.record)
            if not (call.record.is_final or call.record.is_found):
                self._calls.annotate(call, is_found=True, is_released=False)
        holds = []
        for stored in await self._store.list_calls(ended) if ended else ():
            check(record := stored.record)
            if not record.is_final:
                continue
            self._calls.note_unread(record)
            if (hold := hold_after_reading(record)) is not None:
                holds.append(hold)
        if holds:
            await self._store.write(Batch(holds=holds))

    # Calls that wait.

    def _start_gathering(self, effect: Gather) -> None:
        self.tasks.add(task := asyncio.create_task(self._gather(effect.call)))
        task.add_done_callback(self.tasks.discard)

    async def _gather(self, call: LiveCall) -> None:
        # By the call that it refers to: the call that has stored that result.
        producers: dict[int, int] = {}
        while call.state is WAITING:
            try:
                await self._try_to_gather(call, producers)
            except Unavailable:
                await asyncio.sleep(RETRY_S)
            except NotFound as error:
                self._shell.ask(events.InputFailed(call, Failure("input", str(error))))
            except Exception as error:
                report("controller", error)
                failure = Failure("crash", describe_internal_error("controller", error))
                self._shell.ask(events.InputFailed(call, failure))

    async def _try_to_gather(self, call: LiveCall, producers: dict[int, int]) -> None:
        """Wait for a call's inputs in order, so that the first failed one is named as the cause."""
        arguments, provisional = call.stored.arguments, {}
        assert arguments is not None
        for call_id in [each for each in arguments.refs if each not in producers]:
            if (producer := await self._made(call_id, call)) is None:
                return
            if isinstance(producer, Payload):
                provisional[call_id] = producer
            elif producer.record.status == "succeeded":
                producers[call_id] = producer.record.id
            else:
                self._shell.ask(_failure_of(call, producer))
                return
        # Read only now, so that a long wait holds no value in memory.
        values = {
            m.record.id: await self._as_input(m) async for m in self._read({*producers.values()})
        }
        ready = {call_id: values[producer_id] for call_id, producer_id in producers.items()}
        storable = await self._attach(arguments, ready)
        arguments = await self._attach(storable, provisional)
        self._shell.ask(events.InputsReady(call, arguments, provisional, storable))
        self._blobs.note_used(each.blob for each in arguments.blobs)

    async def _made(self, call_id: int, waiter: LiveCall) -> StoredCall | Payload | None:
        """Wait for an input. Returns its call, that call's retry, or its provisional result.

        None if the waiter ends first.
        """
        needs_stored = waiter.links is not None and waiter.links.needs_stored_inputs
        while waiter.state is WAITING:
            if (live := self._live.get(call_id)) is not None:
                if live.provisional is not None and not needs_stored:
                    return live.provisional.value
                if live.state is PARKED and live.record.job:
                    self._shell.ask(events.ResumeJob(live.record.job))
                await self._queries.wait_for_input(live, waiter)
                if not live.is_done:
                    # A stopping server lets no one wait.
                    if live.provisional is None or needs_stored:
                        await asyncio.sleep(RETRY_S)
                    continue
            producer = (
                self._transient.with_result(live.stored) if live else await self._one(call_id)
            )
            if not producer.record.is_final:
                await self._queries.wait_for_delayed([call_id], None, [waiter])
                # A stopping server lets no one wait.
                await asyncio.sleep(RETRY_S if self._shell.view.is_draining else 0)
                continue
            if (latest := await self._latest_attempt(producer.record)) == call_id:
                return producer
            if latest is None:
                await asyncio.sleep(RETRY_S)
            call_id = latest or call_id
        return None

    async def _latest_attempt(self, record: Record) -> int | None:
        """The id of the last call for the same input. None if its retry has yet to be made."""
        if record.status == "succeeded" or record.job is None or record.job_index is None:
            return record.id
        with suppress(NotFound):
            attempts = await self._jobs.attempts(record.namespace, record.job)
            if attempts[-1].id != record.job:
                ids = await self._jobs.serving_calls(attempts, record.job_index)
                return None if ids == [] else (ids and ids[0]) or record.id
        return record.id

    # Values.

    async def _read(self, ids: Collection[int]) -> AsyncIterator[StoredCall]:
        """Read these finished calls with their results. Raises NotFound if one has been deleted."""
        left = sorted(ids)
        while left:
            calls = await self._store.get_calls(left[:MAX_CALLS_PER_REQUEST], MAX_REPLY_BYTES)
            if not calls:
                raise _expired(left[0])
            for call in calls:
                yield self._transient.with_result(call)
            # A large reply is cut short.
            found = {call.record.id for call in calls}
            left = [each for each in left if each not in found]

    async def _one(self, call_id: int) -> StoredCall:
        (found,) = [each async for each in self._read([call_id])]
        return found

    async def _as_input(self, producer: StoredCall) -> Payload:
        """The result in a form that many calls can share, with its blob kept from collection."""
        record, value = producer.record, producer.value
        if value is None:
            raise _expired(record.id, NOT_KEPT if record.is_intermediate else _NOT_STORED)
        if not record.keep_payloads:
            # Count it as read, since unread results of such a function hold up its further calls.
            self._calls.note_read(record)
        if value.blob is None and len(value.data) <= INLINE_ARGUMENT_BYTES:
            return value
        digest = value.blob or hashlib.sha256(value.data).hexdigest()
        try:
            if value.blob:
                await self._blobs.fetch(digest)
            return Payload(value.encoding, self._blobs.claim(digest), b"", digest)
        except (InvalidInput, NotFound):
            if value.blob:
                raise _expired(record.id) from None
        return await self._blobs.payload(value.encoding, value.data)

    async def _attach(self, arguments: Payload, ready: Mapping[int, Payload]) -> Payload:
        """The arguments, with the inputs that are ready in place of their references."""
        if not (taken := {each: ready[each] for each in arguments.refs if each in ready}):
            return arguments
        bundle = await self._blobs.payload("pickle", inputs.pack(arguments, taken))
        more = {part for each in (arguments, *taken.values()) for part in each.blobs}
        return bundle._replace(
            parts=(*arguments.parts, *sorted(more - {*arguments.parts})),
            refs=tuple(each for each in arguments.refs if each not in taken),
        )


def _expired(call_id: int, why: str = _NOT_STORED) -> NotFound:
    return NotFound(f"the reference {format_id(call_id)} has expired: {why}")


def _failure_of(call: LiveCall, producer: StoredCall) -> events.InputFailed:
    """The event that fails a call because its input has not succeeded."""
    record, failure = producer.record, producer.record.failure
    named = f"{_INPUT}{format_id(record.id)} of {record.function},"
    if failure is None:
        return events.InputFailed(call, Failure("input", f"{named} was cancelled"))
    # Down a chain, each call names the first that failed.
    if record.attempts or not failure.message.startswith(_INPUT):
        is_raised = failure.kind == "exception"
        cause = failure.message if is_raised else f"{failure.kind}: {failure.message}"
        failure = Failure(
            "exception" if is_raised else "input", f"{named} failed: {cause}", failure.type,
            failure.traceback and f"{named} failed:\n{failure.traceback}",
        )  # fmt: skip
    may_store = record.keep_payloads or not call.record.keep_payloads
    return events.InputFailed(call, failure, producer.value if may_store else None)
