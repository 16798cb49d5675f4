"""When a storage node moves its clients' components: past a threshold, and without flapping.

A large gain moves at once. A small one, or one that must repay a large state, has to last first:
what has held for some time is taken to hold twice as long again.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from roost.model.split.abacus import MovePlan, Report
from roost.policy.split.abacus.choice import Capacity, Choice, Client, best_choice
from roost.policy.split.abacus.options import MAX_HORIZON_S, options
from roost.policy.split.abacus.times import Option, Program

# The net benefit must be this share of the time at stake, over the horizon.
THRESHOLD = 0.3
# Noise does not point one way for long, so a gain that lasts needs less.
PATIENT_THRESHOLD = 0.1
PATIENCE_S = 3.0
# A gain still lasts through a window in which it dips to this.
LASTING_THRESHOLD = 0.03
# No move is worth its risk for less than a threshold's worth of this share of time.
LEAST_STAKE = 1 / 3
MIN_HORIZON_S = 2.0
# Long enough for a window of its own at its new site.
COOLDOWN_S = 1.5
# A part that leaves a site this soon was wrong to come, and is kept away, twice as long each time.
SHORT_STAY_S = 5.0
FIRST_BAN_S = 6.0
MAX_BAN_S = 300.0
# An idle program reports more often than this, if it has anything that could be sent home.
STALE_S = 6.0


def is_worthwhile(choice: Choice, horizon_s: float, threshold: float = THRESHOLD) -> bool:
    stake_s = sum(option.stake_s for option in choice.options.values())
    return choice.net_s > threshold * horizon_s * min(1.0, max(LEAST_STAKE, stake_s))


@dataclass(slots=True)
class _History:
    is_here: bool
    arrived_s: float = -math.inf
    # The length of its last ban from the node (True) and from elsewhere (False).
    bans_s: dict[bool, float] = field(default_factory=dict)
    free_at_s: float = -math.inf

    def moved(self, now_s: float) -> None:
        ban_s = 0.0
        if now_s - self.arrived_s < SHORT_STAY_S:
            ban_s = min(MAX_BAN_S, max(FIRST_BAN_S, 2 * self.bans_s.get(self.is_here, 0.0)))
        self.bans_s[self.is_here] = ban_s
        self.is_here, self.arrived_s = not self.is_here, now_s
        self.free_at_s = now_s + max(COOLDOWN_S, ban_s)


@dataclass(slots=True)
class _Known:
    client: Client
    heard_s: float
    histories: dict[str, _History]
    # Since when each move that it has to gain from has been wanted.
    wanted_s: dict[str, float] = field(default_factory=dict)
    # Decided at another client's report, and handed over at its own next one.
    order: MovePlan | None = None


class Decider:
    """One node's. Its clients are told apart by a number."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._known: dict[int, _Known] = {}

    def keep_only(self, clients: Collection[int]) -> None:
        self._known = {key: known for key, known in self._known.items() if key in clients}

    def held_bytes(self, now_s: float) -> dict[int, int]:
        """The memory of the components that its choices count, by client."""
        return {key: c.program.current.memory_bytes for key, c in self._clients(now_s).items()}

    def hear(self, key: int, report: Report, now_s: float) -> None:
        program, before = Program(report, self._node), self._known.get(key)
        histories = {
            part_id: history
            for part_id, history in (before.histories if before else {}).items()
            if part_id in program.parts or now_s < history.free_at_s
        }
        for part in report.parts:
            history = histories.setdefault(part.id, _History(part.site == self._node))
            if history.is_here != (part.site == self._node):
                history.moved(now_s)
        if not math.isfinite(program.threads):
            # A link that it uses has not been measured.
            program = Program(replace(report, flows=()), self._node)
            client = Client(program, [program.current])
        else:
            barred = {part_id for part_id, each in histories.items() if now_s < each.free_at_s}
            client = Client(program, options(program, barred))
        known = self._known[key] = _Known(client, now_s, histories)
        if before is not None and now_s - before.heard_s < STALE_S:
            known.wanted_s, known.order = before.wanted_s, before.order

    def decide(self, key: int, capacity: Capacity, now_s: float) -> MovePlan | None:
        """What that client, which has just been heard, is to move."""
        known = self._known[key]
        if (order := known.order) is not None:
            known.order = None
            for option in known.client.options:
                if option.steps == order.steps:
                    self._expect(known, option)
                    return order
        clients = self._clients(now_s)
        wanted = best_choice(clients, key, capacity, MAX_HORIZON_S)
        held_bytes = sum(client.program.current.memory_bytes for client in clients.values())
        is_short = held_bytes > capacity.memory_bytes
        least = LASTING_THRESHOLD if known.wanted_s else PATIENT_THRESHOLD
        is_wanted = is_short or is_worthwhile(wanted, MAX_HORIZON_S, least)
        ids = [step.id for each in wanted.options.values() for step in each.steps if is_wanted]
        known.wanted_s = {part_id: known.wanted_s.get(part_id, now_s) for part_id in ids}
        if not ids:
            return None
        lasted_s = now_s - min(known.wanted_s.values())
        horizon_s = min(MAX_HORIZON_S, MIN_HORIZON_S + 2 * lasted_s)
        choice = best_choice(clients, key, capacity, horizon_s)
        is_patient = lasted_s >= PATIENCE_S
        threshold = PATIENT_THRESHOLD if is_patient else THRESHOLD
        if is_worthwhile(choice, horizon_s, threshold):
            return self._commit(key, choice, horizon_s, "to make way for another client")
        if is_short and is_patient:
            return self._commit(key, choice, horizon_s, "the node is short of memory")
        return None

    def _clients(self, now_s: float) -> dict[int, Client]:
        return {k: each.client for k, each in self._known.items() if now_s - each.heard_s < STALE_S}

    def _commit(
        self, asking: int, choice: Choice, horizon_s: float, why_lose: str
    ) -> MovePlan | None:
        plans = {}
        for key, option in choice.options.items():
            gain = choice.gains[key]
            others_gain = sum(choice.gains.values()) - gain
            reason = "it saves time" if gain > 0 else why_lose
            plans[key] = MovePlan(
                self._node, option.steps, gain, others_gain, option.cost_s, horizon_s, reason
            )
        own = plans.pop(asking, None)
        for key, plan in plans.items():
            self._known[key].order = plan
        if own is None or plans:
            # It comes once the others have gone, when a later choice finds the room.
            return None
        self._expect(self._known[asking], choice.options[asking])
        return own

    def _expect(self, known: _Known, option: Option) -> None:
        """Until it reports again, it holds the room that it has now and that it was promised."""
        program = known.client.program
        memory_bytes = max(option.memory_bytes, program.current.memory_bytes)
        node_cpu_s, elsewhere_s = option.node_cpu_s, option.elsewhere_s
        program.expect(Option((), memory_bytes, node_cpu_s, elsewhere_s, 0.0, 0.0))
        known.client, known.wanted_s = Client(program, [program.current]), {}
