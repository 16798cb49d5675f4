"""The order in which a job's calls start, when their sizes differ."""

from roost.bus.messages import Heartbeat, Outcome, Progress, Ready
from roost.model.apps import Code, FunctionSpec, Version
from roost.model.calls import Payload
from roost.model.limits import MB
from roost.model.nodes import NodeInfo, NodeReport, WorkerReport
from roost.model.usage import Usage
from roost.scheduler import events
from roost.scheduler.apps import Apps
from roost.scheduler.calls.submission import Submission
from roost.scheduler.effects import Answer, Commit
from roost.scheduler.scheduler import Scheduler
from roost.scheduler.settings import SchedulerSettings

SPEC = FunctionSpec("load")
ORDINARY_MB = [10, 15, 20, 25, 30, 35]


class Core:
    """One node of 1,000 MB and four slots. A call takes an MB for each byte of its input."""

    def __init__(self):
        self.info = NodeInfo("node", (0, 1), 2, 1000 * MB, 32, 1e8, 1e8)
        apps, self.calls, self.paused = Apps(), [], ()
        self.version = Version("ns", Code("v", "app", "", ()), 0.0, {"load": SPEC})
        apps.current["ns", "app"] = apps.versions["v"] = self.version
        self.scheduler = Scheduler(SchedulerSettings(seed=0), apps, {}, in_cluster=False)

    def __call__(self, *happened):
        # No worker keeps any memory from its calls.
        workers = {call.worker for call in self.calls if call.worker}
        reports = tuple(WorkerReport(worker, None, None, 0) for worker in workers)
        beat = Heartbeat(self.info, NodeReport(reports, paused=self.paused))
        happened, effects = [beat, *happened, beat, events.WAKE], []
        while happened:
            effects += (new := self.scheduler.handle(happened, events.Now(100.0, 100.0, 100.0)))
            self.scheduler.check()
            has_commit = any(isinstance(each, Commit) for each in new)
            happened = [events.COMMITTED, events.WAKE] if has_commit else []
        return effects

    def map(self, sizes_mb, **options):
        job, indexes = f"job-{len(self.calls)}", range(len(sizes_mb))
        what = Submission(self.version, SPEC, "json", job=job, indexes=indexes, **options)
        effects = self(events.Submit(what, [Payload("json", mb, b"1" * mb) for mb in sizes_mb]))
        self.calls += next(each for each in effects if isinstance(each, Answer)).value

    def running(self):
        return {call: call.stored.arguments.size_bytes for call in self.calls if call.worker}

    def running_mb(self):
        return sorted(self.running().values())

    def finish(self, mb):
        call = next(call for call, size in self.running().items() if size == mb)
        usage, value = Usage(0.1, 0.0, 0, 0, mb * MB), Payload("json", 1, b"1")
        outcome = Outcome(call.record.id, "warm", 0.0, 0.0, run_s=0.1, usage=usage, value=value)
        self(Ready("node", call.worker), Progress("node", call.worker, [outcome]))

    def learn(self):
        for mb in ORDINARY_MB:
            self.map([mb])
            self.finish(mb)


def test_a_new_functions_largest_input_goes_first_and_the_next_waits_until_it_is_known_to_fit():
    core = Core()
    core.map([500, 550, *ORDINARY_MB * 3, 600])
    assert core.running_mb() == [10, 15, 20, 600]
    while len(sizes_mb := core.running_mb()) > 1:
        assert sizes_mb[-2] <= max(ORDINARY_MB)
        core.finish(sizes_mb[0])
    core.finish(600)
    assert core.running_mb() in ([500], [550])


def test_inputs_without_a_tail_or_under_a_limit_of_one_start_in_order():
    core = Core()
    core.map(range(1, 100))
    assert core.running_mb() == [1, 2, 3, 4]
    core = Core()
    core.map([*ORDINARY_MB * 3, 600], max_concurrency=1)
    assert core.running_mb() == [10]


def test_small_calls_use_the_memory_that_a_waiting_large_one_will_not_need():
    core = Core()
    core.learn()
    core.map([600, 600, 300, 200, 20, 20])
    # With 300 MB running, the second large call would not fit when the first ends.
    assert core.running_mb() == [20, 20, 200, 600]
    core.finish(600)
    assert core.running_mb() == [20, 20, 200, 600]


def test_a_paused_call_holds_back_only_calls_that_are_predicted_no_better():
    core = Core()
    core.map([40])
    core.learn()
    core.paused = (core.calls[0].worker,)
    core.map([20])
    assert core.running_mb() == [20, 40]
    core.paused = (core.calls[-1].worker,)
    core.map([30])
    assert core.running_mb() == [20, 40]
