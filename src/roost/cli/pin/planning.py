"""`roost pin plan`"""

import csv
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from roost.cli.outputs import check_outputs, write_output
from roost.cli.printing import JsonFlag, print_json, print_table
from roost.model.cpusets import parse_cpuset
from roost.model.errors import InvalidInput, RoostError
from roost.model.text import one_line
from roost.policy.cores.plans import PinOptions, parse_distances

if TYPE_CHECKING:
    from roost.pin.planning import Proposal

# A table names every service up to this many in all, and past that a few on each cpuset.
MAX_LISTED = 200
LISTED_EACH = 5


def plan(
    graph: Annotated[
        list[Path] | None,
        Option(
            help="A history of `pin watch`, Jaeger, Zipkin or OTLP JSON, a CSV edge list or a "
            "METIS file; several add up. Default: what was watched.",
            metavar="FILE",
        ),
    ] = None,
    project: Annotated[
        str | None, Option(help="Which of the watched Compose projects.", metavar="NAME")
    ] = None,
    usage: Annotated[
        Path | None, Option(help="Each service's CPU, memory and disk use.", metavar="FILE")
    ] = None,
    topology: Annotated[
        Path | None,
        Option(help="Any source of `roost topology`. Default: this machine.", metavar="SOURCE"),
    ] = None,
    domains: Annotated[
        int | None,
        Option(
            min=1, help="Balance over N domains. Default: as few as the load fits.", metavar="N"
        ),
    ] = None,
    distances: Annotated[
        str | None,
        Option(
            help="To another domain of the same NUMA node, of the same package, and of another "
            "package. Default: the machine's own.",
            metavar="A:B:C",
        ),
    ] = None,
    method: Annotated[
        Literal["hierarchical", "flat"],
        Option(help="flat is the baseline: least edge cut, whatever the distances."),
    ] = "hierarchical",
    fixed: Annotated[
        list[str] | None, Option(help="Give a service exactly these CPUs.", metavar="NAME=CPUS")
    ] = None,
    together: Annotated[
        list[str] | None, Option(help="Give these services one cpuset.", metavar="NAME,NAME...")
    ] = None,
    apart: Annotated[
        list[str] | None, Option(help="No two of these share a domain.", metavar="NAME,NAME...")
    ] = None,
    previous: Annotated[
        Path | None,
        Option(help="Move little from this plan. Default: from the watched pins.", metavar="PLAN"),
    ] = None,
    keep_pins: Annotated[
        bool, Option("--keep-pins", help="Do not move services that are pinned already.")
    ] = False,
    coalesce: Annotated[
        bool, Option("--coalesce", help="Give each proposed group one cpuset.")
    ] = False,
    html: Annotated[Path | None, Option(help="Write a picture.", metavar="FILE")] = None,
    compose: Annotated[
        Path | None, Option(help="Write a Compose override file.", metavar="FILE")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Plan CPUs and memory nodes so that services that talk share a cache.

    It changes no container. `roost pin apply` takes the latest plan.

    \b
    Example:
      roost pin plan
      roost pin plan --graph deps.json --topology epyc.xml --domains 4 --html plan.html
    """
    if graph and project is not None:
        raise InvalidInput("--project chooses a watched history, so it does not go with --graph")
    options = PinOptions(
        domains=domains,
        distances=None if distances is None else parse_distances(distances),
        fixed=_fixed(fixed or []),
        together=tuple(_names("--together", each) for each in together or []),
        apart=tuple(_names("--apart", each) for each in apart or []),
        coalesce=coalesce,
        method=method,
        thorough=True,
    )

    from roost.pin.files import history_path
    from roost.pin.override import check_replaceable

    sources = graph or [history_path(project)]
    check_outputs([html, compose], [*sources, usage, topology, previous])
    if compose is not None:
        check_replaceable(compose)
    proposal = _propose(sources, usage, topology, previous, keep_pins, options)
    _deliver(proposal, sources, html, compose, as_json)


def _fixed(given: Sequence[str]) -> dict[str, tuple[int, ...]]:
    fixed: dict[str, tuple[int, ...]] = {}
    for each in given:
        name, _, text = (part.strip() for part in each.rpartition("="))
        if not name or not text:
            raise InvalidInput(f"--fixed takes NAME=CPUS, such as web=0-3, not {each[:80]!r}")
        if fixed.setdefault(name, cpus := parse_cpuset(text)) != cpus:
            raise InvalidInput(f"{name!r} is fixed twice, to different CPUs")
    return fixed


def _names(flag: str, text: str) -> tuple[str, ...]:
    """Split a list of names as a row of CSV, so that a name with a comma can be quoted."""
    cells = (cell for row in csv.reader(text.splitlines(), skipinitialspace=True) for cell in row)
    names = tuple(dict.fromkeys(filter(None, map(str.strip, cells))))
    if len(names) < 2:
        raise InvalidInput(f"{flag} takes two or more services, such as web,db, not {text[:80]!r}")
    return names


def _propose(
    sources: list[Path],
    usage: Path | None,
    topology: Path | None,
    previous: Path | None,
    keep_pins: bool,
    options: PinOptions,
) -> "Proposal":
    from roost.formats.graphs import read_graph, with_usage
    from roost.formats.topologies import read_topology
    from roost.host.topology import this_machine
    from roost.pin.files import existing_pins, load_plan
    from roost.pin.planning import propose

    machine = this_machine() if topology is None else read_topology(topology)
    graph = read_graph(sources)
    if usage is not None:
        graph = with_usage(graph, usage)
    pins: dict[str, tuple[int, ...]] = {}
    for source in filter(os.path.isfile, sources):
        pins |= existing_pins(source)
    # A container that was unpinned has every CPU as its cpuset.
    everything = {cpu.id for cpu in machine.cpus}
    pins = {name: cpus for name, cpus in pins.items() if not everything.issubset(cpus)}
    if previous is not None:
        pins |= {name: cpus for name, (cpus, _) in load_plan(previous).services.items()}
    pins = {name: cpus for name, cpus in pins.items() if name in graph.services}
    notes = []
    if not pins and (keep_pins or previous):
        notes.append("None of the graph's services is known to be pinned already.")
    fixed = {**pins, **options.fixed} if keep_pins else options.fixed
    return propose(graph, machine, replace(options, previous=pins, fixed=fixed), notes)


def _deliver(
    proposal: "Proposal",
    sources: list[Path],
    html: Path | None,
    compose: Path | None,
    as_json: bool,
) -> None:
    """Save the plan before printing it, in case the reader stops early. Print it regardless."""
    from roost.pin.files import save_plan
    from roost.pin.planning import plan_document, project_of

    document = plan_document(proposal, project_of(list(filter(os.path.isfile, sources))))
    try:
        save_plan(document)
    except (RoostError, OSError) as error:
        _warn(f"`roost pin apply` will not find this plan by itself: {error}")
    try:
        if html is not None:
            from roost.pin.picture.page import render_picture

            write_output(html, render_picture(proposal))
        if compose is not None:
            from roost.model.text import some
            from roost.pin.override import render_override, unfit_names

            if unfit := unfit_names(proposal.plan.services):
                _warn(f"{compose} leaves out names that Compose does not allow: {some(unfit, 5)}")
            write_output(compose, render_override(proposal.plan))
    finally:
        if as_json:
            print_json(document)
        else:
            _print(proposal)


def _warn(text: str) -> None:
    print(one_line(text), file=sys.stderr)


def _print(proposal: "Proposal") -> None:
    from roost.pin import report

    print(report.summary(proposal), end="\n\n")
    most_names = MAX_LISTED if len(proposal.plan.services) <= MAX_LISTED else LISTED_EACH
    print_table(*report.placement_table(proposal, most_names))
    print()
    print_table(*report.comparison_table(proposal))
    if proposal.plan.groups:
        print()
        print_table(*report.group_table(proposal))
    print(f"\n{report.LEGEND}")
    for note in proposal.notes:
        print(one_line(note))
