"""One call in a sentence, with the causes of its failure and of its waits."""

import time

import msgspec

from roost.api.dashboard.call_rows import latency_s, phases
from roost.api.dashboard.causes import BACKOFF, PAUSE, Cause, failure_cause, held_cause, losses
from roost.api.schemas import explanations
from roost.model.calls import format_id
from roost.model.text import seconds
from roost.records.calls import Record
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import BACKING_OFF, PAUSED
from roost.store.windows import CallSummary

_OWN_WORK = {"cpu": "computing", "asleep": "asleep, in I/O or waiting for its own calls"}


def verdict_view(record: Record, live: LiveCall | None) -> explanations.Verdict:
    call = msgspec.convert(record, CallSummary, from_attributes=True)
    causes, took = losses(call), seconds(latency_s(call))
    if record.is_delayed:
        headline = f"It is delayed for another {seconds(max(0, record.ready_at - time.time()))}."
    elif record.status == "queued":
        causes = [cause] if live and (cause := _wait_cause(live)) else []
        waited = seconds(phases(call).get("backoff" if causes == [BACKOFF] else "queued", 0.0))
        headline = f"It has waited {waited}{f' for {causes[0].what}' if causes else ''}."
    elif record.status == "running":
        headline = f"It has been running for {seconds(phases(call).get('running', 0.0))}."
    elif failure := failure_cause(call):
        last = f" That was the last of {call.attempts:,} attempts." if call.attempts > 1 else ""
        headline, causes = f"It {failure.what} after {took}.{last}", [failure, *causes]
    elif record.status == "cancelled":
        headline = f"It was cancelled after {took}."
    elif not record.version:
        headline = f"It took {took}. The controller carried it out."
    else:
        headline = f"It took {took}{_own_work(call)}."
    return {"headline": headline, "causes": [_cause_view(each) for each in causes]}


def _wait_cause(call: LiveCall) -> Cause | None:
    if call.state is BACKING_OFF and call.record.earlier:
        return BACKOFF
    if call.state is PAUSED:
        return PAUSE
    if (arguments := call.stored.arguments) and arguments.refs:
        makers = [each.record.id for each in call.links.producers] if call.links else []
        what = f"the result of call {format_id((makers or arguments.refs)[0])}"
        return Cause("reference", what, "It holds no worker meanwhile.")
    held = call.lane.held if call.lane else call.record.held
    return held and held_cause(held)


def _own_work(call: CallSummary) -> str:
    spent, total_s = phases(call), latency_s(call)
    shares = ((spent[name] / total_s, _OWN_WORK[name]) for name in spent.keys() & _OWN_WORK)
    share, how = max(shares, default=(0.0, "")) if total_s else (0.0, "")
    return f", and spent {share:.0%} of that {how}" if share > 0.5 else ""


def _cause_view(cause: Cause) -> explanations.Cause:
    text = f"It lost {seconds(cause.lost_s)} waiting for {cause.what}." if cause.lost_s else None
    return {"cause": cause.name, "text": text, "remedy": cause.remedy}
