"""Why a call ran where and when it did: its record beside its function's profile."""

import time

from roost.api.dashboard.verdicts import verdict_view
from roost.api.routes.components import move_view
from roost.api.schemas import explanations
from roost.api.views.records import Json, call_view, instant, profile_view
from roost.api.views.shares import call_shares
from roost.controller.facade import Facade
from roost.model.calls import EarlierAttempt, Timing, format_id
from roost.model.nodes import Placement
from roost.records.calls import StoredCall


def explain_view(controller: Facade, call: StoredCall, prefix: str) -> explanations.Explanation:
    record = call.record
    profile = controller.view.profiles.get((record.namespace, record.function))
    held, ahead = record.held, None
    queue: explanations.Queue | None = None
    live = controller.view.calls.get(record.id)
    if live is not None and record.status == "queued":
        if live.lane is not None:
            held, ahead = live.lane.held, live.lane.calls.index(live)
        refs = live.stored.arguments.refs if live.stored.arguments else ()
        # One that has ended is awaited only through its job's retry.
        awaited = [each for each in refs if each in controller.view.calls] or refs
        queue = {
            "waited_s": time.monotonic() - live.enqueued_s,
            "calls_ahead": ahead,
            "retry_at": instant(record.not_before),
            "input": format_id(awaited[0]) if awaited else None,
        }
    return {
        "call": call_view(call, prefix),
        "verdict": verdict_view(record, live),
        "usual": profile_view(profile),
        "start_reason": record.start_reason,
        "warmth_reason": None if record.start == "warm" else record.warmth_reason,
        "cores": {
            "cpus": record.pin and record.pin[0],
            "mems": record.pin and record.pin[1],
            "fused_into": record.fused_into,
            "fused_callees": record.fused_callees,
            "apart_reason": record.apart_reason,
        },
        "shares": call_shares(controller, record),
        "moves": [move_view(move) for move in record.moves],
        "staying": [{"name": name, "reason": reason} for name, reason in record.staying],
        "placement": _placement_view(record.placement, record.node),
        "held": _placement_view(held, None),
        "queue": queue,
        "arguments": record.failure and record.failure.arguments,
        "earlier_attempts": [_attempt_view(attempt) for attempt in record.earlier],
    }


def _attempt_view(attempt: EarlierAttempt) -> Json:
    return attempt._asdict() | {
        "started_at": instant(attempt.started_at),
        "ended_at": instant(attempt.ended_at),
        "timing": (attempt.timing or Timing())._asdict(),
        "log_end": attempt.log_end and format_id(attempt.log_end),
    }


def _placement_view(
    placement: Placement | None, chosen: str | None
) -> explanations.Placement | None:
    if placement is None:
        return None
    return {
        "policy": placement.policy,
        "desired_cores": placement.cpu_cores,
        "expected_run_s": placement.expected_run_s,
        "explored": placement.explored,
        "candidates": [
            {**candidate._asdict(), "chosen": candidate.node == chosen}
            for candidate in placement.candidates
        ],
    }
