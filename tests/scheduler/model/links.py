"""The link between a node and its controller: within one server, or in sessions over a bus."""

from collections import deque

from msgspec.structs import replace

from roost.bus import messages as m
from roost.bus.ledger import Ledger
from scheduler.model.node import Node


class LocalLink:
    """It loses nothing, and its node ends with the server."""

    def __init__(self, world, info):
        self.world, self.info, self.name = world, info, info.name
        self.up, self.down = deque(), deque()
        # The node is too busy to send heartbeats.
        self.is_cut_off = False
        self.start_node()

    def start_node(self):
        self.node = Node(self.world, self.info, self.up.append)

    def to_node(self, message):
        self.down.append(message)

    def deliver_up(self):
        if has_any := bool(self.up):
            self.world.server.post(self.up.popleft())
        return has_any

    def deliver_down(self):
        if has_any := bool(self.down):
            self.node.receive(self.down.popleft())
        return has_any

    def beat(self):
        if not self.is_cut_off:
            self.node.beat()

    def connect(self):
        self.is_cut_off = False

    def on_new_controller(self):
        self.up.clear()
        self.down.clear()
        self.is_cut_off = False
        self.start_node()


class BusLink:
    """Both ends of `bus.nats`. What is on its way when a session breaks is lost."""

    def __init__(self, world, info):
        self.world, self.info, self.name = world, info, info.name
        self.up, self.down = deque(), deque()
        self._lives = 0
        self.start_node()
        self.on_new_controller()

    def start_node(self):
        self._lives += 1
        self.node = Node(self.world, self.info, self._to_controller)
        self.ledger = Ledger(self.name)
        self.ledger.life = f"life-{self._lives}"
        self.is_cut_off = True

    def on_new_controller(self):
        # The life that the controller has a session with, and the last message that it took.
        self._life, self._taken = None, 0
        # These wait for the store to say which fused calls it has, as in `ResentFilter`.
        self.held = []
        self.up.clear()

    @property
    def is_in_session(self):
        return not self.is_cut_off and self._life == self.ledger.life

    def connect(self):
        if self.is_in_session or self.node.is_stopped:
            return
        if self._life != self.ledger.life and self.world.rng.random() < 0.7:
            self.give_up("was restarted")
        # No session begins before the controller has taken in that the node has left.
        if any(type(each) is m.Left for each in self.world.server.inbox):
            self.world.server.wake()
        if self._life != self.ledger.life:
            self._life, self._taken = self.ledger.life, 0
        self.is_cut_off = False
        self.down.clear()
        self.up.clear()
        self.up += [(0, m.Hello(self.info, self._life)), *self.ledger.unconfirmed()]

    def give_up(self, how):
        """The controller's end finds the node gone, and may learn which dispatches it never got."""
        if self._life is None:
            return
        unread = [each.id for each in self.down if type(each) is m.Dispatch and each.attempts]
        first = unread[0] if unread and self.world.rng.random() < 0.7 else None
        self._life, self._taken, self.is_cut_off = None, 0, True
        self.world.server.post(m.Left(self.name, how, first))

    def stop_node(self):
        self.node.is_stopped = True
        self.node.beat()
        self.node.end_all()
        if self.is_in_session:
            self.up.append((0, m.Left(self.name, "has stopped", self.ledger.last_dispatch + 1)))
            while self.deliver_up():
                pass
        self.start_node()

    def to_node(self, message):
        if self._life is not None:
            self.down.append(message)

    def deliver_up(self):
        if not (self.up and self.is_in_session):
            return False
        number, message = self.up.popleft()
        if not number or number > self._taken:
            self._taken = number or self._taken
            self.world.server.post(message)
        return True

    def deliver_down(self):
        if self.is_cut_off or not self.down:
            return False
        message = self.down.popleft()
        if type(message) is m.Dispatch:
            self.ledger.note_dispatch(message)
        elif type(message) is m.Sync:
            for progress in self.ledger.never_received(message):
                self._to_controller(progress)
        self.node.receive(message)
        return True

    def beat(self):
        self.node.beat()

    def checkpoint(self):
        """What to call once all that has been taken is stored."""
        ledger, taken = self.ledger, self._taken if self.is_in_session and not self.held else 0
        return lambda: ledger.confirm(taken)

    def look_up_resent(self):
        held, self.held = self.held, []
        stored = set(self.world.store.calls) if held else ()
        for message in held:
            new = [each for each in message.begun if not (message.resent and each.call in stored)]
            self.world.server.handle([replace(message, begun=new)])
        return bool(held)

    def _to_controller(self, message):
        numbered = (0, message) if type(message) is m.Heartbeat else self.ledger.note_sent(message)
        if self.is_in_session:
            self.up.append(numbered)
