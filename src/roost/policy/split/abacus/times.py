"""The time that one program would take with its components elsewhere.

For the work of one second of its last window:

    T(P) = Σ_parts cpu · (speed where measured / speed at P) · load at P
         + Σ_cut flows (calls · latency + bytes / bandwidth)
    cost(P) = Σ_moved (quiesce + state / bandwidth)

A placement is written as the parts that it moves, by id, with their targets.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from roost.model.split.abacus import Flow, Report, SiteLoad, Step

Placement = Mapping[str, str]

QUIESCE_S = 0.05


class Option(NamedTuple):
    """One placement, with all that does not depend on the node's other clients."""

    steps: tuple[Step, ...]
    # Of the parts that it has on the node.
    memory_bytes: int
    node_cpu_s: float
    # On the other sites and the links.
    elsewhere_s: float
    cost_s: float
    # What the moved parts and their flows take now. Errors of measurement grow with it.
    stake_s: float


def load(site: SiteLoad, others_cores: float, in_quota_cores: float = 0.0) -> float:
    """How many times longer a thread's work takes there: CPUs and quota are shared evenly."""
    return max(1.0, (1 + others_cores) / site.cpus, (1 + in_quota_cores) / site.cores)


class Program:
    """One client's report, as one node sees it."""

    def __init__(self, report: Report, node: str) -> None:
        self.report = report
        self.node = node
        self.parts = {part.id: part for part in report.parts}
        self.sites = {site.name: site for site in report.sites}
        self.flows_of: dict[str, list[Flow]] = defaultdict(list)
        for flow in report.flows:
            self.flows_of[flow.caller].append(flow)
            self.flows_of[flow.callee].append(flow)
        self._loads = {site.name: load(site, site.others_cores or 0.0) for site in report.sites}
        self._links = {ends: link for link in report.links for ends in (link.ends, link.ends[::-1])}
        # How many things it does at once. A report of one thread adds up to a second at most.
        self.threads = max(1.0, self.time_of(set(self.parts), {}))
        self.current = self.option({})

    def option(self, placement: Placement) -> Option:
        cpu_s: dict[str, float] = defaultdict(float)
        memory_bytes = 0
        for part in self.report.parts:
            site = placement.get(part.id, part.site)
            cpu_s[site] += self._cpu_s(part.id, site)
            memory_bytes += (part.memory_bytes or 0) * (site == self.node)
        node_cpu_s = cpu_s.pop(self.node, 0.0)
        elsewhere_s = sum(self.crowded_s(s * self._loads[site]) for site, s in cpu_s.items())
        elsewhere_s += sum(self._stall_s(flow, placement) for flow in self.report.flows)
        moved = [self.parts[part_id] for part_id in sorted(placement)]
        return Option(
            tuple(Step(part.id, part.name, part.site, placement[part.id]) for part in moved),
            memory_bytes,
            node_cpu_s,
            elsewhere_s,
            sum(self.cost_s(part.id, placement[part.id]) for part in moved),
            self.time_of(set(placement), {}),
        )

    def expect(self, option: Option) -> None:
        """Take it to be placed so, at the pace that it will then have."""
        pace = self._pace(option)
        self.current = option._replace(
            node_cpu_s=option.node_cpu_s * pace, elsewhere_s=option.elsewhere_s * pace
        )

    def time_s(self, option: Option, node_load: float) -> float:
        return option.elsewhere_s + self.crowded_s(option.node_cpu_s * node_load)

    def crowded_s(self, cpu_s: float) -> float:
        """A site has one interpreter, so parts that run at the same time wait for each other."""
        return cpu_s * max(1.0, min(self.threads, cpu_s))

    def gain(self, now_s: float, then_s: float) -> float:
        """Time saved on the work that the slower of the two placements does in a second.

        A well placed program does more work in its window. Counted on that, its loss would outweigh
        any gain of a badly placed one, and whoever came first would keep the node.
        """
        if then_s <= now_s:
            return now_s - then_s
        return (now_s - then_s) * self.threads / (self.threads + then_s - now_s)

    def demand_cores(self, option: Option) -> float:
        """What it would want of the node's CPUs, at the pace that it would then have."""
        return min(1.0, option.node_cpu_s * self._pace(option))

    def time_of(self, ids: set[str], placement: Placement) -> float:
        """Of those parts and their flows alone. Infinite if that needs an unmeasured link."""
        total_s = 0.0
        for part_id in ids:
            site = placement.get(part_id, self.parts[part_id].site)
            total_s += self._cpu_s(part_id, site) * self._loads[site]
            for flow in self.flows_of[part_id]:
                if flow.caller == part_id or flow.caller not in ids:
                    total_s += self._stall_s(flow, placement)
        return total_s

    def cost_s(self, part_id: str, target: str) -> float:
        part = self.parts[part_id]
        link = self._links.get((part.site, target))
        return math.inf if link is None else QUIESCE_S + (part.state_bytes or 0) / link.bytes_per_s

    def _pace(self, option: Option) -> float:
        change_s = self.time_s(option, 1.0) - self.time_s(self.current, 1.0)
        return self.threads / max(1e-9, self.threads + change_s)

    def _cpu_s(self, part_id: str, site: str) -> float:
        part = self.parts[part_id]
        return part.cpu_cores * self.sites[part.site].speed / self.sites[site].speed

    def _stall_s(self, flow: Flow, placement: Placement) -> float:
        caller = placement.get(flow.caller) or self.parts[flow.caller].site
        callee = placement.get(flow.callee) or self.parts[flow.callee].site
        if caller == callee:
            return 0.0
        if (link := self._links.get((caller, callee))) is None:
            return math.inf
        return flow.calls_per_s * link.latency_s + flow.bytes_per_s / link.bytes_per_s
