"""Runs that are profiled or follow a plan, and what they add to those files."""

import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from roost.cli.apps.programs import Program
from roost.cli.apps.running import run_main
from roost.cli.apps.uploading import PackedApp
from roost.cli.split.options import save, say
from roost.cli.split.packages import own_code
from roost.formats.apps.files import read_app
from roost.formats.documents import shaped
from roost.formats.splits import PlanFile, encode, read_plan, read_profile, source_digest
from roost.model.components import CLIENT, MAIN
from roost.model.errors import InvalidInput, RoostError, TooLarge, Unavailable
from roost.model.split.orders import MAX_INSTANCES, Orders, short_name
from roost.pin.storage import locked, replace_file
from roost.policy.split.coign.plans import Review, review
from roost.policy.split.coign.profiles import Profile, Run
from roost.sdk.connection.home import find_address

# The latest are kept.
MAX_PERIODIC_RUNS = 10
_NO_RECORD = "the program ended before its profile could be written"


def earlier_profile(path: Path, app: PackedApp) -> Profile:
    profile = read_profile(path)
    if profile.app not in app.names:
        raise InvalidInput(f"{path} is the profile of {profile.app}; give another with --profile")
    return profile


class Recorded(NamedTuple):
    run: Run
    # By class, why it was not instrumented.
    left_out: dict[str, str]
    # The program's exit status.
    status: int = 0


def record_run(program: Program, words: list[str], orders: Orders, *, as_json: bool) -> Recorded:
    """One scenario, however it ends."""
    own, status = own_code(program), 0
    with tempfile.NamedTemporaryFile(prefix="roost-") as file:
        orders = _profiling(orders, own.modules, file.name)
        is_own = program.script is None or bool(program.app.source.modules)
        alone = not orders.sites - {CLIENT} and not (is_own and _server_is_running())
        try:
            run_main(program, words, orders, as_json=as_json, alone=alone, wants_value=False)
        except SystemExit as exit:
            if not os.path.getsize(file.name):
                # With status 2, Roost has refused to start it and said why.
                if exit.code != 2:
                    say(_NO_RECORD)
                raise
            status = int(exit.code or 0)
        return _recorded(file.name, program, own.digest, words)._replace(status=status)


def _profiling(orders: Orders, modules: list[str], record: str) -> Orders:
    """A class that is to be profiled on a node has to be a component."""
    pinned = [name for name, site in orders.class_sites.items() if site != CLIENT]
    return orders._replace(
        adapts=False,
        modules=[*modules, *packages_in(orders.instrument)],
        record_to=record,
        adopted=pinned,
    )


def packages_in(names: Sequence[str] | None) -> list[str]:
    """A library that `--instrument` names is the program's own. A class's name is harmless."""
    return [name.partition(":")[0].partition(".")[0] for name in names or ()]


def add_run(path: Path, chosen: Profile, run: Run) -> Profile:
    """Scenarios may be profiled side by side."""
    with locked(path):
        runs = [*(read_profile(path).runs if os.path.exists(path) else ()), run]
        spare = [each.id for each in runs if each.is_periodic][:-MAX_PERIODIC_RUNS]
        profile = replace(chosen, runs=_without(runs, spare))
        replace_file(path, encode(profile))
    return profile


def _without(runs: list[Run], spare: list[str]) -> list[Run]:
    """A run stays for as long as it alone shows why two instances are bound."""
    shown = {bond.why for run in runs if run.id not in spare for bond in run.bonds}
    return [r for r in runs if r.id not in spare or any(b.why not in shown for b in r.bonds)]


def plan_orders(path: Path, program: Program, *, adapts: bool) -> tuple[PlanFile, Orders]:
    file, own = read_plan(path), own_code(program)
    plan, options = file.plan, file.plan.wishes
    if file.app not in program.app.names:
        raise InvalidInput(f"{path} is a plan for {file.app}, not for {program.app.source.name}")
    if plan.source != own.digest:
        say("the plan is stale: the source has changed; profile again, and `roost split refresh`")
    # The user has put a part where the runs said that it could not be.
    orders = Orders(
        adapts, paths=options.paths, may_use_machine=bool({*options.at.values()} - {CLIENT})
    )
    if plan.main_site != CLIENT:
        if program.script is None or program.app.source.modules:
            raise InvalidInput(f"{path} runs a script whole on a node, which this run is not")
        return file, orders._replace(whole_at=plan.main_site)
    keys = {key: key for key in plan.placements} if plan.creations is None else plan.creations
    placed = {key: plan.placements[planned] for key, planned in keys.items()}
    return file, orders._replace(
        modules=[*own.modules, *file.packages],
        classifier=options.classifier,
        depth=options.depth,
        placements={key: (each.site, each.stays) for key, each in placed.items()},
        class_sites=plan.class_sites,
        adopted=plan.adopted,
        functions=plan.functions,
    )


@contextmanager
def following(path: Path, program: Program, words: list[str], *, adapts: bool) -> Iterator[Orders]:
    """The orders for a run under a plan. When that is due, the run is profiled and refreshes it."""
    file, orders = plan_orders(path, program, adapts=adapts)
    if file.reprofile_s is None or time.time() < file.reviewed_at + file.reprofile_s:
        yield orders
        return
    try:
        profile = earlier_profile(profile_of(path, file), program.app)
    except RoostError as error:
        say(f"the plan cannot be refreshed: {error}")
        yield orders
        return
    say("this run is profiled, to refresh the plan")
    # Plain parts can be watched only at the client, where they reach their files by the link.
    pins = {name: site for name, site in file.plan.wishes.at.items() if name != MAIN}
    orders = orders._replace(
        instrument=profile.instrument, skip=profile.skip, functions={}, whole_at=None,
        class_sites={} if orders.paths else pins,
    )  # fmt: skip
    with tempfile.NamedTemporaryFile(prefix="roost-") as record:
        try:
            yield _profiling(orders, own_code(program).modules, record.name)
        finally:
            # It is empty if the run was killed.
            if os.path.getsize(record.name):
                _refresh_with(record.name, path, file, program, words)


def _refresh_with(
    record: str, path: Path, file: PlanFile, program: Program, words: list[str]
) -> None:
    try:
        run = _recorded(record, program, own_code(program).digest, words).run
        profile_path = profile_of(path, file)
        earlier = earlier_profile(profile_path, program.app)
        profile = add_run(profile_path, earlier, replace(run, is_periodic=True))
        found = review(file.plan, profile.usable_runs, run.source)
        save_reviewed(path, file, found)
    except RoostError as error:
        # The program's own work is done.
        say(f"the plan could not be refreshed: {error}")
        return
    for reason in found.stale.values():
        say(f"the plan had gone stale: {reason}")
    say(f"{path} has been refreshed" if found.stale else "the plan is still good")


def profile_of(path: Path, file: PlanFile) -> Path:
    return Path(os.path.realpath(path)).parent / file.profile


def review_plan(file: PlanFile, profile: Profile) -> Review:
    try:
        source = source_digest(read_app(Path(profile.path)))
    except InvalidInput:
        # The program is an installed one, or the profile has come from another machine.
        source = profile.runs[-1].source
    return review(file.plan, profile.usable_runs, source)


def save_reviewed(path: Path, file: PlanFile, found: Review) -> None:
    save(path, encode(replace(file, plan=found.plan, reviewed_at=time.time())))


def _recorded(record: str, program: Program, source: str, words: list[str]) -> Recorded:
    text = Path(record).read_text()
    if not text:
        raise RoostError(_NO_RECORD)
    is_script = program.script is not None and not program.app.source.modules
    known = {
        "id": os.urandom(4).hex(),
        "arguments": words,
        "source": source,
        "is_script": is_script,
    }
    # A path or an argument need not be UTF-8, and the file is.
    text = json.dumps(
        {"adopted": ["*"], "left_out": {}} | json.loads(text) | known, ensure_ascii=False
    )
    document = json.loads(text.encode(errors="replace"))
    made = Counter[str](document["made"])
    if made.total() > MAX_INSTANCES:
        most = short_name(made.most_common(1)[0][0])
        raise TooLarge(
            f"the run made {made.total():,} instances, and the limit is {MAX_INSTANCES:,}; "
            f"use a smaller scenario, or --skip {most}"
        )
    return Recorded(shaped(document, Run, "a run"), document["left_out"])


def _server_is_running() -> bool:
    try:
        return not find_address().embedded
    except Unavailable:
        return False
