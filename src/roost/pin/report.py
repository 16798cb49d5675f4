"""A plan in words and tables, for the terminal and the picture alike."""

from collections import defaultdict

from roost.model.cpusets import format_cpuset
from roost.model.limits import MB
from roost.model.text import counted, some
from roost.pin.planning import Proposal, graph_counts
from roost.policy.cores.plans import Pin

# Columns, of which those that start with ">" hold numbers, and rows.
Table = tuple[list[str], list[list[str]]]

UNKNOWN = "-"
LEGEND = (
    "Cost is traffic times distance: computed, not a measured speed. Balance is the fullest "
    "domain's load over its share, in whichever of CPU, memory and disk that is highest. The "
    "baselines do not keep services apart."
)
_TITLES = {"flat": "flat METIS", "previous": "present pins"}


def summary(proposal: Proposal) -> str:
    counts = graph_counts(proposal.graph).items()
    parts = [counted(count, noun[:-1]) for noun, count in counts if count is not None]
    machine = counted(len(proposal.topology.domains), "domain")
    moves = f"; moves {len(proposal.plan.moved):,}" if "previous" in proposal.scores else ""
    return f"{', '.join(parts)}: on {proposal.plan.score.domains} of {machine}{moves}"


def by_pin(proposal: Proposal) -> dict[Pin, list[str]]:
    """The services of each pin, busiest first, in the order of the machine's domains."""
    traffic: dict[str, float] = defaultdict(float)
    for (caller, callee), each in sorted(proposal.graph.edges.items()):
        traffic[caller] += each.weight
        traffic[callee] += each.weight
    services = proposal.plan.services
    found: dict[Pin, list[str]] = defaultdict(list)
    for name in sorted(services, key=lambda name: -traffic[name]):
        found[services[name]].append(name)
    homes = {cpu: at for at, domain in enumerate(proposal.topology.domains) for cpu in domain.cpus}
    return {pin: found[pin] for pin in sorted(found, key=lambda pin: (homes[pin.cpus[0]], pin))}


def placement_table(proposal: Proposal, most_names: int) -> Table:
    rows = []
    for pin, names in by_pin(proposal).items():
        uses = [proposal.graph.services[name] for name in names]
        cores = [use.cpu_cores for use in uses if use.cpu_cores is not None]
        memory_bytes = [use.memory_bytes for use in uses if use.memory_bytes is not None]
        rows.append(
            [
                format_cpuset(pin.cpus),
                format_cpuset(pin.mems) or UNKNOWN,
                f"{sum(cores):.2f} of {len(pin.cpus)}" if cores else UNKNOWN,
                f"{sum(memory_bytes) / MB:,.0f} MB" if memory_bytes else UNKNOWN,
                some(names, most_names),
            ]
        )
    return ["CPUS", "MEMS", ">CPU USE", ">MEMORY", "SERVICES"], rows


def comparison_table(proposal: Proposal) -> Table:
    rows = [
        [
            _TITLES.get(name, name) + " (this plan)" * (name == proposal.options.method),
            f"{score.cost:,.0f}",
            UNKNOWN if score.cross_domain is None else f"{score.cross_domain:.1%}",
            f"{score.balance:.3f}",
            UNKNOWN if score.fullest_cpu is None else f"{score.fullest_cpu:.0%}",
        ]
        for name, score in proposal.scores.items()
    ]
    return ["PLACEMENT", ">COST", ">CROSS-DOMAIN TRAFFIC", ">BALANCE", ">FULLEST CPU"], rows


def group_table(proposal: Proposal) -> Table:
    title = "COALESCED, EACH ON ONE CPUSET" if proposal.options.coalesce else "WORTH COALESCING"
    rows = [[f"{group.traffic:.1%}", ", ".join(group.services)] for group in proposal.plan.groups]
    return [">TRAFFIC", title], rows
