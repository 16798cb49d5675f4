"""`roost replay`"""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from roost.cli.outputs import check_outputs, write_output
from roost.cli.printing import JsonFlag, print_json, print_table
from roost.cli.simulate.traces import (
    DurationColumn,
    FunctionColumn,
    TimeColumn,
    load_trace,
    named_columns,
    progress_bar,
)
from roost.model.errors import InvalidInput
from roost.model.text import counted, one_line
from roost.policy.warmth.choice import parse_warmth

DEFAULT_POLICIES = ("fixed:10", "hybrid", "forecast")
# Each one holds a day of decisions in memory, 3 MB a process.
MAX_POLICIES = 64


def replay(
    sources: Annotated[
        list[str],
        Argument(
            help="An Azure or Huawei trace (archive, folder or files), a CSV of names and times, "
            "or `server` for this server's own history.",
            metavar="TRACE...",
        ),
    ],
    policy: Annotated[
        list[str] | None,
        Option(
            help="fixed:MINUTES, hybrid[:KEY=NUMBER,...] or forecast[:N]; up to "
            f"{MAX_POLICIES} times. Default: {', '.join(DEFAULT_POLICIES)}."
        ),
    ] = None,
    by: Annotated[
        Literal["app", "function"], Option(help="What is loaded and unloaded as one.")
    ] = "app",
    report: Annotated[
        str | None,
        Option(help="Write a page with charts, from a sweep of each policy.", metavar="FILE.html"),
    ] = None,
    processes: Annotated[
        int | None, Option(min=1, max=1024, help="To replay in. Default: one a core.")
    ] = None,
    function_column: FunctionColumn = None,
    time_column: TimeColumn = None,
    duration_column: DurationColumn = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare warmth policies on a trace: cold starts against idle memory.

    \b
    Example:
      roost replay azurefunctions-dataset2019.tar.xz --policy fixed:10 --policy forecast
    """
    names = policy or list(DEFAULT_POLICIES)
    if len(names) > MAX_POLICIES:
        raise InvalidInput(f"a replay takes at most {MAX_POLICIES} policies, not {len(names):,}")
    choices = [parse_warmth(name) for name in names]
    check_outputs([report], sources)

    # Imported late, so that --help and bad input are answered without NumPy.
    from roost.sim.replay.figures import policy_figures, trace_figures
    from roost.sim.replay.replaying import replay as run_replay
    from roost.sim.replay.report import SWEEP, render_report
    from roost.sim.replay.units import units_of

    trace = load_trace(sources, named_columns(function_column, time_column, duration_column))
    units = units_of(trace, by)
    if not len(units):
        raise InvalidInput("the trace has no calls")
    with progress_bar("Replaying") as progress:
        everything = choices if report is None else [*choices, *SWEEP]
        tallies = run_replay(trace, units, everything, processes=processes, progress=progress)
    asked = list(zip(names, choices, strict=True))
    figures = {
        "trace": trace_figures(trace, units),
        "by": by,
        "policies": [policy_figures(name, units, tallies[choice]) for name, choice in asked],
    }
    try:
        if report is not None:
            write_output(report, render_report(trace, units, asked, tallies))
    finally:
        # A full disk must not cost the figures too.
        (print_json if as_json else _print_figures)(figures)


def _print_figures(figures: dict[str, Any]) -> None:
    from roost.sim.replay.figures import describe_trace, policy_table, trigger_table

    print(one_line(describe_trace(figures["trace"])), end="\n\n")
    print_table(*policy_table(figures["policies"]))
    columns, rows = trigger_table(figures["policies"], figures["by"])
    if rows:
        print()
        print_table(columns, rows)
    by = figures["by"]
    first_calls = counted(figures["policies"][0]["first_calls"], "first call")
    print(f"\nAVOIDABLE leaves out the {first_calls}, one for each {by}, which no policy can warm.")
    print(f"COLD % is the share of one {by}'s calls that were cold, at percentiles of all {by}s.")
