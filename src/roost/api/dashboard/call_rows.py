"""A call as a row of a list, and where its time went."""

import time
from collections.abc import Sequence

from roost.api.views.records import Json, instant
from roost.model.calls import Timing, format_id
from roost.model.text import one_line
from roost.policy.nodes.profile import Profile
from roost.store.windows import CallSummary

MAX_ERROR_CHARS = 200
ROUNDING_S = 1e-6
# A shorter time between a call's creation and its queue is Roost's own handling.
MIN_UNREADY_S = 0.01


def latency_s(call: CallSummary) -> float:
    """So far, if it has not ended."""
    if call.fused_into and call.timing and call.status == "succeeded":
        # Its caller had the answer before the controller heard of it.
        return sum(filter(None, call.timing))
    return max(0.0, (call.finished_at or time.time()) - (call.due_at or call.created_at))


def span_s(calls: Sequence[CallSummary]) -> float | None:
    """From the first one's creation to the last one's end."""
    ends = [call.created_at + latency_s(call) for call in calls]
    return max(ends) - min(call.created_at for call in calls) if calls else None


def phases(call: CallSummary) -> dict[str, float]:
    """In seconds, adding up to its latency. `running` is what cannot be told apart further."""
    total_s, usage = latency_s(call), call.usage
    ready_at, found = call.due_at or call.created_at, {}
    if call.earlier and (ended_at := call.earlier[-1].ended_at):
        # The last backoff may still be under way.
        until_at = min(ended_at + call.earlier[-1].backoff_s, ready_at + total_s)
        backoff_s = sum(each.backoff_s for each in call.earlier[:-1]) + until_at - ended_at
        found = {"earlier": until_at - ready_at - backoff_s, "backoff": backoff_s}
        found = {name: value_s for name, value_s in found.items() if value_s > ROUNDING_S}
    before_s = sum(found.values())
    if not (call.version and call.finished_at and call.started_at and call.timing) or (
        call.timing.run_s is None and not call.timing.start_s
    ):
        # No worker has reported on it, or as with an OpenWhisk sequence, none ever runs it.
        waited_s = call.started_at - ready_at if call.started_at else total_s
        queue_s = max(0.0, waited_s - before_s)
        return found | _split(Timing(queue_s, None, total_s - before_s - queue_s), None, None)
    cpu_s, wait_s = (usage.cpu_s, usage.cpu_wait_s) if usage else (None, None)
    found |= _split(call.timing, cpu_s, wait_s, usage.partial if usage else ())
    # Before it joined its queue, it may have waited for another call's result or for the store.
    unready_s = call.started_at - ready_at - before_s - (call.timing.queue_s or 0.0)
    unready_s = min(unready_s - (call.timing.start_s or 0.0), total_s - sum(found.values()))
    if unready_s > MIN_UNREADY_S and (before_s or call.attempts <= 1):
        found["unready"] = unready_s
    if (rest_s := total_s - sum(found.values())) > ROUNDING_S:
        found["earlier" if call.attempts > 1 and not before_s else "transit"] = rest_s
    return found


def usual_phases(profile: Profile) -> dict[str, float]:
    timing = Timing(profile.queue_s, profile.start_s, profile.run_s)
    return _split(timing, profile.cpu_s, profile.cpu_wait_s, profile.partial)


def _split(
    timing: Timing, cpu_s: float | None, wait_s: float | None, partial: tuple[str, ...] = ()
) -> dict[str, float]:
    queue_s, start_s, run_s = timing
    found = {"queued": queue_s, "starting": start_s, "running": run_s}
    if run_s and cpu_s is not None and wait_s is not None:
        # Threads run and wait side by side, so together they can exceed the call's length.
        scale = run_s / max(run_s, cpu_s + wait_s)
        found |= {"running": None, "cpu": cpu_s * scale, "cpu_wait": wait_s * scale}
        # If some of the wait for a CPU went unseen, the rest need not have been sleep.
        found["running" if "cpu_wait_s" in partial else "asleep"] = max(0.0, run_s - cpu_s - wait_s)
    return {name: value_s for name, value_s in found.items() if value_s and value_s > 0}


def error_text(call: CallSummary) -> str:
    failure = call.failure
    return f"{failure.type or failure.kind}: {failure.message}" if failure else ""


def call_row_view(call: CallSummary) -> Json:
    return {
        "id": format_id(call.id),
        "function": call.function,
        "status": call.status,
        "job": call.job,
        "index": call.job_index,
        "arguments": call.failure and call.failure.arguments,
        "http": call.http and call.http._asdict(),
        "batch": call.batch and call.batch.size,
        "streamed": call.is_streamed and not call.http,
        "delayed": call.due_at is not None,
        "node": call.node,
        "start": call.start,
        "fused": call.fused_into is not None,
        "slo": call.share and call.share.slo,
        "created_at": instant(call.created_at),
        "latency_s": latency_s(call),
        "phases": phases(call),
        "error": one_line(error_text(call)[: 2 * MAX_ERROR_CHARS], MAX_ERROR_CHARS) or None,
    }
