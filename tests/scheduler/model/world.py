"""A server or a cluster, with its clock, and each action that a history can have."""

from contextlib import suppress
from random import Random

from roost.model.errors import RoostError
from roost.scheduler import events
from roost.scheduler.calls.states import CANCELLING
from roost.scheduler.scheduler import CHORES
from roost.scheduler.workers.nodes import LOST_AFTER_TICKS, ORPHANS_WAIT_TICKS
from scheduler.model.links import BusLink, LocalLink
from scheduler.model.node import KILLED
from scheduler.model.server import Catalog, Server
from scheduler.model.store import Store
from scheduler.model.users import APP, Users
from scheduler.model.witness import Witness, require

ALL_CHORES = [events.Chore(name) for name in CHORES]
# Once the faults have stopped.
SETTLING_TICK_S = 2.0
MAX_IDLE_TICKS = 40
MAX_ROUNDS = 5000


class World:
    def __init__(self, scenario, trace=None):
        self.scenario, self.trace = scenario, trace
        self.rng = Random(0)
        self.now_s, self.wall_offset_s = 100.0, 1.8e9
        self.failing_commits = 0
        self.has_slow_store = "slow_store" in scenario.traits
        self.is_settling = False
        self.witness = Witness(has_large_values=scenario.has_large_values)
        self.store = Store(self.witness)
        self.store.profiles |= scenario.profiles()
        self.apps = Catalog(self.witness)
        self.apps.versions["v0"] = self.apps.current[APP] = scenario.version(0)
        self.users = Users(self)
        link = BusLink if scenario.in_cluster else LocalLink
        self.links = {info.name: link(self, info) for info in scenario.nodes}
        self._start_server(embedded=False)
        self._connect_all()

    def do(self, action, choices):
        self.rng.seed(choices)
        with suppress(RoostError):
            request = (getattr(self, action, None) or getattr(self.users, action))()
            if hasattr(request, "throw"):
                self.server.start(request)
        self._check_room()

    def settle(self):
        """End all faults, let everything finish, and check what is left."""
        self.is_settling, self.failing_commits = True, 0
        self.rng.seed(0)
        if self.server.is_embedded or self.server.view.is_draining:
            self.crash()
        self.users.held_back = set()
        for link in self.links.values():
            link.node.disk_full = None
        self._connect_all()
        undrain = [events.DrainNode(name, False) for name in self.links]
        self.server.handle([events.HoldBack(set()), *undrain])
        idle_ticks = 0
        while True:
            with suppress(RoostError):
                self.users.take_up()
            self._run_dry()
            if (left := self._what_is_left()) is None:
                break
            ended = self.witness.ended_attempts
            self._tick(SETTLING_TICK_S)
            self._run_dry()
            idle_ticks = idle_ticks + 1 if ended == self.witness.ended_attempts else 0
            require(idle_ticks < MAX_IDLE_TICKS, *left)
        self.witness.check_records(self.store)

    # What the other parts ask.

    def strikes(self, fault, chance):
        return fault in self.scenario.traits and not self.is_settling and self.rng.random() < chance

    def has_ended(self, call):
        """After a crash, the id of a call that was never stored may be given to another."""
        live = self.server.view.calls.get(call.record.id)
        return live is None or live.stored.arguments != call.stored.arguments

    def never_ends(self, call_id):
        """In the end a call that is being cancelled runs for ever, so the cancel has to arrive."""
        call = self.server.view.calls.get(call_id)
        return self.is_settling and call is not None and call.state is CANCELLING

    # Progress.

    def flow(self):
        """Everything takes a step. Returns whether anything could."""
        moved = self.server.turn() | self.server.end_commit()
        for link in self.links.values():
            if link.is_cut_off and self.rng.random() < 0.2:
                link.connect()
                link.beat()
            while link.deliver_down():
                moved = True
            for worker in list(link.node.workers.values()):
                for _ in range(2):
                    moved |= worker.id in link.node.workers and link.node.step(worker)
            while link.deliver_up():
                moved = True
            if self.scenario.in_cluster:
                moved |= link.look_up_resent()
        return self.server.turn() | moved

    def series(self):
        """Calls one after another, which find warm workers, and get them fused."""
        for _ in range(3):
            self.users.call()
            for _ in range(self.rng.choice((2, 4, 8))):
                self.flow()

    def turn(self):
        self.server.turn()

    def commit(self):
        self.server.end_commit()

    def up(self):
        link = self._some_link()
        link.connect()
        for _ in range(self.rng.choice((1, 2, 8))):
            link.deliver_up()

    def down(self):
        link = self._some_link()
        for _ in range(self.rng.choice((1, 2, 8))):
            link.deliver_down()

    def work(self):
        self._to_some_worker(lambda node, worker: node.step(worker))

    def wait(self):
        self._tick(self.rng.choice((0.01, 0.1, 1.0, 4.0)))

    # Faults.

    def kill_worker(self):
        self._to_some_worker(lambda node, worker: node.end(worker, KILLED))

    def abort(self):
        self._to_some_worker(lambda node, worker: node.abort(worker))

    def expire(self):
        """A node ends an idle worker of its own accord."""

        def expire(node, worker):
            if worker.is_ready and not (worker.runs or worker.loan):
                worker.ending = KILLED

        self._to_some_worker(expire)

    def return_batch(self):
        self._to_some_worker(lambda node, worker: node.return_batch(worker))

    def fill_disk(self):
        node = self._some_link().node
        node.disk_full = None if node.disk_full else "its disk is full"

    def fail_commit(self):
        self.failing_commits = self.rng.choice((1, 1, 3))

    def cut_off(self):
        self._some_link().is_cut_off = True

    def reconnect(self):
        """A session breaks, and the next begins at once."""
        link = self._some_link()
        link.is_cut_off = True
        link.connect()

    def give_up(self):
        """A node is silent for so long that it is taken for lost."""
        link = self._some_link()
        link.is_cut_off = True
        if self.scenario.in_cluster:
            link.give_up("stopped answering")
            if self.rng.random() < 0.3:
                self.server.handle([events.Chore("tending nodes")] * ORPHANS_WAIT_TICKS)
        else:
            others = [each for each in self.links.values() if not each.is_cut_off]
            for _ in range(3):
                for other in others:
                    other.beat()
                    while other.deliver_up():
                        pass
                self.server.wake()
                self.server.handle([events.Chore("finding lost nodes")] * (LOST_AFTER_TICKS // 3))

    def crash_node(self):
        if self.scenario.in_cluster:
            self._some_link().start_node()

    def stop_node(self):
        if self.scenario.in_cluster:
            self._some_link().stop_node()

    def crash(self, *, loses_power=False):
        if self.server.writing is not None and self.rng.random() < 0.5:
            self.store.write(self.server.writing[0], sync=self.server.writing[1])
        if loses_power:
            self.store.lose_power(self.rng)
        self.witness.has_lost_attempts = True
        self.now_s += 1.0
        while self.apps.staged:
            del self.apps.versions[self.apps.staged.pop()]
        for link in self.links.values():
            link.on_new_controller()
        self._start_server(embedded=not self.scenario.in_cluster and self.strikes("embedded", 0.5))
        for link in self.links.values():
            if self.rng.random() < 0.7:
                link.connect()
                link.beat()

    def power_cut(self):
        self.crash(loses_power=True)

    def jump_clock(self):
        self.wall_offset_s += self.rng.choice((-3600, -2, 2, 3600))

    def _start_server(self, *, embedded):
        self.server = Server(self, embedded=embedded)
        ended = (call_id for call_id, call in self.store.calls.items() if call.record.is_final)
        self.witness.ended_before_restart.update(ended)
        self.server.recover()
        if not embedded:
            self.users.feed_stored_jobs()
        elif self.rng.random() < 0.5:
            # The command that has started it waits for a job.
            self.users.await_job()

    def _connect_all(self):
        for link in self.links.values():
            link.connect()
            link.beat()
            while link.deliver_up():
                pass
        self.server.turn()

    def _tick(self, passed_s):
        server = self.server
        self.now_s += passed_s
        for link in self.links.values():
            link.beat()
        server.ready += server.resting
        server.resting.clear()
        if passed_s >= 1:
            server.handle(ALL_CHORES)
            if self.scenario.in_cluster:
                server.start(self._confirm(server))

    def _confirm(self, server):
        server.wake()
        confirms = [link.checkpoint() for link in self.links.values()]
        yield from server.commit()
        for confirm in confirms:
            confirm()

    def _run_dry(self):
        for _ in range(MAX_ROUNDS):
            if not self.flow():
                self._check_room()
                return
        require(False, "all comes to rest", "messages go round in circles")

    def _check_room(self):
        server = self.server
        is_at_rest = not server.will_wake and server.timer_s > self.now_s + 0.05
        if is_at_rest and not server.view.is_draining:
            self.witness.check_room(server.view, self.now_s)

    def _what_is_left(self):
        """The promise that is not kept yet, and how."""
        server, view = self.server, self.server.view
        for call in view.calls.values():
            return "every call ends", f"{call.record.id} is {call.state.name}"
        for stored in self.store.delayed():
            return "every call ends", f"{stored.record.id} is delayed"
        if server.asked or server.feeding or server.resting or not view.is_stored:
            return "every request is answered", [event for event, _ in server.asked.values()]
        for name, link in self.links.items():
            if (node := view.nodes_by_name.get(name)) is None:
                return "nodes return", name
            if node.busy or node.lent or any(w.runs or w.loan for w in link.node.workers.values()):
                return "no capacity leaked", f"{name} has a worker that is busy or lent"
            if (known := sorted(node.workers)) != (there := sorted(link.node.workers)):
                return "no capacity leaked", f"{name} has the workers {there}, not {known}"
            if link.node.provisional:
                return "no capacity leaked", f"{name} keeps a provisional result"
        if view.running or view.lanes or view.paused or any(view.reserved) or view.fused_pairs():
            return "no capacity leaked", "a lane, a reservation or a loan is left"
        return None

    def _some_link(self):
        return self.rng.choice(list(self.links.values()))

    def _to_some_worker(self, act):
        nodes = [link.node for link in self.links.values()]
        if workers := [(node, worker) for node in nodes for worker in node.workers.values()]:
            act(*self.rng.choice(workers))
