"""One run of a controller: the real scheduler, in a shell whose every step the history chooses."""

import math
from collections import deque
from copy import copy
from traceback import format_exception

from msgspec.structs import replace

from roost.bus.messages import Progress, Reset
from roost.model.errors import RoostError, Unavailable
from roost.scheduler import effects, events
from roost.scheduler.apps import Apps
from roost.scheduler.scheduler import Scheduler
from scheduler.model.witness import require

# How long the scheduler takes over one lot of events.
HANDLING_S = 0.0005


class Catalog(Apps):
    def __init__(self, witness):
        super().__init__()
        self._witness = witness

    def worker_spec(self, kind, keep_alive_s):
        spec = super().worker_spec(kind, keep_alive_s)
        return replace(spec, secrets=dict.fromkeys(spec.function.secrets, self._witness.secret))


class Server:
    def __init__(self, world, *, embedded):
        scenario = world.scenario
        settings = scenario.settings(embedded=embedded)
        self.scheduler = Scheduler(settings, world.apps, {}, in_cluster=scenario.in_cluster)
        self.view, self.is_embedded = self.scheduler.view, embedded
        # The jobs that it has read, and the ids of those that it feeds.
        self.jobs, self.feeding = {}, set()
        # The idempotency keys that are being looked up.
        self.locks = set()
        # By the event's id: the event, and the request that waits for its answer.
        self.asked = {}
        # Requests that can go on, each with its error, and those that wait for the next tick.
        self.ready, self.resting = deque(), []
        # The rows of the commit that is under way, and whether it is to be synced.
        self.writing = None
        self.timer_s = math.inf
        self.will_wake = False
        self._world = world
        self.inbox = []

    def recover(self):
        store = self._world.store
        profiles = {key: copy(profile) for key, profile in store.profiles.items()}
        activities = list(store.activities.values())
        last_id = max(store.calls, default=0)
        begins = list(store.begins.values())
        self.ask(events.Recover(last_id, store.unfinished(), profiles, activities, begins))

    def ask(self, event):
        answer = self.handle([event], event)
        if answer is not None and answer.error is not None:
            raise answer.error
        return None if answer is None else answer.value

    def post(self, event):
        self.inbox.append(event)
        self.will_wake = True

    def handle(self, happened, asked=None):
        world, answer = self._world, None
        world.now_s += HANDLING_S
        wall_s = world.now_s + world.wall_offset_s
        done = self.scheduler.handle(happened, events.Now(world.now_s, wall_s, wall_s))
        if world.trace is not None:
            world.trace.note(happened, done)
        for event in happened:
            for begun in event.begun if type(event) is Progress else ():
                world.witness.on_made(begun.call, begun.arguments)
        for effect in done:
            if type(effect) is effects.Answer:
                self._on_answer(effect)
                answer = effect if effect.event is asked else answer
            else:
                self._perform(effect)
        self.scheduler.check()
        if not world.has_slow_store:
            self.end_commit()
        return answer

    def start(self, request):
        """Run a generator, which yields an event to wait for its answer, or None to rest."""
        self._resume(request, None)

    def commit(self):
        """For `yield from`. It raises Unavailable if the store fails."""
        if self.inbox or not self.view.is_stored:
            yield events.Flush()

    def turn(self):
        """One turn of the event loop. Returns whether there was anything to do."""
        world = self._world
        has_work = bool(self.ready) or self.will_wake or self.timer_s <= world.now_s
        for _ in range(len(self.ready)):
            self._resume(*self.ready.popleft())
        if self.timer_s <= world.now_s:
            self.timer_s = math.inf
            self.handle([events.TIMER])
        if self.will_wake:
            self.wake()
        return has_work

    def wake(self):
        inbox, self.inbox, self.will_wake = self.inbox, [], False
        happened = []
        for each in inbox:
            if type(each) is Progress and self._world.scenario.in_cluster:
                held = self._world.links[each.node].held
                if held or (each.resent and each.begun):
                    held.append(each)
                    continue
            happened.append(each)
        self.handle([*happened, events.WAKE])

    def end_commit(self):
        if self.writing is None:
            return False
        world, (rows, sync), self.writing = self._world, self.writing, None
        if world.failing_commits:
            world.failing_commits -= 1
            if world.rng.random() < 0.5:
                world.store.write(rows, sync=sync)
            self.handle([events.Committed(Unavailable("the store is away")), events.WAKE])
        else:
            world.store.write(rows, sync=sync)
            self.handle([events.COMMITTED, *([events.WAKE] if world.has_slow_store else [])])
        return True

    def _resume(self, request, error):
        try:
            event = request.throw(error) if error else next(request)
        except (StopIteration, RoostError):
            return
        if event is None:
            self.resting.append((request, None))
        else:
            self.asked[id(event)] = (event, request)
            self.post(event)

    def _on_answer(self, answer):
        error, value = answer.error, answer.value
        require(isinstance(error, RoostError | None), "no error in Roost", _describe(error))
        if not error and type(answer.event) in (events.Submit, events.SubmitInputs):
            for call in getattr(value, "new", value):
                self._world.witness.on_made(call.record.id, call.stored.arguments)
        if type(answer.event) in (events.Flush, events.WarmVersion):
            require(id(answer.event) in self.asked, "one answer", answer.event)
            self.ready.append((self.asked.pop(id(answer.event))[1], error))

    def _perform(self, effect):
        world = self._world
        match effect:
            case effects.WakeSoon():
                self.will_wake = True
            case effects.Send():
                world.links[effect.node].to_node(effect.message)
            case effects.Commit():
                require(self.writing is None, "one commit at a time")
                self.writing = (world.store.read_batch(effect.batch), effect.sync)
            case effects.Settle():
                for call in effect.calls:
                    world.witness.on_settled(call, world.store)
            case effects.Gather():
                self.ready.append((world.users.gather(effect.call), None))
            case effects.ResultIsProvisional() if effect.call.waiters:
                self.post(events.WantResult(effect.call))
            case effects.SetTimer():
                self.timer_s = effect.at_s
            case effects.Disconnect():
                world.links[effect.node].to_node(Reset())
            case effects.NodeLost():
                world.witness.has_lost_attempts = True
            case effects.Report():
                require(False, "no error in Roost", _describe(effect.error))


def _describe(error):
    return error and "".join(format_exception(error))
