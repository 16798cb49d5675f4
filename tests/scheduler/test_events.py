"""The scheduler by example: events in, effects out."""

from itertools import product

import pytest

from roost.bus.messages import Cancel, Dispatch, Heartbeat, Hello, Left, Outcome, Progress, Sync
from roost.model.apps import Code, FunctionSpec, Version
from roost.model.calls import Failure, Payload
from roost.model.errors import NotFound, Unavailable
from roost.model.nodes import NodeInfo, NodeReport
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState
from roost.records.calls import Record, StoredCall
from roost.scheduler.apps import Apps
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import TRANSITIONS, CallState, IllegalTransition
from roost.scheduler.calls.submission import Submission
from roost.scheduler.effects import Answer, Commit, Log, Send, SetTimer, Settle, WakeSoon
from roost.scheduler.events import (
    COMMITTED,
    TIMER,
    WAKE,
    CancelCalls,
    Committed,
    Flush,
    Now,
    Submit,
)
from roost.scheduler.scheduler import Scheduler
from roost.scheduler.settings import SchedulerSettings

NODE = NodeInfo("node", (0,), 1, 2**30, 4, 1e8, 1e8)
BEAT = Heartbeat(NODE, NodeReport())
VALUE = Payload("json", 1, b"1")


class Core:
    """A scheduler with one function and one node."""

    def __init__(self, *, in_cluster=False, **settings):
        spec, apps = FunctionSpec("f", **settings), Apps()
        version = apps.versions["v"] = Version("ns", Code("v", "app", "", ()), 0.0, {"f": spec})
        self.now_s = 100.0
        self.what = Submission(version, spec, "json")
        self._scheduler = Scheduler(SchedulerSettings(seed=0), apps, {}, in_cluster=in_cluster)
        self(*([Hello(NODE, "life")] if in_cluster else []), BEAT, WAKE)

    def __call__(self, *events):
        effects = self._scheduler.handle(events, Now(self.now_s, 1e9 + self.now_s, 0.0))
        self._scheduler.check()
        return [each for each in effects if not isinstance(each, Log | SetTimer | WakeSoon)]

    def submit(self):
        answer, *effects = self(Submit(self.what, [VALUE]), WAKE)
        return answer.value[0], effects


def ended(call, **how):
    return Progress("node", call.worker, [Outcome(call.record.id, "cold", 0.0, 0.0, 0.1, **how)])


def kinds(effects):
    return [type(each.message if isinstance(each, Send) else each) for each in effects]


def test_a_call_starts_before_any_commit_and_is_told_only_after_one():
    core = Core()
    call, effects = core.submit()
    assert kinds(effects) == [Dispatch]
    (commit,) = core(ended(call, value=VALUE), WAKE)
    assert [(each.record.status, each.value) for each in commit.batch.calls] == [
        ("succeeded", VALUE)
    ]
    assert core(COMMITTED) == [Settle([call])]


def test_in_a_cluster_a_dispatch_and_its_cancel_wait_for_their_commits():
    core = Core(in_cluster=True)
    call, effects = core.submit()
    assert kinds(effects) == [Commit]
    assert core(CancelCalls([call]), WAKE) == []
    assert kinds(core(COMMITTED, WAKE)) == [Dispatch, Commit]
    assert core(COMMITTED) == [Send("node", Cancel(call.worker, call.record.id))]


def test_a_failed_commit_fails_its_flush_and_is_tried_again():
    core, flush = Core(), Flush()
    call, _ = core.submit()
    assert kinds(core(flush, WAKE)) == [Commit]
    (answer,) = core(Committed(Unavailable("the disk is full")), WAKE)
    assert answer.event is flush
    assert isinstance(answer.error, Unavailable)
    core.now_s += 1
    (commit,) = core(TIMER)
    assert (commit.sync, commit.batch.calls) == (True, [call.stored])
    assert core(COMMITTED, flush, WAKE) == [Answer(flush)]


@pytest.mark.parametrize(("delay_s", "after_s"), [(0.5, 0.5), (5.0, 2.0)])
def test_a_records_times_are_never_later_than_its_outcomes_arrival(delay_s, after_s):
    core = Core()
    call, _ = core.submit()
    core.now_s += 2
    core(Progress("node", call.worker, [Outcome(call.record.id, "warm", delay_s, 0.0, 0.1)]))
    record = call.record
    assert record.started_at - record.created_at == after_s
    assert record.finished_at - record.created_at == 2


def test_a_retry_waits_for_its_backoff():
    core = Core(retries=1, retry_backoff_s=10.0)
    call, _ = core.submit()
    assert core(ended(call, failure=Failure("exception", "no")), WAKE) == []
    core.now_s += 9
    assert kinds(core(BEAT, TIMER)) == [Commit]
    assert core(COMMITTED) == []
    core.now_s += 4
    assert kinds(core(BEAT, TIMER)) == [Commit]
    (send,) = core(COMMITTED)
    assert [attempt.number for attempt in send.message.attempts] == [2]


def test_a_dispatch_is_not_sent_to_a_node_that_was_lost_during_its_commit():
    core = Core(in_cluster=True)
    call, _ = core.submit()
    core(Left("node", "was restarted"), Hello(NODE, "next life"), WAKE)
    assert (call.record.status, call.record.attempts) == ("queued", 0)
    core.now_s += 1
    assert kinds(core(COMMITTED, BEAT, WAKE)) == [Commit]
    assert kinds(core(COMMITTED)) == [Sync, Dispatch]


def test_only_the_transitions_of_the_table_are_accepted():
    for state, to in product(CallState, repeat=2):
        record = Record(1, "ns", "app.f", "v", 0.0, "json", "failed")
        call = LiveCall(StoredCall(record), record, WorkerKind("v", "app.f"), state=state)
        if to in TRANSITIONS[state]:
            call.move(to)
            assert call.state is to
        else:
            with pytest.raises(IllegalTransition, match=f"from {state.name} to {to.name}"):
                call.move(to)
            assert (call.state, record.status) == (state, "failed")


def test_an_error_while_dispatching_fails_that_call_and_no_other(monkeypatch):
    core = Core()

    def occupy_once(*args):
        monkeypatch.undo()
        raise RuntimeError("planted")

    monkeypatch.setattr(NodeState, "occupy", occupy_once)
    answer, *effects = core(Submit(core.what, [VALUE, VALUE]), WAKE)
    first, second = answer.value
    assert (first.record.status, second.record.status) == ("failed", "running")
    assert "planted" in first.record.failure.message
    assert Dispatch in kinds(effects)


def test_a_call_for_a_node_that_has_just_left_is_refused():
    core = Core(in_cluster=True)
    core.what.node = "node"
    core(Left("node", "has stopped"))
    (answer,) = core(Submit(core.what, [VALUE]), WAKE)
    assert isinstance(answer.error, NotFound) and "no node 'node'" in str(answer.error)
