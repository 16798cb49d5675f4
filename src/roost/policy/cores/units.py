"""Constraints, checked: which services move as one unit, and which units are fixed or apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from roost.model.cpusets import format_cpuset
from roost.model.errors import InvalidInput, TooLarge
from roost.policy.cores.demand import Demand
from roost.policy.cores.mapping.problem import Ints
from roost.policy.cores.plans import PinOptions
from roost.policy.cores.scoring import shares_of
from roost.policy.cores.topology import Topology

# Each set is a row in every step of the search.
MAX_APART_SETS = 256


@dataclass(frozen=True)
class Units:
    # Each service's unit.
    labels: Ints
    count: int
    fixed: dict[int, tuple[int, ...]]
    apart: list[list[int]]


def units_of(
    demand: Demand, topology: Topology, options: PinOptions, groups: Iterable[Sequence[str]] = ()
) -> Units:
    if len(options.apart) > MAX_APART_SETS:
        raise TooLarge(f"at most {MAX_APART_SETS} sets can be kept apart, not {len(options.apart)}")
    leaders = np.arange(len(demand.names))
    for names in (*options.together, *groups):
        joined = leaders[[_find(demand, name) for name in names]]
        leaders[np.isin(leaders, joined)] = joined.min(initial=len(leaders))
    distinct, labels = np.unique(leaders, return_inverse=True)
    fixed = _fixed(demand, topology, options, labels)
    sets = sorted({tuple(sorted(set(names))) for names in options.apart})
    apart = [_apart(demand, topology, names, labels, fixed) for names in sets]
    return Units(labels, len(distinct), fixed, apart)


def _find(demand: Demand, name: str) -> int:
    if name not in demand.index:
        close = get_close_matches(name, demand.names, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise InvalidInput(f"the graph has no service {name!r}{hint}")
    return demand.index[name]


def _fixed(
    demand: Demand, topology: Topology, options: PinOptions, labels: Ints
) -> dict[int, tuple[int, ...]]:
    fixed: dict[int, tuple[int, ...]] = {}
    owners: dict[int, str] = {}
    online = {cpu.id for cpu in topology.cpus}
    for name, given in sorted(options.fixed.items()):
        unit, cpus = int(labels[_find(demand, name)]), tuple(sorted(set(given)))
        if not cpus or not online.issuperset(cpus):
            raise InvalidInput(
                f"{name!r} is fixed to CPUs {format_cpuset(cpus) or 'none'}, "
                f"but the machine has {format_cpuset(online)}"
            )
        if fixed.setdefault(unit, cpus) != cpus:
            raise InvalidInput(
                f"{owners[unit]!r} and {name!r} must be together, but are fixed to different CPUs"
            )
        owners[unit] = name
    return fixed


def _apart(
    demand: Demand,
    topology: Topology,
    names: Sequence[str],
    labels: Ints,
    fixed: dict[int, tuple[int, ...]],
) -> list[int]:
    members: dict[int, str] = {}
    holders: dict[int, str] = {}
    for name in names:
        unit = int(labels[_find(demand, name)])
        if members.setdefault(unit, name) != name:
            raise InvalidInput(f"{members[unit]!r} and {name!r} cannot be both together and apart")
        held = shares_of([fixed[unit]], topology)[0].nonzero()[0].tolist() if unit in fixed else []
        for domain in held:
            if holders.setdefault(domain, name) != name:
                raise InvalidInput(
                    f"{holders[domain]!r} and {name!r} must be apart, but are fixed to one domain"
                )
    return list(members)
