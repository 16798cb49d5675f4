"""The scheduler's one entrance, and the table of what each event does."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from roost.bus.messages import Heartbeat, Hello, Left, Progress, Ready
from roost.model.calls import LogChunk
from roost.records.entities import Job, Namespace
from roost.scheduler import commits, events, invariants
from roost.scheduler.apps import Apps
from roost.scheduler.calls import (
    admission,
    delays,
    dispatch,
    jobs,
    lifecycle,
    pausing,
    progress,
    provisional,
    recovery,
    waiting,
)
from roost.scheduler.effects import WAKE_SOON, Answer, Effect, SetTimer
from roost.scheduler.events import Event, Now, Wake
from roost.scheduler.journal import LAZY_S
from roost.scheduler.settings import SchedulerSettings
from roost.scheduler.state import State
from roost.scheduler.view import View
from roost.scheduler.workers import component_keepalive, fusion, nodes, pool, prewarm, warmth


class Scheduler:
    def __init__(
        self,
        settings: SchedulerSettings,
        apps: Apps,
        tenants: Mapping[str, Namespace],
        *,
        in_cluster: bool = False,
    ) -> None:
        """`apps` and `tenants` are only read. In a cluster, nodes outlive their controller."""
        self._state = State(settings, apps, tenants, in_cluster)
        self.view = View(self._state)
        # The time that the shell's timer is set to.
        self._timer_s = math.inf
        self._has_asked_to_wake = False

    def handle(self, happened: Iterable[Event], now: Now) -> list[Effect]:
        """Take in events, in order, and return what the shell must do about them."""
        state = self._state
        state.now, state.now_s = now, now.monotonic_s
        effects = state.effects
        for event in happened:
            if type(event) not in _KEEPS_CACHED_GRANTS:
                state.cached_grants.clear()
            elif type(event) is Wake:
                self._has_asked_to_wake = False
                if event.by_timer:
                    self._timer_s = math.inf
            try:
                if (value := _HANDLERS[type(event)](state, event)) is not None:
                    effects.append(Answer(event, value))
            except Exception as error:
                effects.append(Answer(event, None, error))
        self._ask_to_be_woken()
        taken = effects.copy()
        effects.clear()
        return taken

    def check(self) -> None:
        """Raise AssertionError if the state contradicts itself."""
        invariants.check(self._state)

    def _ask_to_be_woken(self) -> None:
        state, journal = self._state, self._state.journal
        has_work = state.may_place and state.queued and not state.stopped
        due_s = state.place_again_s
        if state.retries_due:
            due_s = min(due_s, state.retries_due[0][0])
        if state.reviews_due:
            due_s = min(due_s, state.reviews_due[0][0])
        if journal.lazy_s == math.inf and (
            journal.changed or journal.unacknowledged or journal.has_others
        ):
            journal.lazy_s = state.now_s + LAZY_S
        if journal.writing is None and journal.error is None:
            has_work = has_work or journal.is_wanted
            due_s = min(due_s, journal.lazy_s, journal.soon_s)
        elif journal.writing is None:
            due_s = min(due_s, journal.lazy_s)
        if has_work and not self._has_asked_to_wake:
            self._has_asked_to_wake = True
            state.effects.append(WAKE_SOON)
        if due_s < self._timer_s:
            self._timer_s = due_s
            state.effects.append(SetTimer(due_s))


def _wake(state: State, _: Wake) -> None:
    now_s, journal = state.now_s, state.journal
    if state.retries_due:
        lifecycle.end_backoffs(state)
    if state.reviews_due:
        provisional.review(state)
    if now_s >= state.place_again_s:
        state.place_again_s, state.may_place = math.inf, True
    if state.may_place:
        state.may_place = False
        if state.queued and not state.stopped:
            dispatch.place_calls(state)
    # A store that has failed is left alone until `lazy_s`.
    is_wanted = journal.error is None and (journal.is_wanted or now_s >= journal.soon_s)
    if journal.writing is None and (is_wanted or now_s >= journal.lazy_s):
        if (commit := journal.begin(now_s)) is not None:
            state.effects.append(commit)
        else:
            commits.on_committed(state, events.COMMITTED)


def _try_again(state: State) -> None:
    state.may_place = True


def _drain(state: State, event: events.Drain) -> None:
    state.draining, state.start_until_s, state.may_place = True, event.until_s, True
    provisional.want_all(state)


def _stop(state: State, _: events.Stop) -> None:
    state.stopped = True


def _cancel_calls(state: State, event: events.CancelCalls) -> None:
    for call in event.calls:
        lifecycle.cancel(state, call)


def _annotate(state: State, event: events.Annotate) -> None:
    for name, value in event.fields.items():
        setattr(event.call.record, name, value)
    state.journal.save(event.call)


def _save(state: State, event: events.Save) -> None:
    if isinstance(event.item, LogChunk):
        state.journal.add_log(event.item)
    elif isinstance(event.item, Job):
        state.journal.save_job(event.item)
    else:
        state.journal.save_entity(event.item)


def _replace_secret(state: State, event: events.SecretChanged) -> None:
    pool.outdate(state, event.namespace, event.name)
    fusion.review(state)
    prewarm.keep_minimums(state)


def _save_profiles(state: State) -> None:
    state.shares.save_changed()
    state.profiles.save_changed()


def _forget_function(state: State, event: events.ForgetFunction) -> None:
    state.profiles.forget(event.key)
    state.shares.forget(event.key)
    state.rate_limits.forget(event.key)
    state.warmth.evicted_for.pop(event.key, None)
    state.warmth.last_kinds.pop(event.key, None)


# Any other event may change what the node policy would choose. These events clear the cached grants
# themselves when they need to.
_KEEPS_CACHED_GRANTS = frozenset(
    {Wake, events.Submit, Progress, events.Committed, events.Flush, events.Save}
)

# The periodic tasks, by the names under which /healthz reports one that keeps failing.
CHORES: dict[str, Callable[[State], None]] = {
    "finding lost nodes": nodes.lose_silent,
    "tending nodes": nodes.tend,
    "forgetting zygotes": lambda state: state.profiles.forget_zygotes(state.apps.versions),
    "reviewing fusions": fusion.review,
    "reviewing components": component_keepalive.review,
    "saving profiles": _save_profiles,
    "keeping min_warm": prewarm.keep_minimums,
    "dispatching": _try_again,
}

_HANDLERS: dict[type, Callable[[State, Any], object]] = {
    Wake: _wake,
    events.Chore: lambda state, event: CHORES[event.name](state),
    events.Recover: recovery.recover,
    events.Drain: _drain,
    events.Stop: _stop,
    # Calls.
    events.Submit: admission.submit,
    events.Open: admission.open_call,
    events.Close: lambda state, e: lifecycle.close(state, e.call, e.value, e.failure),
    events.InputsReady: waiting.on_ready,
    events.InputFailed: waiting.on_failed,
    events.WantResult: provisional.on_wanted,
    events.Annotate: _annotate,
    events.CancelCalls: _cancel_calls,
    events.EndDelayed: delays.end,
    events.ExpectCancelled: lambda state, event: state.early_cancels.keep(event.key, None),
    events.HoldBack: pausing.hold_back,
    Progress: progress.on_progress,
    # Jobs.
    events.InputsSent: jobs.note_sent,
    events.CallerSeen: jobs.note_caller,
    events.StoreInputs: jobs.store_inputs,
    events.SubmitInputs: jobs.submit_inputs,
    events.InputsLost: jobs.lose_inputs,
    events.CancelJob: jobs.cancel,
    events.RetryJob: jobs.retry,
    events.ResumeJob: recovery.resume_job,
    # The store.
    events.Save: _save,
    events.Flush: commits.flush,
    events.Committed: commits.on_committed,
    # Nodes and workers.
    Hello: nodes.on_hello,
    Heartbeat: nodes.on_heartbeat,
    Ready: nodes.on_ready,
    Left: nodes.on_left,
    events.SendFailed: dispatch.on_send_failed,
    events.FindSource: nodes.find_source,
    events.DrainNode: nodes.drain,
    events.Imported: nodes.on_imported,
    events.WarmVersion: prewarm.warm_version,
    events.SecretChanged: _replace_secret,
    events.ForgetFunction: _forget_function,
    events.MinuteBegan: warmth.begin_minute,
    events.MinutePlanned: warmth.follow_plan,
    events.LookAhead: warmth.look_ahead,
    events.HostsStarted: component_keepalive.note_hosts,
    events.HoldsComponents: component_keepalive.note_holding,
}
