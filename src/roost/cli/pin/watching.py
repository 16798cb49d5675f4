"""`roost pin watch`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from roost.cli.durations import parse_duration_s
from roost.cli.printing import UNKNOWN, JsonFlag, cores, print_json, print_table, seconds, size
from roost.model.text import one_line

if TYPE_CHECKING:
    from roost.formats.graphs.history import Run

SHOWN_EDGES = 40


def watch(
    names: Annotated[
        list[str] | None,
        Argument(
            help="Containers, or with --project its services. "
            "Default: the one Compose project that is running, or without any, all containers.",
            metavar="[NAME]...",
        ),
    ] = None,
    project: Annotated[
        str | None, Option("--project", "-p", help="A Compose project.", metavar="NAME")
    ] = None,
    duration: Annotated[
        str,
        Option(help="Seconds, or such as 10m, 2h or 1d. Ctrl-C ends it sooner.", metavar="TIME"),
    ] = "60",
    history: Annotated[
        Path | None,
        Option(help="The history to add to. Default: one in ROOST_HOME.", metavar="FILE"),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure what running containers use, and who talks to whom.

    It changes nothing. Measuring the traffic needs root.

    \b
    Example:
      roost pin watch --project shop --duration 10m
    """
    duration_s = parse_duration_s(duration)

    # Imported late, so that --help and bad input are answered without NumPy.
    import asyncio

    import msgspec

    from roost.host.docker.engine import Engine
    from roost.pin.watch import watch as watch_stack

    engine = Engine.from_environment()
    said: set[str] = set()

    def say(text: str) -> None:
        if text not in said:
            said.add(text)
            print(one_line(text), file=sys.stderr, flush=True)

    watched = asyncio.run(
        watch_stack(
            engine, project or None, names or [], duration_s=duration_s, history=history, say=say
        )
    )
    if as_json:
        kept = {"history": str(watched.history), "runs": watched.runs}
        print_json({"project": watched.project, **msgspec.to_builtins(watched.run), **kept})
    else:
        _print_run(watched.run)
    for note in watched.run.notes:
        say(note)
    if watched.runs is not None:
        say(f"Kept {seconds(watched.run.period_s)} as run {watched.runs} of {watched.history}")
    if watched.failure is not None:
        raise watched.failure


def _print_run(run: "Run") -> None:
    moved_bytes = dict.fromkeys(run.services, 0)
    for edge in run.edges:
        moved_bytes[edge.caller] += edge.bytes
        moved_bytes[edge.callee] += edge.bytes
    print_table(
        ["SERVICE", ">CONTAINERS", ">CORES", ">MEMORY", ">DISK", ">TRAFFIC", "CPUS"],
        (
            [
                name,
                each.containers,
                cores(each.cpu_cores),
                size(each.memory_bytes),
                size(each.io_bytes_per_s, "/s"),
                size(moved_bytes[name] / run.period_s, "/s") if each.traffic_known else UNKNOWN,
                each.cpus or "any",
            ]
            for name, each in run.services.items()
        ),
    )
    if not run.edges:
        if any(each.traffic_known for each in run.services.values()):
            print("\nNo traffic was seen between these services. Watch them under load.")
        return
    print()
    print_table(
        ["CALLER", "CALLEE", ">BYTES", ">RATE", ">MESSAGES"],
        (
            [
                edge.caller,
                edge.callee,
                size(edge.bytes),
                size(edge.bytes / run.period_s, "/s"),
                f"{edge.messages:,}",
            ]
            for edge in run.edges[:SHOWN_EDGES]
        ),
    )
    if len(run.edges) > SHOWN_EDGES:
        print(f"and {len(run.edges) - SHOWN_EDGES:,} lighter pairs, which --json lists")
