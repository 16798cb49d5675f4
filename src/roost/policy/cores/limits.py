"""How much each domain may hold, set so that some mapping is known to fit."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from roost.model.errors import InvalidInput
from roost.model.limits import MB
from roost.model.text import counted
from roost.policy.cores.demand import COUNT, CPU, DISK, MEMORY
from roost.policy.cores.domains import Chooser
from roost.policy.cores.layout import Layout
from roost.policy.cores.mapping.effort import Effort
from roost.policy.cores.mapping.packing import keeps_rules, pack
from roost.policy.cores.mapping.problem import Floats, Ints, Problem, labels_of, row_sums
from roost.policy.cores.plans import FILL, TOLERANCE

# No domain has a disk of its own, so disk use is only spread. Less than this is not worth it.
DISK_BYTES_PER_S = 100 * MB
# Domains that are emptier than this do not slow their services, however uneven they are.
LIGHT = 0.25


class Setting(NamedTuple):
    # The domains used, which the problem numbers from 0.
    chosen: Ints
    problem: Problem
    fitting: Ints
    # What it keeps: headroom on each domain, or even loads.
    aim: Literal["headroom", "balance"]


def settle(chooser: Chooser, count: int | None, effort: Effort) -> Setting:
    layout, everything = chooser.layout, len(chooser.cpus)
    counts = [count] if count else _growing(chooser.fewest(), everything)
    if count is None and (CPU in layout.resources or COUNT in layout.resources):
        for each in counts:
            if setting := _Limits(chooser, each, effort).with_headroom():
                return setting
        counts = [everything]
    for each in counts:
        if setting := _Limits(chooser, each, effort).balanced():
            return setting
    domains = counted(counts[-1], "domain")
    raise InvalidInput(f"found no way to keep those services apart on {domains}")


def _growing(first: int, last: int) -> list[int]:
    """The numbers of domains to try: one more each time, or a few more on a large machine."""
    counts = [first]
    while counts[-1] < last:
        counts.append(min(last, counts[-1] + 1 + counts[-1] // 32))
    return counts


class _Limits:
    """Limits are by resource and domain, and include what fixed services take."""

    def __init__(self, chooser: Chooser, count: int, effort: Effort) -> None:
        self.layout: Layout = chooser.layout
        self.chosen, self.effort = chooser.choose(count), effort
        self.distances = chooser.distances[np.ix_(self.chosen, self.chosen)]
        self.cpus, self.taken = chooser.cpus[self.chosen], self.layout.taken[:, self.chosen]
        capacities = {
            CPU: self.cpus,
            COUNT: self.cpus,
            MEMORY: chooser.memory_bytes(self.chosen),
            DISK: np.full(count, DISK_BYTES_PER_S),
        }
        # Weights without a unit have no capacity, and so no allowance that depends on one.
        none = np.zeros(count)
        self.capacity = np.array([capacities.get(name, none) for name in self.layout.resources])
        totals = self.layout.loads.sum(axis=1) + self.taken.sum(axis=1)
        self.fair = np.outer(totals, self.cpus / self.cpus.sum())
        self.largest = self.layout.loads.max(axis=1, keepdims=True)

    def with_headroom(self) -> Setting | None:
        limits = FILL * self.capacity
        for row, name in enumerate(self.layout.resources):
            unknown = np.isinf(limits[row])
            limits[row, unknown] = self.fair[row].sum()
            # More domains would not help with a disk, nor with memory that no node has.
            if name == DISK or (name == MEMORY and self.fair[row].sum() > limits[row].sum()):
                limits[row] = np.maximum(limits[row], self.fair[row] + self.largest[row])
        problem = self._problem(limits, spread=False)
        part = pack(problem, self.effort)
        return Setting(self.chosen, problem, part, "headroom") if problem.fits(part) else None

    def balanced(self) -> Setting | None:
        """Within the tolerance, or else nearly as even as can be. None if a rule is broken."""
        limits = (1 + TOLERANCE) * self.fair
        if (self.largest <= limits.max(axis=1, keepdims=True)).all() and (
            self.taken <= limits
        ).all():
            # Unless domains are many, the limits alone leave none empty. That saves a row.
            others = (1 + TOLERANCE) * (1 - self.cpus.min() / self.cpus.sum())
            problem = self._problem(limits, spread=bool(others >= 1) or not self.fair.any())
            if problem.fits(part := pack(problem, self.effort)):
                return Setting(self.chosen, problem, part, "balance")
        # Evenness is out of reach, so it is not worth parting services for where they have room.
        limits = np.maximum.reduce(
            [
                (1 + TOLERANCE) * self._levelled(),
                np.minimum(self.fair + self.largest / 2, FILL * self.capacity),
                np.minimum(self.fair + self.largest, LIGHT * self.capacity),
            ]
        )
        for spread in (True, False):
            problem = self._problem(limits, spread)
            if keeps_rules(problem, part := pack(problem, self.effort)):
                return Setting(self.chosen, self._stretched(problem, part), part, "balance")
        return None

    def _levelled(self) -> Floats:
        """Fair shares, once services that are too large and domains that are too full are set
        aside: the level at which the domains' room equals the loads, each cut to a domain."""
        shape = self.cpus / self.cpus.max()
        loads = self.layout.loads
        low = np.where(loads > 0, loads, self.largest).min(axis=1, keepdims=True)
        high = np.maximum(self.fair.max(axis=1, keepdims=True), low)
        for _ in range(24):
            level = (low + high) / 2
            room = np.maximum(level * shape - self.taken, 0).sum(axis=1, keepdims=True)
            enough = room >= np.minimum(loads, level).sum(axis=1, keepdims=True)
            low, high = np.where(enough, low, level), np.where(enough, level, high)
        return np.asarray(high * shape)

    def _problem(self, limits: Floats, spread: bool) -> Problem:
        """The mapping problem under these limits. With `spread`, no domain may stay empty."""
        layout = self.layout
        room = np.maximum(limits - self.taken, 0)
        # What is too large for any domain fills one.
        loads = np.minimum(layout.loads, limits.max(axis=1, keepdims=True))
        whole = (loads % 1 == 0).all(axis=1)
        room[whole] = np.floor(room[whole] + 1e-9)
        scale = loads.mean(axis=1, keepdims=True)
        scale[scale == 0] = 1
        rules, rule_room = layout.rules, layout.rule_room[:, self.chosen]
        empty = layout.anchored[self.chosen] == 0
        if spread:
            wanted = labels_of(np.flatnonzero(empty)[: loads.shape[1]], len(empty)) >= 0
            rules = np.vstack([rules, -np.ones(loads.shape[1])])
            rule_room = np.vstack([rule_room, -1.0 * wanted])
        return Problem(
            layout.edges,
            np.vstack([loads / scale, rules]),
            np.vstack([room / scale, rule_room]),
            len(loads),
            self.distances,
            layout.bias[self.chosen],
        )

    def _stretched(self, problem: Problem, part: Ints) -> Problem:
        """The problem with room for this mapping, and for any that overflows no further."""
        room, rows = problem.room.copy(), problem.resources
        used = row_sums(part, problem.loads[:rows], problem.domains)
        overflow = np.maximum((used - room[:rows]) / self.cpus, 0).max(axis=1, keepdims=True)
        room[:rows] = np.maximum(room[:rows] + overflow * self.cpus, used)
        return replace(problem, room=room)
