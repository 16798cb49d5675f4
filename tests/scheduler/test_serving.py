"""Streams and web apps in the scheduler: events in, effects out."""

from dataclasses import replace

import pytest

from roost.bus.messages import Cancel, Dispatch, Heartbeat, Hello, Outcome, Piece, Progress, Ready
from roost.model.apps import Code, FunctionSpec, Version
from roost.model.calls import HttpRequest, Payload
from roost.model.nodes import NodeInfo, NodeReport, WorkerReport
from roost.model.usage import Rates, Usage
from roost.scheduler.apps import Apps
from roost.scheduler.calls.submission import Submission
from roost.scheduler.effects import Answer, Commit, Deliver, Send, SloJudged
from roost.scheduler.events import COMMITTED, WAKE, Now, Submit
from roost.scheduler.scheduler import Scheduler
from roost.scheduler.settings import SchedulerSettings
from roost.wire.streams import CUT, HEAD

NODE = NodeInfo("node", (0, 1), 2, 2**30, 4, 1e8, 1e8)


class Site:
    """A scheduler with one web app and one node, whose commits succeed at once."""

    def __init__(self, **settings):
        spec, apps = FunctionSpec("f", concurrency=9, web="asgi", streams=True, **settings), Apps()
        version = apps.versions["v"] = Version("ns", Code("v", "app", "", ()), 0.0, {"f": spec})
        self._what = Submission(version, spec, "json", is_streamed=True)
        self.scheduler = Scheduler(SchedulerSettings(seed=0), apps, {}, in_cluster=True)
        self.now_s = 100.0
        self(Hello(NODE, "life"), Heartbeat(NODE, NodeReport()))

    def __call__(self, *events):
        now = Now(self.now_s, 1e9 + self.now_s, 0.0)
        effects = self.scheduler.handle([*events, WAKE], now)
        if any(isinstance(each, Commit) for each in effects):
            effects += self.scheduler.handle([COMMITTED], now)
        self.scheduler.check()
        return [each.message if isinstance(each, Send) else each for each in effects]

    def request(self):
        what = replace(self._what, http=HttpRequest("GET", "/"))
        (call,) = only(Answer, self(Submit(what, [Payload("bytes", 0)])))[0].value
        self(Ready("node", call.worker))
        return call

    def answer(self, call, status):
        piece = Piece(call.record.id, HEAD, b"%d\n\n" % status)
        return self(Progress("node", call.worker, pieces=[piece]))


def only(kind, effects):
    return [each for each in effects if isinstance(each, kind)]


@pytest.mark.parametrize(("status", "verdict"), [(101, "met"), (503, "failed")])
def test_an_open_connection_is_judged_by_its_start_and_makes_no_request_look_slow(status, verdict):
    site = Site(slo="p99<1s")
    call = site.request()
    site.now_s += 0.01
    assert [each.outcome for each in only(SloJudged, site.answer(call, status))] == [verdict]
    assert not any(site.scheduler.view.reserved)
    site.now_s += 3600
    outcome = Outcome(call.record.id, "warm", 0.0, 0.0, 3600.0, Usage(36.0, 0.0, 0, 0, 1))
    assert not only(SloJudged, site(Progress("node", call.worker, [outcome])))
    profile = site.scheduler.view.profiles["ns", "app.f"]
    assert (profile.run_s, profile.cpu_cores) == (1.0, pytest.approx(0.01))


def test_a_new_session_cuts_a_stream_since_pieces_may_be_lost():
    site = Site()
    site.answer(call := site.request(), 200)
    effects = site(Hello(NODE, "life"))
    assert [each.piece.kind for each in only(Deliver, effects)] == [CUT]
    assert only(Cancel, effects) == [Cancel(call.worker, call.record.id)]


@pytest.mark.parametrize(
    ("used_cores", "foreign_cores", "max_workers", "started"),
    [(1.0, 0.0, None, 1), (0.5, 0.0, None, 0), (1.0, 1.0, None, 0), (1.0, 0.0, 1, 0)],
)
def test_a_worker_that_is_short_of_cpu_gets_another_where_a_core_is_spare(
    used_cores, foreign_cores, max_workers, started
):
    site = Site(max_workers=max_workers)
    (worker,) = {site.request().worker for _ in range(3)}
    site.now_s += 1
    seen = WorkerReport(worker, 0.2, Rates(0.2, used_cores, 0.0, 0.0, 0.0), 2**20)
    beat = Heartbeat(NODE, NodeReport(workers=(seen,), foreign_cores=foreign_cores))
    assert len(only(Dispatch, site(beat) + site(beat))) == started
