"""`roost split profile` and `roost split classifiers`"""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from roost.cli.outputs import check_outputs
from roost.cli.printing import JsonFlag, print_json, print_table, size
from roost.cli.split.options import (
    PROFILE,
    AtOption,
    DepthOption,
    NetworkOption,
    ProfileOption,
    find_network,
    names_in,
    parse_sites,
    say,
)
from roost.model.split.classifiers import CLASSIFIERS, DEFAULT_DEPTH
from roost.model.split.orders import Orders, short_name

App = Annotated[Path, Argument(help="A Python file or a folder.", metavar="APP")]
Words = Annotated[list[str] | None, Argument(help="The scenario: main's arguments.", metavar="ARG")]


def profile(
    app: App,
    arguments: Words = None,
    instrument: Annotated[
        list[str] | None,
        Option(
            help="Classes or modules to make components of. Default: those of the profile's "
            "earlier runs; at first, all the app's own, unless it has components.",
            metavar="NAME,...",
        ),
    ] = None,
    skip: Annotated[
        list[str] | None,
        Option(help="Classes or modules to leave as they are.", metavar="NAME,..."),
    ] = None,
    at: AtOption = None,
    path: ProfileOption = PROFILE,
    as_json: JsonFlag = False,
) -> None:
    """Run one scenario of a program, and add its objects' communication to a profile.

    The source needs no edits. With no server running, all of it runs in this process. Use --at for
    a class whose data is only on a node. Roost's own options go before APP.

    \b
    Example:
      roost split profile --instrument Reader,Parser,reports app.py input.txt
    """
    from roost.cli.apps.running import read_main
    from roost.cli.split.runs import add_run, earlier_profile, record_run
    from roost.policy.split.coign.graph import load_of
    from roost.policy.split.coign.profiles import Profile

    check_outputs([path])
    packed = read_main(app)
    earlier = earlier_profile(path, packed) if os.path.exists(path) else None
    chosen = Profile(
        packed.source.name,
        os.path.abspath(app).encode(errors="replace").decode(),
        names_in(instrument) if instrument else earlier.instrument if earlier else None,
        names_in(skip or []) if skip or instrument or not earlier else earlier.skip,
        [],
    )
    orders = Orders(instrument=chosen.instrument, skip=chosen.skip, class_sites=parse_sites(at))
    run, left_out = record_run(app, packed, arguments or [], orders, as_json=as_json)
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
    classes = [
        {"class": kind, "instances": count, "messages": messages[kind], "bytes": size_bytes[kind]}
        for kind, count in sorted(instances.items())
    ]
    if as_json:
        runs = len(saved.usable_runs)
        print_json({"profile": str(path), "runs": runs, "classes": classes, "left_out": left_out})
        return
    print()
    print_table(
        ["CLASS", ">INSTANCES", ">MESSAGES", ">BYTES"],
        [
            [short_name(kind), f"{count:,}", f"{messages[kind]:,}", size(size_bytes[kind])]
            for kind, count in sorted(instances.items())
        ],
    )
    say(f"that is run {len(saved.runs):,} of {path}; profile more, or go on to `roost split plan`")


def classifiers(
    app: App,
    arguments: Words = None,
    depth: DepthOption = DEFAULT_DEPTH,
    network: NetworkOption = None,
    at: AtOption = None,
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
    from roost.cli.apps.running import read_main
    from roost.cli.split.runs import earlier_profile, record_run
    from roost.policy.split.coign.correlation import score

    packed, link = read_main(app), find_network(network).default
    profiled = earlier_profile(path, packed).usable_runs
    if any(run.arguments == (arguments or []) for run in profiled):
        say("a scenario with these arguments was profiled, so the scores may be too good")
    orders = Orders(instrument=profiled[-1].adopted, class_sites=parse_sites(at))
    trial, _ = record_run(app, packed, arguments or [], orders, as_json=as_json)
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
