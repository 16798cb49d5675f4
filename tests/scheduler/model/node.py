"""A node that answers as the invoker does. Its workers move only when they are told to `step`."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from roost.bus import messages as m
from roost.invoker.workers.pool import is_in_the_way
from roost.model.calls import PROVISIONAL_PREFIX, Failure
from roost.model.gpus import GpuReport
from roost.model.limits import MB
from roost.model.nodes import NodeReport, WorkerReport
from roost.scheduler.calls.call import LiveCall
from scheduler.model.scenario import CALLEES
from scheduler.model.witness import LARGE_VALUES, require

KILLED = Failure("crash", "the worker was killed")
NODE_STOPPED = Failure("node_lost", "its node was stopped")
NOT_STORED = Failure("bad_result", "it was not stored", is_retryable=False)
RAISED = Failure("exception", "raised", "ValueError")


@dataclass(slots=True, eq=False)
class Run:
    """One attempt on one worker."""

    attempt: m.Attempt
    has_begun: bool = False
    is_cancelled: bool = False
    # The functions that it is yet to call, and the call that it waits for.
    to_call: list = field(default_factory=list)
    child: "LiveCall | Run | None" = None
    is_over: bool = False


@dataclass(slots=True, eq=False)
class Worker:
    id: int
    spec: m.WorkerSpec
    runs: list = field(default_factory=list)
    is_ready: bool = False
    # It takes no more calls, and this is for those that it has begun.
    ending: Failure | None = None
    # While it is lent.
    loan: m.Fuse | None = None
    next_id: int = 0
    is_parting: bool = False
    is_dismissed: bool = False
    # The workers that must leave its GPUs before it starts.
    successor_of: list = field(default_factory=list)


class Node:
    def __init__(self, world, info, send):
        self.info, self.name, self.send = info, info.name, send
        self.workers = {}
        # By name: the worker and the outcome of each result that is neither saved nor dropped.
        self.provisional = {}
        self.disk_full = None
        self.is_stopped = False
        self._world, self._witness = world, world.witness

    def beat(self):
        workers = [
            WorkerReport(each.id, None, None, (each.spec.memory_mb or 20) * MB)
            for each in self.workers.values()
        ]
        report = NodeReport(tuple(workers), disk_full=self.disk_full, gpus=self._gpu_reports())
        # Whether or not it had them, since the scheduler must bear a wrong table.
        dropped = tuple(part.blob for part in LARGE_VALUES[len(workers) :: 3])
        self.send(m.Heartbeat(self.info, report, self.is_stopped, dropped))

    def receive(self, message):
        worker = self.workers.get(getattr(message, "worker", None))
        match message:
            case m.Dispatch():
                self._dispatch(message, worker)
            case m.Cancel() if worker:
                self._cancel(worker, message.call)
            case m.Evict() if worker:
                self._dismiss(worker)
            case m.Renew() if worker and worker.loan:
                worker.next_id = message.lease
            case m.Part() if worker and worker.loan:
                worker.is_parting = True
            case m.Fuse() if worker and self._can_lend(worker, message):
                worker.loan, worker.next_id, worker.is_parting = message, message.lease, False
            case m.Fuse() | m.Part() if worker:
                self.send(m.Progress(self.name, worker.id, parted=message.loan))
            case m.SaveResult():
                self._settle(message.name, is_saved=True)
            case m.DropResult():
                self._settle(message.name, is_saved=False)
            case m.Sync():
                self._save_all()
                for worker_id in sorted(self.workers.keys() - {*message.workers, *message.newer}):
                    self._dismiss(self.workers[worker_id])
                for worker_id in sorted(message.workers - self.workers.keys()):
                    self.send(m.Progress(self.name, worker_id, worker_gone=True))
            case m.Reset():
                self.end_all()

    def step(self, worker):
        """Let a worker do its next thing. Returns False if it has nothing to do, or must wait."""
        if worker.ending:
            self.end(worker, worker.ending)
        elif any(each.id in self.workers for each in worker.successor_of):
            return False
        elif not worker.is_ready and self._world.strikes("failed_starts", 0.1):
            self.end(worker, KILLED)
        elif not worker.is_ready:
            worker.is_ready = True
            self.send(m.Ready(self.name, worker.id))
        elif worker.loan and worker.is_parting and not worker.runs:
            loan, worker.loan = worker.loan, None
            if worker.is_dismissed:
                worker.ending = KILLED
            else:
                self.send(m.Progress(self.name, worker.id, parted=loan.loan))
        else:
            runs = worker.runs[: worker.spec.function.concurrency]
            if len(runs) > 1:
                self._world.rng.shuffle(runs)
            return any(self._step_run(worker, run) for run in runs)
        return True

    def end(self, worker, failure):
        """Its process is gone."""
        del self.workers[worker.id]
        for callee in self._callees(worker):
            callee.is_parting = True
        failed = [run for run in worker.runs if run.has_begun or run.is_cancelled]
        # One that dies before its first call would do so again for the next attempt.
        if not (failed or worker.is_ready) and failure is not NODE_STOPPED:
            failed = worker.runs[:1]
        outcomes = [self._outcome(worker, run, failure) for run in failed]
        returned = [run.attempt.call for run in worker.runs]
        never_ready = None if worker.is_ready else failure
        self.send(m.Progress(self.name, worker.id, outcomes, returned, True, never_ready))

    def abort(self, worker):
        """After an error in the invoker, the controller is to fail whatever the worker had."""
        if not (worker.loan or self._callees(worker)):
            del self.workers[worker.id]
            self._witness.has_lost_attempts = True
            failure = None if worker.is_ready else KILLED
            self.send(m.Progress(self.name, worker.id, [], [], True, failure, aborted=KILLED))

    def end_all(self):
        self._save_all()
        for worker in list(self.workers.values()):
            self.end(worker, NODE_STOPPED)

    def return_batch(self, worker):
        """The first call is slow, so those behind it go back."""
        if returned := [run for run in worker.runs[1:] if not (run.has_begun or worker.ending)]:
            worker.runs = [run for run in worker.runs if run not in returned]
            self.send(m.Progress(self.name, worker.id, [], [r.attempt.call for r in returned]))

    def _gpu_reports(self):
        reports = []
        for gpu in self.info.gpus:
            on_it = [w for w in self.workers.values() if gpu.id in w.spec.gpus and w.is_ready]
            # Some hold less than their fraction, and some more.
            sizes = {
                worker.id: 30 * MB * len(worker.spec.function.name) ** 2 // 2 for worker in on_it
            }
            used_bytes = sum(sizes.values())
            reports.append(GpuReport(gpu.id, used_bytes, 0.5, tuple(sizes.items()), tuple(sizes)))
        return tuple(reports)

    def _clear_gpus(self, new):
        given = {gpu.id for gpu in self.info.gpus}.intersection(new.spec.gpus)
        require(len(given) == math.ceil(new.spec.function.gpus), "GPUs as asked", new.id)
        for other in self.workers.values():
            if other is not new and is_in_the_way(other, new.spec):
                new.successor_of.append(other)
                if not other.runs:
                    self._dismiss(other)
                known = self._world.server.view.nodes_by_name.get(self.name)
                is_given_twice = known and {other.id, new.id} <= known.workers.keys()
                require(other.ending or not is_given_twice, "a GPU of its own", new.id)

    def _save_all(self):
        for name in list(self.provisional):
            self._settle(name, is_saved=True)

    def _settle(self, name, *, is_saved):
        if name in self.provisional:
            worker_id, outcome = self.provisional.pop(name)
            if is_saved and not self._world.strikes("no_room", 0.1):
                self._witness.stored_blobs.add(digest := f"digest-of-{name}")
                outcome = replace(outcome, value=outcome.value._replace(blob=digest))
            else:
                outcome = replace(outcome, value=None, failure=NOT_STORED)
            self.send(m.Progress(self.name, worker_id, [outcome]))

    def _lacks_input(self, attempt):
        """Only the maker has a provisional result, and another node may not reach that one."""
        nodes = [link.node for link in self._world.links.values()]
        return any(
            blob not in self.provisional
            and not (any(blob in n.provisional for n in nodes) and self._world.rng.random() < 0.7)
            for blob, _ in attempt.arguments.parts
            if blob.startswith(PROVISIONAL_PREFIX)
        )

    def _dispatch(self, message, worker):
        if lacking := tuple(each.call for each in message.attempts if self._lacks_input(each)):
            self.send(m.Progress(self.name, message.worker, [], list(lacking), lacking=lacking))
            message.attempts[:] = [each for each in message.attempts if each.call not in lacking]
        for victim in message.evict:
            if victim in self.workers:
                self._dismiss(self.workers[victim])
        calls, no_room = [attempt.call for attempt in message.attempts], None
        if calls and self._world.strikes("no_room", 0.1):
            no_room = dict.fromkeys(calls, m.NoRoom("no room", self._world.rng.random() < 0.3))
        elif calls and worker is None and self.disk_full:
            self.beat()
        elif worker is None and message.spec is not None and not self.is_stopped:
            worker = self.workers[message.worker] = Worker(message.worker, message.spec)
            self._clear_gpus(worker)
        is_gone = worker is None or worker.ending is not None
        if is_gone or no_room or worker.loan:
            self.send(m.Progress(self.name, message.worker, [], calls, is_gone, no_room=no_room))
        else:
            worker.runs += map(Run, message.attempts)

    def _cancel(self, worker, call_id):
        for run in [run for run in worker.runs if run.attempt.call == call_id]:
            run.is_cancelled = True
            if run.has_begun and worker.spec.function.concurrency == 1:
                worker.ending = KILLED
            else:
                outcomes = [self._outcome(worker, run, None)]
                self.send(m.Progress(self.name, worker.id, outcomes, [], bool(worker.ending)))

    def _dismiss(self, worker):
        if worker.loan:
            worker.is_parting = worker.is_dismissed = True
        else:
            worker.ending = KILLED

    def _can_lend(self, worker, loan):
        caller = self.workers.get(loan.caller)
        is_free = worker.is_ready and not (worker.loan or worker.ending or worker.runs)
        return is_free and caller is not None and not caller.ending

    def _callees(self, worker):
        return [w for w in self.workers.values() if w.loan and w.loan.caller == worker.id]

    def _step_run(self, worker, run):
        world = self._world
        if not run.has_begun:
            self._begin(worker, run, int(worker.spec.secrets.get("key", self._witness.secret)))
        elif run.child is not None:
            if not (run.child.is_over if type(run.child) is Run else world.has_ended(run.child)):
                return False
            run.child = None
        elif run.to_call:
            # Its request waits until the controller has heard of the call that makes it.
            if world.server.view.is_unreported(run.attempt.call):
                return False
            name = run.to_call.pop()
            run.child = self._call_fused(worker, run, name) or world.users.call_from(
                run.attempt.call, worker.spec.code.version, name
            )
        elif world.never_ends(run.attempt.call):
            return False
        else:
            failure = RAISED if world.strikes("exceptions", 0.3) else None
            self._report(worker, run, self._outcome(worker, run, failure))
        return True

    def _report(self, worker, run, outcome):
        world, value = self._world, outcome.value
        may_pass_on = value and not (run.attempt.job or worker.loan or self.is_stopped)
        if world.scenario.has_large_values and may_pass_on and world.rng.random() < 0.8:
            name = f"{PROVISIONAL_PREFIX}{self._witness.ended_attempts}"
            outcome = replace(outcome, value=value._replace(blob=name), provisional=name)
            self.provisional[name] = worker.id, outcome
            self.send(m.Progress(self.name, worker.id, provisional=(outcome,)))
        else:
            self.send(m.Progress(self.name, worker.id, [outcome]))

    def _begin(self, worker, run, secret):
        run.has_begun = True
        self._witness.on_begun(run.attempt, secret)
        if worker.spec.function.rate_limit:
            self._witness.on_rate_limited_begun(worker.spec.function.name, self._world.now_s)
        rng, callees = self._world.rng, CALLEES[worker.spec.function.name]
        if callees and "nested" in self._world.scenario.traits:
            run.to_call = [rng.choice(callees)] * rng.choice((0, 2, 4))

    def _call_fused(self, worker, parent, name):
        for callee in self._callees(worker):
            spec = callee.spec.function
            if spec.name == name and not (callee.runs or callee.is_parting or callee.ending):
                wanted = self._witness.new_input(spec.retries)
                wanted.is_awaited = wanted.may_be_cancelled = True
                run = Run(m.Attempt(callee.next_id, wanted.arguments, "pickle", None))
                callee.next_id += 1
                callee.runs.append(run)
                self._begin(callee, run, None)
                begun = m.Begun(
                    run.attempt.call, parent.attempt.call, callee.spec.code.version, name,
                    wanted.arguments, None, spec.retries, spec.retry_backoff_s,
                    f"key-{wanted.number}", 0.0,
                )  # fmt: skip
                self.send(m.Progress(self.name, callee.id, begun=[begun]))
                return run
        return None

    def _outcome(self, worker, run, failure):
        worker.runs.remove(run)
        run.is_over = True
        failure = None if run.is_cancelled else failure
        succeeded = not (failure or run.is_cancelled)
        self._witness.on_ended(run.attempt, succeeded=succeeded)
        usage = self._world.scenario.usage(worker.spec.function)
        run_s = usage.cpu_s
        value = run.attempt.arguments._replace(parts=()) if succeeded else None
        return m.Outcome(
            run.attempt.call, "warm", 0.0, 0.0, run_s, usage, value, None, failure, run.is_cancelled
        )
