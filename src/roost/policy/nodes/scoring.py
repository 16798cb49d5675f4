"""The node policies. Each gives a node named terms whose sum is its score; the highest wins."""

import hashlib
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from roost.model.errors import InvalidInput
from roost.policy.nodes.admission import Room
from roost.policy.nodes.happiness import (
    desired_cores,
    happiness,
    happiness_change,
    marginal_cost,
    pinned_change,
)
from roost.policy.nodes.locality import has_input, moving_slowdown
from roost.policy.nodes.request import Request
from roost.policy.nodes.state import NodeState
from roost.policy.nodes.transfers import transfer_slowdown
from roost.policy.settings import parse_settings, setting

Terms = dict[str, float]
MAX_SETTING = 10**9


class Ring(NamedTuple):
    """Where a node stands among all nodes, and which of them was chosen last."""

    position: int
    size: int
    last_chosen: int


class Policy:
    name: str
    # Whether CPU-bound calls queue for slots. The baselines, as published, have no such gate.
    gates_cpu = False
    # Whether a large cluster may offer it only some of its nodes.
    shortlists = False
    # Whether it would choose the same warm worker again for as long as nothing else changes.
    is_repeatable = False
    # Whether a call may wait, or be overtaken, to run where its large values are.
    follows_data = False

    def terms(self, node: NodeState, request: Request, room: Room, ring: Ring) -> Terms:
        raise NotImplementedError

    def tie_break(self, node: NodeState, room: Room) -> tuple[float, ...]:
        """A rank among nodes with equal scores. Higher wins, and chance decides what is left."""
        return ()


class Happiness(Policy):
    """ΔΣ ln h − marginal disk and network cost − ln(1 + transfer / run) − ln(1 + start / run).

    All are log slowdowns.
    """

    name = "happiness"
    gates_cpu = shortlists = is_repeatable = follows_data = True

    def terms(self, node: NodeState, request: Request, room: Room, ring: Ring) -> Terms:
        wanted_cores = min(request.assumed_cores, len(node.info.cpus))
        demands = node.demands(request.urgent)
        terms = {"happiness": happiness_change(demands, wanted_cores, node.available_cores)}
        if node.pins:
            newcomer = (wanted_cores, node.pin_of(request))
            change = pinned_change(node.jobs(request.urgent), newcomer, node.available_cores)
            terms["pins"] = change - terms["happiness"]
        if io := request.io_bytes_per_s:
            terms["disk"] = -marginal_cost(node.io_load(), io, max(io, node.disk_bytes_per_s))
        if net := request.net_bytes_per_s:
            terms["network"] = -marginal_cost(node.net_load(), net, max(net, node.net_bytes_per_s))
        if request.kind.input_at and not has_input(node, request):
            terms["input"] = -moving_slowdown(node, request)
        if request.values and (slowdown := transfer_slowdown(node, request)):
            terms["transfer"] = -slowdown
        if room.start != "warm":
            start_s = request.fork_s if room.start == "fork" else request.cold_s
            terms["start"] = -math.log1p(start_s / request.run_s)
        if room.evict:
            # The evicted function pays for a start later. The 2 keeps even a long one from being
            # evicted while another node has room and is as good.
            terms["eviction"] = -sum(
                math.log(2 + worker.request.cold_s / worker.request.run_s) for worker in room.evict
            )
        return terms

    def tie_break(self, node: NodeState, room: Room) -> tuple[float, ...]:
        # In quarters of a core, so that noise in the measurements decides nothing.
        spare_quarters = round(4 * (node.available_cores - sum(node.demands())))
        return (spare_quarters, room.start == "warm", -len(node.busy) / node.info.cores)


@dataclass(frozen=True)
class Literal(Policy):
    """J = α Σh² − β io − γ net as first published, with throughputs in bytes per millisecond.

    Every satisfied job adds α, so it prefers the busiest node. It is here to compare against.
    """

    name = "literal"
    alpha: float = setting(1.0, 0, MAX_SETTING)
    # With these, 204.8 MB/s weighs as much as one happy job.
    beta: float = setting(1 / 204_800, 0, MAX_SETTING)
    gamma: float = setting(1 / 204_800, 0, MAX_SETTING)

    def terms(self, node: NodeState, request: Request, room: Room, ring: Ring) -> Terms:
        workers = node.busy.values()
        used = [worker.used_cores for worker in workers if worker.used_cores] + node.foreign_used
        demands = desired_cores(used, node.available_cores, relative=False)
        demands += [worker.request.cpu_cores for worker in workers if worker.used_cores is None]
        demands.append(request.assumed_cores)
        return {
            "happiness": self.alpha * sum(h * h for h in happiness(demands, node.available_cores)),
            "disk": -self.beta * (node.io_load() + request.io_bytes_per_s) / 1000,
            "network": -self.gamma * (node.net_load() + request.net_bytes_per_s) / 1000,
        }


class RoundRobin(Policy):
    name = "round-robin"

    def terms(self, node: NodeState, request: Request, room: Room, ring: Ring) -> Terms:
        return {"turn": -float((ring.position - ring.last_chosen - 1) % ring.size)}


class FewestInFlight(Policy):
    name = "fewest-in-flight"

    def terms(self, node: NodeState, request: Request, room: Room, ring: Ring) -> Terms:
        return {"in_flight": -float(node.calls_in_flight())}


@dataclass(frozen=True)
class Hashed(Policy):
    """OpenWhisk's: a function has a home node, and moves on in coprime steps past busy nodes.

    A node is busy at `busy` calls in flight. Once all are, the threshold doubles, then triples.
    """

    name = "hashed"
    busy: float = setting(16, 0, MAX_SETTING)

    def terms(self, node: NodeState, request: Request, room: Room, ring: Ring) -> Terms:
        home, inverse_step = _walk(request.kind.function, ring.size)
        hops = (ring.position - home) * inverse_step % ring.size
        level = min(3, node.calls_in_flight() // max(1, self.busy))
        return {"hops_from_home": -float(hops if level < 3 else 0), "busy": -level * ring.size}


# One placement asks this for every node.
@lru_cache(maxsize=1024)
def _walk(function: str, nodes: int) -> tuple[int, int]:
    """The function's home, and the inverse of its step modulo the number of nodes."""
    digest = int.from_bytes(hashlib.sha256(function.encode()).digest()[:4])
    steps = [step for step in range(1, nodes + 1) if math.gcd(step, nodes) == 1]
    return digest % nodes, pow(steps[digest % len(steps)], -1, nodes)


_POLICIES = {each.name: each for each in (Happiness, Literal, RoundRobin, FewestInFlight, Hashed)}


def parse_policy(text: str) -> Policy:
    """Read `NAME` or `NAME:KEY=NUMBER,…`, such as `literal:alpha=2,beta=0`."""
    name, _, settings = (part.strip() for part in text.lower().partition(":"))
    if name not in _POLICIES:
        raise InvalidInput(f"no node policy {name!r:.60}; choose from {', '.join(_POLICIES)}")
    return parse_settings(name, _POLICIES[name], settings)
