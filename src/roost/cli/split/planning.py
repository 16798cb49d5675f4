"""`roost split plan` and `roost split refresh`"""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from roost.cli.durations import parse_duration_s
from roost.cli.outputs import check_outputs
from roost.cli.printing import JsonFlag, print_json, print_table
from roost.cli.split.options import (
    PLAN,
    PROFILE,
    AtOption,
    DataOption,
    DepthOption,
    NetworkOption,
    ProfileOption,
    find_network,
    names_in,
    parse_data,
    parse_sites,
    save,
    say,
)
from roost.model.components import CLIENT
from roost.model.errors import InvalidInput
from roost.model.settings.options import check_labels
from roost.model.split.classifiers import DEFAULT_CLASSIFIER, DEFAULT_DEPTH, Classifier
from roost.model.text import one_line

if TYPE_CHECKING:
    from roost.policy.split.coign.plans import SplitPlan


def plan(
    storage: Annotated[
        str | None,
        Option(help="The label or node that has all the program's files.", metavar="SITE"),
    ] = None,
    data: DataOption = None,
    at: AtOption = None,
    together: Annotated[
        list[str] | None, Option(help="Keep these classes at one site.", metavar="CLASS,CLASS...")
    ] = None,
    classifier: Annotated[
        Classifier, Option(help="What makes instances alike.")
    ] = DEFAULT_CLASSIFIER,
    depth: DepthOption = DEFAULT_DEPTH,
    network: NetworkOption = None,
    reprofile: Annotated[
        str | None,
        Option(help="Profile a planned run this often, such as 1d, to refresh it.", metavar="TIME"),
    ] = None,
    path: ProfileOption = PROFILE,
    out: Annotated[Path, Option(help="Where to write the plan.", metavar="FILE")] = PLAN,
    html: Annotated[Path | None, Option(help="Write a picture.", metavar="FILE")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Cut a profile's graph so that its sites spend the least time communicating.

    \b
    Example:
      roost split plan --data logs=disks --network 100Mbit,2ms --html plan.html
      roost run --plan split-plan.json app.py
    """
    from roost.cli.split.picture import render_picture
    from roost.cli.split.runs import packages_in
    from roost.formats.splits import PlanFile, encode, read_profile
    from roost.policy.split.coign.constraints import SplitOptions
    from roost.policy.split.coign.network import GIGABIT
    from roost.policy.split.coign.plans import graph_of, make_plan

    check_labels([] if storage is None else [storage])
    groups = [names_in([each]) for each in together or ()]
    if not all(groups):
        raise InvalidInput("--together takes classes, such as Reader,Parser")
    options = SplitOptions(
        classifier, depth, parse_sites(at), groups, storage, find_network(network), parse_data(data)
    )
    reprofile_s = None if reprofile is None else parse_duration_s(reprofile, "--reprofile")
    check_outputs([out, html], [path])
    profile = read_profile(path)
    made = make_plan(profile.usable_runs, options)
    beside = os.path.relpath(os.path.realpath(path), os.path.dirname(os.path.realpath(out)))
    save(
        out,
        encode(
            PlanFile(
                profile.app, beside, reprofile_s, time.time(), made, packages_in(profile.instrument)
            )
        ),
    )
    if html is not None:
        graph = graph_of(profile.usable_runs, made.runs, made.wishes)
        save(html, render_picture(profile.app, made, graph).encode())
    if options.network is GIGABIT and {*made.sites.values(), *options.paths.values()} != {CLIENT}:
        say("a link of 1 Gbit/s and 0.5 ms is assumed; `roost split network` measures yours")
    _print(made, out, {}, as_json)


def refresh(
    path: Annotated[Path, Argument(help="The plan file.", metavar="PLAN")] = PLAN,
    check: Annotated[bool, Option("--check", help="Change nothing.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say whether the runs profiled since a plan was made show it stale, and if so cut it anew.

    It exits with 1 if the plan is left stale.

    \b
    Example:
      roost split refresh --check split-plan.json
    """
    from roost.cli.split.runs import profile_of, review_plan, save_reviewed
    from roost.formats.splits import read_plan, read_profile

    file = read_plan(path)
    profile = read_profile(profile_of(path, file))
    if all(run.id in file.plan.runs for run in profile.usable_runs):
        say("no run has been profiled since the plan was made")
    found = review_plan(file, profile)
    is_replaced = found.plan is not file.plan and not check
    if is_replaced:
        save_reviewed(path, file, found)
    if as_json or is_replaced:
        _print(found.plan if is_replaced else file.plan, path, {"stale": found.stale}, as_json)
    if not as_json:
        tense = "was" if is_replaced else "is"
        lines = [one_line(f"The plan {tense} stale: {why}.") for why in found.stale.values()]
        print("\n".join(lines) or "The plan is still good.")
    raise Exit(1 if found.stale and not is_replaced else 0)


def _print(made: "SplitPlan", path: Path, more: dict[str, object], as_json: bool) -> None:
    from roost.cli.split.picture import placement_table, summary

    if not as_json:
        print_table(*placement_table(made))
        print("", *(one_line(each, 1000) for each in (summary(made), *made.notes)), sep="\n")
        return
    placements = [
        {
            "classification": key,
            "class": each.kind,
            "made_in": each.made_in,
            "instances": each.instances,
            "site": each.site,
            "stays": each.stays,
        }
        for key, each in made.placements.items()
    ]
    figures = {"baseline_s": made.baseline_s, "planned_s": made.planned_s, "saving": made.saving}
    told = {"main_site": made.main_site, "notes": made.notes}
    print_json({"plan": str(path), **figures, **told, "placements": placements, **more})
