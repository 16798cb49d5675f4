"""What callers and operators ask for, in the events and the order that the routes use.

A generator here is a request that runs in the server, and ends with it.
"""

from contextlib import suppress
from copy import copy

from roost.model.calls import Failure, Part
from roost.model.errors import RoostError
from roost.policy.warmth.plan import Want
from roost.records.calls import JobInput
from roost.records.entities import Job
from roost.scheduler import events
from roost.scheduler.calls.states import COMMITTING, WAITING
from roost.scheduler.calls.submission import Submission
from scheduler.model.scenario import NAMESPACE
from scheduler.model.witness import require

# A stored job has up to so many unfinished calls, and gets them so many at a time.
WINDOW_CALLS, BATCH_CALLS = 4, 2
APP = (NAMESPACE, "app")


class Users:
    def __init__(self, world):
        # The groups of calls for whose results there is no room.
        self.held_back = set()
        self._world, self._rng = world, world.rng
        self._witness, self._store, self._apps = world.witness, world.store, world.apps
        self._keyed = []
        self._names = 0

    @property
    def _server(self):
        return self._world.server

    # Calls.

    def call(self):
        what = self._submission(awaited=True)
        self._submit(what, [self._witness.new_input(what.function.retries)])

    def call_from(self, parent, version_id, name):
        """A running call makes another. Returns that, or None if it is refused."""
        version = self._apps.versions[version_id]
        what = Submission(version, version.functions[name], "json", parent=parent, fusable=True)
        what.awaited = True
        wanted = self._witness.new_input(what.function.retries)
        wanted.may_be_cancelled = True
        with suppress(RoostError):
            return self._submit(what, [wanted])[0]
        return None

    def spawn(self):
        what = self._submission()
        yield from self._tell(self._submit(what, [self._witness.new_input(what.function.retries)]))

    def chain(self):
        """A call that takes the results of up to three that have been stored."""
        makers = self._held_calls()[-6:]
        yield from self._take(self._rng.sample(makers, min(len(makers), self._rng.choice((1, 3)))))

    def pipeline(self):
        """Each call takes the result of the one before it, which its caller then lets go of."""
        makers = []
        for _ in range(self._rng.choice((2, 3))):
            call = yield from self._take([each.record.id for each in makers])
            for maker in makers:
                self._witness.released.add(maker.record.id)
                if not maker.record.is_final:
                    self._server.ask(events.Annotate(maker, {"is_released": True}))
            makers = [call]

    def delay(self):
        """A call for later, which may take the result of another."""
        yield from self._take(self._held_calls()[-1:] * self._rng.randrange(2), delay_s=5.0)

    def take_up(self):
        for stored in self._delayed():
            record = stored.record
            version = self._apps.current[APP]
            spec = version.functions[record.function.partition(".")[2]]
            what = Submission(version, spec, "json", from_store=True, delayed=record)
            what.may_refuse = False
            self._server.ask(events.Submit(what, [stored.arguments], self._is_held_back(what)))

    def cancel_delayed(self):
        for stored in self._delayed()[:1]:
            self._witness.input_with(stored.arguments).may_be_cancelled = True
            self._server.ask(events.EndDelayed(stored))

    def _delayed(self):
        live = self._server.view.calls
        return [each for each in self._store.delayed() if each.record.id not in live]

    def want(self):
        if calls := [each for each in self._server.view.calls.values() if each.provisional]:
            self._server.ask(events.WantResult(self._rng.choice(calls)))

    def _held_calls(self):
        return [each for each in self._store.calls if each not in self._witness.released]

    def _take(self, refs, **settings):
        what = self._submission(**settings)
        wanted = self._witness.new_input(what.function.retries)
        wanted.refs = tuple(refs)
        yield from self._tell(calls := self._submit(what, [wanted]))
        return calls[0]

    def gather(self, call):
        """The shell's part in a call's wait for its inputs."""
        while call.state is WAITING:
            yield from self._try_to_gather(self._server, call)

    def _try_to_gather(self, server, call):
        arguments, provisional = call.stored.arguments, {}
        for call_id in arguments.refs:
            while (live := server.view.calls.get(call_id)) and call.state is WAITING:
                if live.provisional and not call.links.needs_stored_inputs:
                    provisional[call_id] = live.provisional.value
                    break
                yield None
            maker = self._store.calls.get(call_id)
            if maker and maker.record.is_delayed and call_id not in provisional:
                yield None
                return
            has_value = maker and maker.record.status == "succeeded"
            if not (call_id in provisional or (has_value and not maker.record.is_intermediate)):
                server.ask(events.InputFailed(call, Failure("input", "it has none")))
                return
        # The real one reads the store meanwhile.
        if provisional and self._rng.random() < 0.3:
            yield None
        parts = (*arguments.parts, *(Part(each.blob, 10**7) for each in provisional.values()))
        ready = arguments._replace(parts=parts, refs=())
        storable = arguments._replace(refs=tuple(provisional))
        server.ask(events.InputsReady(call, ready, provisional, storable))

    def keyed(self):
        """A call with an idempotency key, or a repeat of an earlier one."""
        if not self._keyed or self._rng.random() < 0.5:
            what = self._submission(awaited=self._rng.random() < 0.5, fingerprint="same")
            what.idempotency_key = self._name("key")
            self._keyed.append((what, self._witness.new_input(what.function.retries)))
            self._keyed[-1][1].has_key = True
        what, wanted = self._rng.choice(self._keyed)
        if (lock := what.idempotency_key) in (locks := self._server.locks):
            return
        locks.add(lock)
        try:
            yield from self._server.commit()
        finally:
            locks.discard(lock)
        if not self._store.with_key(what.idempotency_key):
            calls = self._submit(what, [wanted])
            yield from self._tell([] if what.awaited else calls)

    def map(self):
        what = self._submission(job=self._name("map"), max_concurrency=self._limit())
        inputs = [self._witness.new_input(what.function.retries) for _ in range(self._count())]
        if self._world.scenario.has_large_values:
            inputs[0].refs = tuple(self._held_calls()[-1:])
        what.indexes, what.fanout = range(len(inputs)), len(inputs)
        calls = self._submit(what, inputs)
        job = self._server.jobs[what.job] = self._new_job(what, what.job, stored=False)
        self._server.ask(events.InputsSent(job, len(calls)))
        yield from self._tell(calls)

    def cancel(self):
        if calls := list(self._server.view.calls.values()):
            call = self._rng.choice(calls)
            if call.record.version:
                self._witness.input_with(call.stored.arguments).may_be_cancelled = True
            self._server.ask(events.CancelCalls([call]))

    def sequence(self):
        """A call that the controller carries out itself, with one step."""
        server = self._server
        opened = server.ask(events.Open(NAMESPACE, "app.sequence", None))
        what = self._submission()
        step = self.call_from(opened.record.id, what.version.id, what.function.name)
        while step and not step.is_done:
            yield None
        if opened.state < COMMITTING:
            server.ask(events.Close(opened, None))

    def hold_back(self):
        calls = self._server.view.calls.values()
        groups = dict.fromkeys((NAMESPACE, c.record.job, c.record.keep_payloads) for c in calls)
        self.held_back = {group for group in groups if self._rng.random() < 0.5}
        self._server.ask(events.HoldBack(self.held_back))

    # Jobs.

    def store_job(self):
        what = self._submission(max_concurrency=self._limit())
        job = self._new_job(what, self._name("job"), stored=True)
        job.key = "same" if self._rng.random() < 0.3 else None
        for is_last in (False, True):
            first = job.next_index + job.waiting
            inputs = [
                JobInput(
                    NAMESPACE, job.id, place,
                    self._witness.new_input(what.function.retries).arguments,
                    job.key and f"{job.function} {place}",
                )
                for place in range(first, first + self._count())
            ]  # fmt: skip
            if job.cancelled:
                return
            self._server.ask(events.StoreInputs(job, inputs))
            self._server.jobs[job.id] = job
            self.feed(job)
            self._server.ask(events.InputsSent(job, first + len(inputs) if is_last else None))
            yield from self._server.commit()
            self._witness.accepted_inputs[job.id].update(each.place for each in inputs)

    def cancel_job(self):
        if (job := self._some_job()) is not None:
            self._witness.cancelled_jobs.add(job.id)
            self._server.ask(events.CancelJob(job))

    def await_job(self):
        if (job := self._some_job()) is not None:
            self._server.ask(events.ResumeJob(job.id))
            self.feed(job)

    def retry_job(self):
        server, store, job = self._server, self._store, self._some_job()
        if job is None or job.is_feeding or job.retried_as or server.view.calls_of(job):
            return
        again = Job(NAMESPACE, self._name("job"), job.function, job.version, 0.0, stored=True)
        server.ask(events.Save(again))
        yield from server.commit()
        inputs = [each._replace(job=again.id, key=None) for each in store.waiting(job)]
        inputs += [
            JobInput(NAMESPACE, again.id, call.record.job_index, call.arguments)
            for call in store.calls_of(job.id)
            if call.record.status in ("failed", "cancelled") and call.arguments
        ]
        if inputs:
            store.inputs.update(((again.id, each.place), each) for each in inputs)
            server.ask(events.RetryJob(job, again, len(inputs)))
            server.jobs[again.id] = again
            self.feed(again)
            yield from server.commit()
            self._witness.accepted_inputs[again.id].update(each.place for each in inputs)

    def feed_stored_jobs(self):
        for job_id in list(self._store.jobs):
            self.feed(self._job(job_id))

    def feed(self, job):
        if job.is_feeding and job.id not in self._server.feeding:
            self._server.feeding.add(job.id)
            self._server.ready.append((self._feed(self._server, job), None))

    def _feed(self, server, job):
        while job.is_feeding:
            with suppress(RoostError):
                if len(server.view.calls_of(job)) + BATCH_CALLS <= WINDOW_CALLS:
                    yield from server.commit()
                    self._feed_batch(job)
                    yield from server.commit()
                    for place in range(job.next_index):
                        if (row := self._store.inputs.get((job.id, place))) and not row.call:
                            del self._store.inputs[job.id, place]
                    continue
            yield None
        server.feeding.remove(job.id)

    def _feed_batch(self, job):
        inputs = self._store.waiting(job)[:BATCH_CALLS]
        require(inputs, "one call an input", f"the store lacks the inputs of job {job.id}")
        serving = {
            each.key: (record.id, record.job != job.id, False)
            for each in inputs
            for record in (self._store.with_key(each.key) if each.key else ())
            if record.status == "succeeded"
        }
        fresh, version = (
            [i for i in inputs if i.key not in serving],
            self._apps.versions[job.version],
        )
        spec = version.functions[job.function.partition(".")[2]]
        what = Submission(
            version, spec, "json", job=job.id, max_concurrency=job.max_concurrency,
            indexes=[each.place for each in fresh], may_refuse=False, from_store=True,
            input_keys=[each.key for each in fresh] if job.key else (),
        )  # fmt: skip
        self._server.ask(events.SubmitInputs(job, what, inputs, serving, self._is_held_back(what)))

    # Operators.

    def deploy(self):
        apps, version = self._apps, self._world.scenario.version(self._name(""))
        if apps.staged:
            return
        apps.versions[version.id] = version
        apps.staged.add(version.id)
        try:
            yield events.WarmVersion(version, apps.current[APP])
            apps.superseded.add(apps.current[APP].id)
            apps.current[APP] = version
        except RoostError:
            del apps.versions[version.id]
        apps.staged.remove(version.id)

    def secret(self):
        self._witness.secret += 1
        self._server.ask(events.SecretChanged(NAMESPACE, "key"))

    def minute(self):
        world, rng = self._world, self._rng
        minute = int((world.now_s + world.wall_offset_s) // 60)
        self._server.ask(events.MinuteBegan(minute))
        wants = {
            (NAMESPACE, f"app.{name}"): Want(True, rng.randrange(3), 0.5)
            for name in world.scenario.called
            if rng.random() < 0.5
        }
        self._server.handle(
            [events.MinutePlanned(minute, world.now_s, [wants]), events.LookAhead()]
        )

    def drain_node(self):
        name = self._rng.choice(list(self._world.links))
        self._server.ask(events.DrainNode(name, self._rng.random() < 0.6))

    def drain(self):
        self._server.ask(events.Drain(self._world.now_s + 5))
        if self._rng.random() < 0.3:
            self._server.ask(events.Stop())

    def _submission(self, **settings):
        version = self._apps.current[APP]
        spec = version.functions[self._rng.choice(self._world.scenario.called)]
        return Submission(version, spec, "json", **settings)

    def _submit(self, what, inputs):
        server = self._server
        event = events.Submit(what, [each.arguments for each in inputs], self._is_held_back(what))
        calls = server.ask(event)
        self._witness.on_accepted(calls[0], server.view)
        if what.awaited:
            calls[0].stored.awaited = inputs[0].is_awaited = True
            calls[0].waiters.append(what)
        return calls

    def _tell(self, calls):
        yield from self._server.commit() if calls else ()
        for call in calls:
            self._witness.on_acknowledged(call.record.id, self._store)

    def _is_held_back(self, what):
        return (NAMESPACE, what.job, what.function.keep_payloads) in self.held_back

    def _new_job(self, what, name, *, stored):
        return Job(
            NAMESPACE, name, f"app.{what.function.name}", what.version.id, 0.0,
            max_concurrency=what.max_concurrency, open=True, stored=stored,
        )  # fmt: skip

    def _job(self, job_id):
        return self._server.jobs.setdefault(job_id, copy(self._store.jobs[job_id]))

    def _some_job(self):
        return self._job(self._rng.choice(list(self._store.jobs))) if self._store.jobs else None

    def _name(self, kind):
        self._names += 1
        return f"{kind}{self._names}"

    def _count(self):
        return self._rng.choice((1, 2, 5))

    def _limit(self):
        return self._rng.choice((None, None, 1, 2))
