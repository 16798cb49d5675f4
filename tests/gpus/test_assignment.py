"""The scheduler's assignment of GPUs, by example."""

from roost.bus.messages import Dispatch, Evict, Heartbeat, Hello, Outcome, Progress, Ready
from roost.model.apps import Code, FunctionSpec, Version
from roost.model.calls import Payload
from roost.model.gpus import Gpu, GpuReport, GpuUse
from roost.model.limits import MB
from roost.model.nodes import NodeInfo, NodeReport
from roost.scheduler import events
from roost.scheduler.apps import Apps
from roost.scheduler.calls.submission import Submission
from roost.scheduler.effects import Answer, Commit, Log, Send
from roost.scheduler.scheduler import CHORES, Scheduler
from roost.scheduler.settings import SchedulerSettings

VALUE = Payload("json", 1, b"1")


class Core:
    """One node with GPUs of 1,000 MB named a, b, …, and functions that ask for so many each."""

    def __init__(self, count, *, in_cluster=False, min_warm=0, **asked):
        gpus = tuple(Gpu(name, "model", 1000 * MB) for name in "abcd"[:count])
        self.info = NodeInfo("node", tuple(range(8)), 8, 2**34, 32, 1e8, 1e8, gpus=gpus)
        self.specs = {n: FunctionSpec(n, gpus=g, min_warm=min_warm) for n, g in asked.items()}
        self.apps, self.now_s, self.report = Apps(), 100.0, NodeReport()
        self.version = self.apps.current["ns", "app"] = self.add_version("v1")
        self.scheduler = Scheduler(SchedulerSettings(seed=0), self.apps, {}, in_cluster=in_cluster)
        self.effects = []
        if in_cluster:
            self(Hello(self.info, "life"))

    def __call__(self, *happened):
        now = events.Now(self.now_s, self.now_s, self.now_s)
        happened = [Heartbeat(self.info, self.report), *happened, events.WAKE]
        while happened:
            self.effects += (effects := self.scheduler.handle(happened, now))
            self.scheduler.check()
            has_commit = any(isinstance(each, Commit) for each in effects)
            happened = [events.COMMITTED, events.WAKE] if has_commit else []

    def add_version(self, name):
        self.apps.versions[name] = Version("ns", Code(name, "app", "", ()), 0.0, self.specs)
        return self.apps.versions[name]

    def sent(self, kind):
        messages = [each.message for each in self.effects if isinstance(each, Send)]
        return [each for each in messages if isinstance(each, kind)]

    def spawn(self, name, parent=None):
        what = Submission(
            self.version, self.specs[name], "json", parent=parent and parent.record.id
        )
        self(event := events.Submit(what, [VALUE]))
        return next(e for e in self.effects if isinstance(e, Answer) and e.event is event).value[0]

    def finish(self, call):
        outcome = Outcome(call.record.id, "cold", 0.0, 0.0, value=VALUE)
        self(Ready("node", call.worker), Progress("node", call.worker, [outcome]))

    def measure(self, sizes_mb, *, loaded=True, others_mb=0):
        """What these workers hold on the first device."""
        sizes = tuple((worker, mb * MB) for worker, mb in sizes_mb.items())
        used_bytes = (sum(sizes_mb.values()) + others_mb) * MB
        report = GpuReport("a", used_bytes, 0.5, sizes, tuple(sizes_mb) if loaded else ())
        self.report = NodeReport(gpus=(report,))
        self(*(Ready("node", worker) for worker in sizes_mb))

    def wait(self, passed_s):
        self.now_s += passed_s
        self(*map(events.Chore, CHORES))


def devices(*calls):
    return ["".join(call.record.gpu.devices) if call.record.gpu else None for call in calls]


def test_each_worker_has_a_device_and_the_next_call_waits():
    core = Core(2, f=1, plain=0)
    calls = [core.spawn("f") for _ in range(3)]
    assert devices(*calls) == ["a", "b", None]
    assert calls[2].lane.held.candidates[0].limit == "gpu_room"
    core.wait(2)
    assert core.spawn("plain").record.status == "running"
    core.finish(calls[1])
    assert devices(calls[2]) == ["b"]
    assert [each.spec and each.spec.gpus for each in core.sent(Dispatch)] == [
        ("a",), ("b",), (), None,
    ]  # fmt: skip


def test_fractions_fill_one_device_and_leave_the_other_whole():
    core = Core(2, half=0.5, whole=1)
    calls = [core.spawn(name) for name in ("half", "half", "whole", "half")]
    assert devices(*calls) == ["a", "a", "b", None]


def test_measured_memory_replaces_the_fraction_once_a_call_has_succeeded():
    core = Core(1, f=0.5)
    first, second, *others = [core.spawn("f") for _ in range(5)]
    sizes_mb = {first.worker: 200, second.worker: 200}
    core.measure(sizes_mb, loaded=False)
    core.wait(1)
    assert devices(*others) == [None] * 3
    core.measure(sizes_mb)
    core.wait(1)
    # Each is charged 1.25 × 200 MB.
    assert devices(*others) == ["a", "a", None]
    core.finish(first)
    assert first.record.gpu == GpuUse(("a",), 200 * MB, 0.5)


def test_a_worker_that_outgrows_its_fraction_evicts_an_idle_one():
    core = Core(1, small=0.25, large=0.25)
    small, large = core.spawn("small"), core.spawn("large")
    worker = small.worker
    core.finish(small)
    core.now_s += 1
    core.measure({worker: 200, large.worker: 780})
    core.wait(1)
    assert core.sent(Evict) == [Evict(worker)]


def test_only_as_many_idle_models_go_as_must():
    core = Core(1, old=0.4, recent=0.4, new=0.4)
    workers = []
    for name in ("old", "recent"):
        workers.append((call := core.spawn(name)).worker)
        core.finish(call)
        core.now_s += 2
    core.spawn("new")
    assert core.sent(Dispatch)[-1].evict == (workers[0],)


def test_a_device_that_others_fill_is_chosen_last():
    core = Core(2, half=0.5)
    core.measure({}, others_mb=900)
    assert devices(*(core.spawn("half") for _ in range(4))) == ["b", "b", "a", None]


def test_a_call_for_two_devices_is_not_starved_by_calls_for_one():
    core = Core(2, one=1, two=2)
    first, second, two = core.spawn("one"), core.spawn("one"), core.spawn("two")
    core.wait(2)
    core.finish(first)
    core.now_s += 0.1
    core.finish(core.spawn("one"))
    core.finish(second)
    assert devices(two) == ["ab"]


def test_two_backlogs_do_not_swap_models_for_every_call():
    core = Core(1, f=1, g=1)
    first, *others = [core.spawn("f") for _ in range(5)]
    other = core.spawn("g")
    core.finish(first)
    core.finish(others[0])
    assert devices(others[1], other) == ["a", None]
    core.now_s += 1
    core.finish(others[1])
    assert devices(others[2], other) == [None, "a"]


def test_a_call_shares_the_device_of_a_caller_that_waits_for_it():
    core = Core(1, outer=1, middle=0, inner=1)
    outer = core.spawn("outer")
    inner = core.spawn("inner", core.spawn("middle", outer))
    assert devices(inner) == [None]
    core.wait(2)
    assert devices(outer, inner) == ["a", "a"]
    worker = inner.worker
    core.finish(inner)
    assert core.sent(Evict) == [Evict(worker)]


def test_a_release_takes_full_devices_one_at_a_time():
    core = Core(2, f=1, min_warm=2)
    core.wait(1)
    old = [each.worker for each in core.sent(Dispatch)]
    core(*(Ready("node", worker) for worker in old))
    core.apps.staged.add("v2")
    core(release := events.WarmVersion(core.add_version("v2"), core.version))
    for step in range(2):
        (start,) = core.sent(Dispatch)[2 + step :]
        assert (start.evict, start.spec.gpus) == ((old[step],), ("ab"[step],))
        core(Ready("node", start.worker))
    assert Answer(release, []) in core.effects


def test_a_worker_keeps_its_device_through_a_failover():
    before = Core(2, in_cluster=True, f=1)
    first, second = before.spawn("f"), before.spawn("f")
    before.finish(first)
    core = Core(2, f=1)
    core.scheduler = Scheduler(SchedulerSettings(seed=0), core.apps, {}, in_cluster=True)
    recover = events.Recover(second.record.id + 10, [second.stored], {}, {})
    core.scheduler.handle([recover, Hello(core.info, "life")], events.Now(100.0, 100.0, 100.0))
    core(events.COMMITTED)
    assert devices(core.spawn("f"), core.spawn("f")) == ["a", None]


def test_too_many_gpus_fail_a_call_unless_a_node_may_join():
    alone, cluster = Core(1, f=2), Core(1, in_cluster=True, f=2)
    failed, waiting = alone.spawn("f"), cluster.spawn("f")
    alone.wait(1)
    cluster.wait(1)
    assert "has gpus=2, but no node has more than 1" in failed.record.failure.message
    assert waiting.lane.held.candidates[0].reason == "has too few GPUs for gpus=2: 1"
    assert any(isinstance(each, Log) and each.event == "too_few_gpus" for each in cluster.effects)
