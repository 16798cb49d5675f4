"""What a user should know about a plan, in sentences."""

from collections.abc import Iterator, Sequence

from roost.model.cpusets import format_cpuset
from roost.model.text import some
from roost.policy.cores.demand import CPU, Demand
from roost.policy.cores.plans import FILL, TOLERANCE, PinOptions, PinPlan
from roost.policy.cores.topology import Topology


def notes_on(
    plan: PinPlan,
    demand: Demand,
    topology: Topology,
    options: PinOptions,
    aim: str | None,
    crowded_nodes: Sequence[int],
) -> Iterator[str]:
    yield from _on_gain(topology)
    yield from _on_load(plan, demand, topology, options, aim)
    domains = {domain.cpus for domain in topology.domains}
    fixed = {plan.services[name].cpus for name in options.fixed}
    wide = [n for n, pin in plan.services.items() if not (pin.cpus in domains or pin.cpus in fixed)]
    if wide:
        yield f"Too large for one domain, and so on several: {some(wide)}."
    cores = [set(core) for domain in topology.domains for core in domain.cores]
    halved = {cpus for cpus in fixed if any(set() < core & set(cpus) < core for core in cores)}
    if names := [name for name in sorted(options.fixed) if plan.services[name].cpus in halved]:
        yield f"Fixed to a CPU without its SMT sibling: {some(names)}."
    if crowded_nodes:
        yield (
            f"Memory node {format_cpuset(crowded_nodes)} would be over {FILL:.0%} full, so "
            "services there may also use the nearest other nodes."
        )


def _on_gain(topology: Topology) -> Iterator[str]:
    caches = {domain.l3 for domain in topology.domains}
    if len(topology.domains) == 1 and caches == {None}:
        yield "There is little to gain: the machine is one domain, and reports no L3 cache."
    elif len(topology.domains) == 1:
        yield "There is little to gain: the machine has one L3 cache, which all services share."
    elif len(caches) == 1 and caches != {None}:
        yield "There is little to gain: the machine has one L3 cache, so only memory gets nearer."


def _on_load(
    plan: PinPlan, demand: Demand, topology: Topology, options: PinOptions, aim: str | None
) -> Iterator[str]:
    score, total = plan.score, len(topology.domains)
    if score.fullest_cpu is not None and score.fullest_cpu > FILL + 1e-6:
        cores, cpus = demand.cpu_cores.sum(), len(topology.cpus)
        state = "The machine is overloaded" if cores > cpus else "There is too little headroom"
        yield (
            f"{state}: the services use {cores:,.1f} of {cpus} CPUs, and the fullest domain is at "
            f"{score.fullest_cpu:.0%}."
        )
    if aim is None or total == 1:
        return
    if options.domains is None and CPU not in demand.loads:
        yield (
            f"Without CPU use, each service is given room for one busy CPU as far as the machine "
            f"goes, which takes {score.domains} of {total} domains."
        )
    elif aim == "headroom":
        yield (
            f"The load fits {score.domains} of {total} domains, filling each to at most "
            f"{FILL:.0%} where its services allow."
        )
    if options.domains is not None and score.domains < options.domains:
        yield f"The services are too few for {options.domains} domains, and use {score.domains}."
    if aim == "balance" and score.balance > 1 + TOLERANCE + 1e-6:
        yield (
            f"No balance within {TOLERANCE:.0%} was found, as the services are too few, too "
            f"unequal or too constrained: the fullest domain has {score.balance - 1:.0%} more than "
            "its share."
        )
        if score.fullest_cpu is not None and score.fullest_cpu <= FILL:
            yield "As the domains have room, less traffic is preferred to the evenest loads."
