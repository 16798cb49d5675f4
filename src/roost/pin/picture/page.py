"""The page that `roost pin plan --html` writes."""

from collections.abc import Iterator
from html import escape
from importlib.resources import files
from itertools import groupby

from roost.model.cpusets import format_cpuset
from roost.model.text import counted, one_line
from roost.pin.picture.ring import MAX_CHORDS, MAX_SERVICES, REACHES, ring
from roost.pin.planning import Proposal
from roost.pin.report import LEGEND, by_pin, comparison_table, group_table, summary
from roost.policy.cores.plans import Pin
from roost.policy.cores.topology import Domain
from roost.sim.pages import html_page, html_table

# The rest of a domain's services are folded away.
SHOWN_SERVICES = 12


def render_picture(proposal: Proposal) -> str:
    body = [
        f"<h1>Services on cores</h1><p>{escape(summary(proposal))}.</p>",
        html_table(*comparison_table(proposal)),
        f"<p>{escape(LEGEND)}</p>",
        "<ul>",
        *(f"<li>{escape(one_line(note))}</li>" for note in proposal.notes),
        "</ul><h2>The machine</h2>",
        *_machine(proposal),
        "<h2>Traffic</h2>",
        _caption(proposal),
        ring(proposal),
    ]
    if proposal.plan.groups:
        body += ["<h2>Groups on the hottest call paths</h2>", html_table(*group_table(proposal))]
    styles = files("roost.pin.picture").joinpath("page.css").read_text(encoding="utf-8")
    return html_page("Roost pin plan", body, styles)


def _machine(proposal: Proposal) -> Iterator[str]:
    held = by_pin(proposal)
    for package, domains in groupby(proposal.topology.domains, lambda domain: domain.package):
        yield f'<div class="package"><h3>Package {package}</h3><div class="nodes">'
        for node, inside in groupby(domains, lambda domain: domain.node):
            title = "No known NUMA node" if node is None else f"NUMA node {node}"
            yield f'<div class="node"><h4>{title}</h4><div class="domains">'
            yield from (_domain(proposal, domain, held) for domain in inside)
            yield "</div></div>"
        yield "</div></div>"


def _domain(proposal: Proposal, domain: Domain, held: dict[Pin, list[str]]) -> str:
    names, cores = [], []
    for pin, services in held.items():
        if share := len(set(pin.cpus).intersection(domain.cpus)) / len(pin.cpus):
            names += [escape(one_line(name)) + " (in part)" * (share < 1) for name in services]
            uses = (proposal.graph.services[name].cpu_cores for name in services)
            cores += [share * use for use in uses if use is not None]
    title = f"<b>CPUs {format_cpuset(domain.cpus)}</b>"
    if not names:
        return f'<div class="domain free">{title}: free</div>'
    load = ""
    if cores:
        cpus, used = len(domain.cpus), f"{sum(cores):.2f}"
        load = f', {used} of {cpus} CPUs<meter max="{cpus}" value="{used}"></meter>'
    shown, rest = names[:SHOWN_SERVICES], names[SHOWN_SERVICES:]
    more = f"<details><summary>{len(rest):,} more</summary>{', '.join(rest)}</details>"
    return (
        f'<div class="domain">{title}: {counted(len(names), "service")}{load}'
        f"<div>{', '.join(shown)}</div>{more if rest else ''}</div>"
    )


def _caption(proposal: Proposal) -> str:
    few = len(proposal.plan.services) <= MAX_SERVICES
    what = (
        "with its services" if few else "with its number of services; its own traffic is left out"
    )
    keys = "".join(
        f'<span><svg class="{colour}"><line x2="26" y1="5" y2="5" stroke-width="4"/></svg>'
        f"{reach}</span>"
        for reach, colour in REACHES.items()
    )
    return (
        f"<p>Each arc is a cpuset, {what}. Wider lines carry more, and at most the {MAX_CHORDS} "
        f'heaviest are drawn.</p><div class="legend">{keys}</div>'
    )
