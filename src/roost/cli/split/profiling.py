"""`roost split profile` and `roost split classifiers`"""

import os
import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from roost.cli.apps.arguments import App, ModuleFlag
from roost.cli.outputs import check_outputs
from roost.cli.printing import JsonFlag, print_json, print_table, size
from roost.cli.split.options import (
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
    say,
)
from roost.model.components import MAIN
from roost.model.split.classifiers import CLASSIFIERS, DEFAULT_DEPTH
from roost.model.split.orders import Orders, short_name
from roost.model.split.paths import site_of

if TYPE_CHECKING:
    from roost.policy.split.coign.profiles import Profile

MAX_SHOWN = 20

Words = Annotated[list[str] | None, Argument(help="The scenario: its arguments.", metavar="ARG")]


def profile(
    app: App,
    arguments: Words = None,
    is_module: ModuleFlag = False,
    instrument: Annotated[
        list[str] | None,
        Option(
            help="Classes, functions or modules to watch. Default: those of the profile's "
            "earlier runs; at first, all the app's own, unless it has components.",
            metavar="NAME,...",
        ),
    ] = None,
    skip: Annotated[
        list[str] | None,
        Option(help="Classes or modules to leave as they are.", metavar="NAME,..."),
    ] = None,
    at: AtOption = None,
    data: DataOption = None,
    path: ProfileOption = PROFILE,
    as_json: JsonFlag = False,
) -> None:
    """Run one scenario of a program, and add its objects' communication to a profile.

    The source needs no edits, and the command ends with the program's exit status. Use --data for
    files that are only on a node. Roost's own options go before APP.

    \b
    Example:
      roost split profile app.py input.txt
      roost split profile -m pycodestyle src
    """
    from roost.cli.apps.programs import read_program
    from roost.cli.split.runs import add_run, earlier_profile, record_run
    from roost.policy.split.coign.graph import load_of
    from roost.policy.split.coign.profiles import Profile

    check_outputs([path])
    program = read_program(app, is_module=is_module)
    packed = program.app
    earlier = earlier_profile(path, packed) if os.path.exists(path) else None
    chosen = Profile(
        packed.source.name,
        os.path.abspath(program.target).encode(errors="replace").decode()
        if packed.source.files
        else "-",
        names_in(instrument) if instrument else earlier.instrument if earlier else None,
        names_in(skip or []) if skip or instrument or not earlier else earlier.skip,
        [],
    )
    orders = _orders(chosen, at, data)
    run, left_out, status = record_run(program, arguments or [], orders, as_json=as_json)
    saved = add_run(path, chosen, run)
    if unused := len(saved.runs) - len(saved.usable_runs):
        say(f"plans will not use {unused:,} earlier runs, which instrumented other classes")
    instances = Counter(instance.kind for instance in run.instances)
    messages, size_bytes = Counter[str](), Counter[str]()
    for traffic in run.traffic:
        if traffic.callee:
            kind, load = run.instances[traffic.callee - 1].kind, load_of(traffic)
            messages[kind] += int(load.messages)
            size_bytes[kind] += int(load.size_bytes)
    file_bytes = Counter[str]()
    for use in run.files:
        if use.path and site_of(use.path, dict.fromkeys(run.common)):
            kind = run.instances[use.instance - 1].kind if use.instance else MAIN
            file_bytes[kind] += int(use.size_bytes)
    instances += Counter([MAIN] * (MAIN in file_bytes))
    classes = [
        {
            "class": kind,
            "instances": count,
            "messages": messages[kind],
            "bytes": size_bytes[kind],
            "file_bytes": file_bytes[kind],
        }
        for kind, count in sorted(instances.items())
    ]
    if as_json:
        runs = len(saved.usable_runs)
        print_json({"profile": str(path), "runs": runs, "classes": classes, "left_out": left_out})
        raise Exit(status)
    for kind, reason in list(left_out.items())[:MAX_SHOWN]:
        say(f"{short_name(kind)} is left out: {reason}")
    busiest = sorted(instances, key=lambda kind: (-file_bytes[kind], -size_bytes[kind], kind))
    # A script's standard output is its own.
    with redirect_stdout(sys.stderr if program.script else sys.stdout):
        print()
        print_table(
            ["CLASS", ">INSTANCES", ">MESSAGES", ">BYTES", ">OF FILES"],
            [
                [
                    short_name(kind),
                    f"{instances[kind]:,}",
                    f"{messages[kind]:,}",
                    size(size_bytes[kind]),
                    size(file_bytes[kind]),
                ]
                for kind in busiest[:MAX_SHOWN]
            ],
        )
    if max(len(left_out), len(busiest)) > MAX_SHOWN:
        say(f"only {MAX_SHOWN} are shown; --json has them all")
    if instrument and not run.instances:
        say("nothing that --instrument names was used, of what is imported before the main guard")
    if status:
        say(f"the program ended with status {status}, and is profiled all the same")
    say(f"that is run {len(saved.runs):,} of {path}; profile more, or go on to `roost split plan`")
    raise Exit(status)


def _orders(chosen: "Profile", at: list[str] | None, data: list[str] | None) -> Orders:
    return Orders(
        instrument=chosen.instrument,
        skip=chosen.skip,
        class_sites=parse_sites(at),
        paths=parse_data(data),
    )


def classifiers(
    app: App,
    arguments: Words = None,
    depth: DepthOption = DEFAULT_DEPTH,
    network: NetworkOption = None,
    at: AtOption = None,
    data: DataOption = None,
    is_module: ModuleFlag = False,
    path: ProfileOption = PROFILE,
    as_json: JsonFlag = False,
) -> None:
    """Run a scenario that was not profiled, and score the seven classifiers on it.

    A correlation of 1 means that each instance communicated as the profiled ones of its
    classification did. The profile is not changed.

    \b
    Example:
      roost split classifiers --depth 3 app.py other-input.txt
    """
    from roost.cli.apps.programs import read_program
    from roost.cli.split.runs import earlier_profile, record_run
    from roost.policy.split.coign.correlation import score

    program, link = read_program(app, is_module=is_module), find_network(network).default
    earlier = earlier_profile(path, program.app)
    profiled = earlier.usable_runs
    if any(run.arguments == (arguments or []) for run in profiled):
        say("a scenario with these arguments was profiled, so the scores may be too good")
    trial = record_run(program, arguments or [], _orders(earlier, at, data), as_json=as_json).run
    scores = [score(profiled, [trial], classifier, depth, link) for classifier in CLASSIFIERS]
    if as_json:
        print_json({"depth": depth, "classifiers": [each._asdict() for each in scores]})
        return
    print()
    print_table(
        ["CLASSIFIER", ">CLASSIFICATIONS", ">NEW", ">INSTANCES EACH", ">CORRELATION"],
        [
            [name, f"{known:,}", f"{new:,}", each and f"{each:.1f}", r if r is None else f"{r:.3f}"]
            for name, known, new, each, r in scores
        ],
    )
