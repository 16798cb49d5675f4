"""A storage node's best choice over all its clients, within its CPU and memory.

    net = horizon · Σ_clients gain − Σ_moved cost

Each client's gain counts the load that the others put on the node. A choice is made for one client,
when that reports. The others take part by being slowed, or by giving way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from roost.policy.split.abacus.times import Option, Program, load

# Of one client's options, so many are tried with others giving way.
MAX_CONTESTED_OPTIONS = 8


class Capacity(NamedTuple):
    """What a node knows of itself."""

    cores: float
    # What its ordinary calls want, and what processes that are not Roost's use.
    workers_cores: float = 0.0
    foreign_cores: float = 0.0
    # For the components of all its clients, those that are there included.
    memory_bytes: float = float("inf")


class Client(NamedTuple):
    program: Program
    # The first is to move nothing.
    options: Sequence[Option]


class Choice(NamedTuple):
    # By client, for those that move anything.
    options: dict[int, Option]
    gains: dict[int, float]
    cost_s: float
    net_s: float
    # By how much the node's memory would still be exceeded.
    excess_bytes: float

    @property
    def rank(self) -> tuple[float, float]:
        return -self.excess_bytes, self.net_s


def best_choice(
    clients: Mapping[int, Client], asking: int, capacity: Capacity, horizon_s: float
) -> Choice:
    """It fits in memory if anything does. It may be to move nothing."""
    node = _Node(clients, capacity, horizon_s)
    alone = [node.judge({asking: each} if each.steps else {}) for each in clients[asking].options]
    hopeful = [each for each in alone if each.gains[asking] > 0 or not each.options]
    hopeful.sort(key=lambda each: each.cost_s - each.gains[asking] * horizon_s)
    contested = [node.give_way(each, asking) for each in hopeful[:MAX_CONTESTED_OPTIONS]]
    return max(alone + contested, key=lambda each: each.rank)


class _Node:
    def __init__(self, clients: Mapping[int, Client], capacity: Capacity, horizon_s: float) -> None:
        self._clients = clients
        self._capacity = capacity
        self._horizon_s = horizon_s
        self._demands = {k: c.program.demand_cores(c.program.current) for k, c in clients.items()}
        self._demand = sum(self._demands.values())
        self._sites = {}
        for key, (program, _) in clients.items():
            site = program.sites[program.node]
            # What a host measures includes the node's other clients, which are counted apart.
            outside = capacity.workers_cores + capacity.foreign_cores
            if site.others_cores is not None:
                others = site.others_cores - (self._demand - self._demands[key])
                outside = max(capacity.workers_cores, others)
            cores = min(site.cores, capacity.cores)
            self._sites[key] = replace(site, cores=cores, others_cores=outside)
        self._now_s = self._times_s({})

    def judge(self, options: dict[int, Option]) -> Choice:
        gains = {
            key: self._clients[key].program.gain(self._now_s[key], then_s)
            for key, then_s in self._times_s(options).items()
        }
        cost_s = sum(option.cost_s for option in options.values())
        memory_bytes = sum(
            options.get(key, client.program.current).memory_bytes
            for key, client in self._clients.items()
        )
        net_s = self._horizon_s * sum(gains.values()) - cost_s
        excess_bytes = max(0.0, memory_bytes - self._capacity.memory_bytes)
        return Choice(options, gains, cost_s, net_s, excess_bytes)

    def give_way(self, choice: Choice, asking: int) -> Choice:
        """Send other clients' parts home, one client at a time, while that is needed or pays."""
        best = choice
        while True:
            tried = [
                self.judge(choice.options | {key: option})
                for key, client in self._clients.items()
                if key != asking and key not in choice.options
                for option in client.options[1:]
                if all(step.source == client.program.node for step in option.steps)
            ]
            if not (better := [each for each in tried if each.rank > choice.rank]):
                return best
            # One large part may free enough for less than several that cost little a byte.
            best = max(best, *better, key=lambda each: each.rank)
            choice = self._cheapest(better, choice)

    @staticmethod
    def _cheapest(better: list[Choice], before: Choice) -> Choice:
        if not before.excess_bytes:
            return max(better, key=lambda each: each.net_s)
        return max(
            better,
            key=lambda each: (
                (each.net_s - before.net_s) / max(1.0, before.excess_bytes - each.excess_bytes)
            ),
        )

    def _times_s(self, options: Mapping[int, Option]) -> dict[int, float]:
        changed = {k: self._clients[k].program.demand_cores(each) for k, each in options.items()}
        demands = self._demands | changed
        demand, times_s = sum(demands.values()), {}
        for key, (program, _) in self._clients.items():
            site, rivals = self._sites[key], demand - demands[key]
            node_load = load(
                site, (site.others_cores or 0.0) + rivals, self._capacity.workers_cores + rivals
            )
            times_s[key] = program.time_s(options.get(key, program.current), node_load)
        return times_s
