"""The SDK's side of the routes that submit calls and collect their outcomes."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from roost.model.calls import format_id
from roost.model.errors import Busy, RoostError, StoreFull
from roost.model.limits import MAX_CALLS_PER_REQUEST
from roost.sdk.calls.arguments import Arguments, Encoder, Split, inline_bytes
from roost.sdk.calls.presence import show_all
from roost.sdk.calls.target import Target, new_key
from roost.sdk.calls.uploads import Upload
from roost.sdk.connection.retrying import when_there_is_room
from roost.sdk.context import context
from roost.sdk.inline import InlineCalls
from roost.sdk.outcome import Outcome
from roost.sdk.transport import request, request_json
from roost.wire import frames
from roost.wire.sdk_protocol import NO_BLOB, SUBMIT_PATH
from roost.wire.workers.line import MAX_ANSWERED_IDS
from roost.wire.workers.line import MAX_ARGUMENT_BYTES as MAX_FUSED_BYTES

T = TypeVar("T")

# A call that ends within this time needs one request and one write to the store.
FIRST_WAIT_S = 0.25
# Short enough that a client soon notices a controller that has hung.
POLL_WAIT_S = 5.0


class Accepted(NamedTuple):
    """The calls that the server has accepted: the first ones, as many as its queue had room for."""

    ids: list[str]
    version: str
    outcomes: list[Outcome]
    # How many of them a map's key found done by other code.
    from_older_code: int = 0


def prepare(
    target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Target, Arguments]:
    """The target of a single call, and its encoded arguments."""
    data = Encoder(target).encode(args, kwargs)
    if "key" not in target.options:
        return target, data
    from roost.sdk.calls.digests import digest_of

    options = dict(target.options)
    once = (options.pop("key"), digest_of((target.bound + args, kwargs)))
    return target._replace(once=once, options=options), data


def is_fusable(target: Target, arguments: Arguments) -> bool:
    """Whether a call that is waited for could go straight to a worker fused with this one."""
    return (
        context.offers is not None
        and target.version is not None
        and isinstance(arguments, bytes)
        and len(arguments) <= MAX_FUSED_BYTES
        and "memory_mb" not in target.options
        and target.once is None
        and "slo" not in target.options
    )


def submit(
    target: Target,
    batch: list[Arguments],
    key: str,
    *,
    job: dict[str, Any] | None = None,
    wait_s: float = 0.0,
    fusable: bool = False,
) -> Accepted:
    """Submit a batch of calls. Raises Busy if the queue has room for none of them."""
    if target.inline is not None:
        if InlineCalls.current is None:
            raise RoostError(f"{target.function}.map must be iterated within `with roost.inline()`")
        ran = list(_run_inline(InlineCalls.current, target, batch, key, job))
        return Accepted([outcome.id for outcome in ran], "", ran)
    header = submission(target, key, job=job, wait_s=wait_s, fusable=fusable)
    send = partial(request, "POST", SUBMIT_PATH, repeatable=True, wait_s=wait_s)
    return accept(partial(post, header, batch, send))


def submission(
    target: Target, key: str, *, job: dict[str, Any] | None = None, wait_s: float, fusable: bool
) -> dict[str, Any]:
    """The header of a request that submits calls."""
    header = submit_header(target, key)
    # By time, so that the store's index of them grows at its end.
    header["idempotency_key"] = f"{time.time_ns():016x}{new_key()}"
    header["term"], header["job"], header["wait_s"] = context.term, job, wait_s
    if target.once:
        header["once"] = target.once
    if context.offers is not None:
        header["fusable"] = fusable
        if not wait_s:
            # The controller accepts it only once it knows these calls' outcomes. Otherwise the
            # node's end could erase calls on whose results this work rests.
            header["after"] = list(context.answered.values())[-MAX_ANSWERED_IDS:]
    return header


def accept(send: Callable[[], bytes]) -> Accepted:
    """Read the reply to a submission, which `send` gives."""
    try:
        body = send()
    except (Busy, StoreFull) as error:
        # What fills the store may be the results of a map in whose loop this call is made.
        if show_all():
            raise Busy(str(error)) from None
        raise
    reply, outcomes = read_reply(body)
    context.term = reply["term"]
    return Accepted(reply["ids"], reply["version"], outcomes, reply.get("from_older_code", 0))


def submit_header(target: Target, key: str) -> dict[str, Any]:
    parent = context.task_call_id.get() or context.call_id
    return {
        "function": target.function,
        "version": target.version,
        "key": key,
        "parent": parent and format_id(parent),
        "plain": target.json_only,
        **target.options,
    }


def post(header: dict[str, Any], batch: list[Arguments], send: Callable[[bytes], T]) -> T:
    """Upload the large arguments, and then `send` the submission's body."""
    split = {index: each for index, each in enumerate(batch) if isinstance(each, Split)}
    if context.ref_type:
        _add_references(header, split)
    if not split:
        return send(frames.pack([json.dumps(header).encode(), *cast(list[bytes], batch)]))

    def send_rest() -> T:
        header["blobs"] = {i: s.rest.digest for i, s in split.items() if isinstance(s.rest, Upload)}
        header["parts"] = {
            i: [part.digest for part in s.parts] for i, s in split.items() if s.parts
        }
        return send(frames.pack([json.dumps(header).encode(), *map(inline_bytes, batch)]))

    uploads = {upload: None for each in split.values() for upload in each.uploads}
    for upload in uploads:
        upload.send()
    try:
        return send_rest()
    except RoostError as error:
        if not str(error).startswith(NO_BLOB):
            raise
    for upload in uploads:
        upload.send_again()
    return send_rest()


def _add_references(header: dict[str, Any], split: dict[int, Split]) -> None:
    from roost.sdk.calls import releasing

    header["refs"] = {i: [ref.id for ref in each.refs] for i, each in split.items() if each.refs}
    header["released"] = releasing.take_dropped()
    for ref in (ref for each in split.values() for ref in each.refs):
        # A stored input may get its call long after this process has gone.
        ref._is_sole &= not (header.get("job") and header["job"].get("stored"))
        releasing.note_used(ref)


def _run_inline(
    calls: InlineCalls, target: Target, batch: list[Arguments], key: str, job: dict[str, Any] | None
) -> Iterator[Outcome]:
    for number, data in enumerate(batch):
        assert isinstance(data, bytes)
        if job is None:
            yield calls.run_once(target, data, target.once)
        else:
            input_key = (job["key"], job["digests"][number]) if job.get("key") else None
            yield calls.run_once(target, data, input_key, key, job["indexes"][number])


def submit_one(
    target: Target, arguments: Arguments, *, wait: bool, fusable: bool = False
) -> Accepted:
    """Submit a call as soon as its queue has room, and wait for its outcome if asked to.

    If that is interrupted, as by Ctrl-C, the call is cancelled.
    """
    key = new_key()
    wait_s = FIRST_WAIT_S if wait else 0.0
    try:
        accepted = when_there_is_room(
            partial(submit, target, [arguments], key, wait_s=wait_s, fusable=fusable)
        )
        while wait and not accepted.outcomes:
            accepted.outcomes.extend(poll(accepted.ids, POLL_WAIT_S))
    except RoostError:
        raise
    except BaseException:
        if target.inline is None:
            cancel_submitted(key)
        raise
    return accepted


def poll(ids: list[str], wait_s: float) -> list[Outcome]:
    """The outcomes of those calls that have finished, waiting up to `wait_s` for the first."""
    asked = {"ids": ids, "wait_s": wait_s}
    if context.ref_type:
        from roost.sdk.calls import releasing

        asked["released"] = releasing.take_dropped()
    body = json.dumps(asked).encode()
    return read_reply(request("POST", "/v1/sdk/outcomes", body, patient=True, wait_s=wait_s))[1]


def cancel_submitted(key: str) -> None:
    # This runs while another exception is on its way, which says more than a failure here would.
    with suppress(RoostError):
        request_json("POST", "/v1/sdk/cancel", {"key": key})


def read_reply(body: bytes) -> tuple[dict[str, Any], list[Outcome]]:
    header, *data = frames.unpack(body, MAX_CALLS_PER_REQUEST + 1)
    reply = json.loads(header)
    if reply["log_cursor"] and context.await_output is not None:
        # A function's prints come before whatever the caller prints about its result.
        finished = [each[0] for each in reply["outcomes"]]
        context.await_output(reply["run"], reply["log_cursor"], finished)
    return reply, [
        Outcome(call_id, status, error, encoding, None if elsewhere else value)
        for (call_id, status, error, encoding, elsewhere), value in zip(
            reply["outcomes"], data, strict=True
        )
    ]
