"""How long a full store keeps a finished call's record, and whether its commit is synced."""

from roost.model.calls import Payload
from roost.records.calls import Hold, Record, StoredCall
from roost.scheduler.calls.call import LiveCall

HELD_S = 86_400.0
# A caller that waits for a result of None fetches it well within this.
WAITED_FOR_S = 60.0

# The start of a pickled None. The version of the Python that pickled it follows.
_PICKLED_NONE = b"RST\x01\x80\x05N."


def hold_for(call: LiveCall) -> Hold | None:
    """The hold that keeps a final record, or None if a full store may delete the record.

    A hold does not end while the call's job or parent is still running.
    """
    record = call.record
    end = record.finished_at or 0.0
    if record.kept:
        return Hold(record.id, None, until_read=False)
    # `roost retry` needs the input of a job's call that did not succeed.
    if record.fingerprint is not None or (record.job and record.status != "succeeded"):
        return Hold(record.id, end + HELD_S, until_read=False)
    if record.is_referenced:
        return Hold(record.id, end + HELD_S, until_read=False)
    if record.is_released and record.status == "succeeded":
        return None
    if is_delivered(call.stored) or record.is_streamed or record.scheduled_at is not None:
        return None
    # OpenWhisk's API reads a blocking invocation's result, or a step's, as soon as it has ended.
    is_taken = record.activation is not None and (call.waiters or record.parent)
    # A map has to hear how each call ended, even with None.
    if record.job or not (is_taken or record.status == "cancelled" or _is_none(call.stored.value)):
        return Hold(record.id, end + HELD_S, until_read=True)
    if record.activation is None and (call.waiters or record.parent):
        return Hold(record.id, end + WAITED_FOR_S, until_read=True)
    return None


def hold_after_reading(record: Record) -> Hold | None:
    """The hold for a result that was read but is still referred to. None if it needs no new one."""
    if record.kept or record.is_referenced or record.fingerprint or record.status != "succeeded":
        return None
    return Hold(record.id, (record.finished_at or 0.0) + HELD_S, until_read=True)


def is_delivered(call: StoredCall) -> bool:
    """Whether the whole result goes to a caller that is waiting for it."""
    value, record = call.value, call.record
    is_direct = record.fused_into is not None and record.status == "succeeded"
    return (call.awaited or is_direct) and not (value and value.blob)


def may_stay_unsynced(call: LiveCall) -> bool:
    """Whether a loss of power may undo this change: nobody would miss it, and nothing reruns."""
    record = call.record
    # A restart ends a stream, so it does not run again whatever state the store has kept.
    return record.is_streamed or (
        record.status in ("succeeded", "failed")
        and record.started_at is not None
        and record.fingerprint is None
        and is_delivered(call.stored)
        # A restart would find it running, and retry it.
        and not (call.in_store and record.attempts <= record.retries)
    )


def _is_none(value: Payload | None) -> bool:
    if value is not None and value.encoding == "pickle":
        return value.data.startswith(_PICKLED_NONE)
    return value is not None and value.encoding == "json" and value.data == b"null"
