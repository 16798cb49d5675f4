"""Runs that are profiled or follow a plan, and what they add to those files."""

import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from roost.cli.apps.running import run_main
from roost.cli.apps.uploading import PackedApp
from roost.cli.split.options import save, say
from roost.formats.apps.files import read_app
from roost.formats.documents import shaped
from roost.formats.splits import PlanFile, encode, read_plan, read_profile, source_digest
from roost.model.errors import InvalidInput, RoostError, TooLarge, Unavailable
from roost.model.split.orders import MAX_INSTANCES, Orders, short_name
from roost.pin.storage import locked, replace_file
from roost.policy.split.coign.plans import Review, review
from roost.policy.split.coign.profiles import Profile, Run
from roost.sdk.connection.home import find_address

# The latest are kept.
MAX_PERIODIC_RUNS = 10


def earlier_profile(path: Path, app: PackedApp) -> Profile:
    profile = read_profile(path)
    if profile.app not in app.names:
        raise InvalidInput(f"{path} is the profile of {profile.app}; give another with --profile")
    return profile


def record_run(
    path: Path, app: PackedApp, words: list[str], orders: Orders, *, as_json: bool
) -> tuple[Run, dict[str, str]]:
    """One scenario, and the classes that were left out. A failed one ends the command."""
    with tempfile.NamedTemporaryFile(prefix="roost-") as file:
        orders = orders._replace(adapts=False, modules=_modules(app), record_to=file.name)
        alone = not orders.class_sites and not _server_is_running()
        run_main(path, app, words, orders, as_json=as_json, alone=alone, wants_value=False)
        return _recorded(file.name, app, words)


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


def plan_orders(path: Path, app: PackedApp, *, adapts: bool) -> tuple[PlanFile, Orders]:
    file = read_plan(path)
    plan = file.plan
    if file.app not in app.names:
        raise InvalidInput(f"{path} is a plan for {file.app}, not for {app.source.name}")
    if plan.source != source_digest(app.source):
        say("the plan is stale: the source has changed; profile again, and `roost split refresh`")
    return file, Orders(
        adapts,
        _modules(app),
        plan.adopted,
        classifier=plan.wishes.classifier,
        depth=plan.wishes.depth,
        placements={key: (each.site, each.stays) for key, each in plan.placements.items()},
        class_sites=plan.class_sites,
    )


@contextmanager
def following(path: Path, app: PackedApp, words: list[str], *, adapts: bool) -> Iterator[Orders]:
    """The orders for a run under a plan. When that is due, the run is profiled and refreshes it."""
    file, orders = plan_orders(path, app, adapts=adapts)
    if file.reprofile_s is None or time.time() < file.reviewed_at + file.reprofile_s:
        yield orders
        return
    say("this run is profiled, to refresh the plan")
    with tempfile.NamedTemporaryFile(prefix="roost-") as record:
        try:
            yield orders._replace(adapts=False, record_to=record.name)
        finally:
            # It is empty if the run failed.
            if os.path.getsize(record.name):
                _refresh_with(record.name, path, file, app, words)


def _refresh_with(
    record: str, path: Path, file: PlanFile, app: PackedApp, words: list[str]
) -> None:
    try:
        run = replace(_recorded(record, app, words)[0], is_periodic=True)
        profile_path = profile_of(path, file)
        profile = add_run(profile_path, earlier_profile(profile_path, app), run)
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
        # The profile has come from another machine.
        source = profile.runs[-1].source
    return review(file.plan, profile.usable_runs, source)


def save_reviewed(path: Path, file: PlanFile, found: Review) -> None:
    save(path, encode(replace(file, plan=found.plan, reviewed_at=time.time())))


def _recorded(record: str, app: PackedApp, words: list[str]) -> tuple[Run, dict[str, str]]:
    text = Path(record).read_text()
    if not text:
        raise RoostError("the program ended before its profile could be written")
    known = {"id": os.urandom(4).hex(), "arguments": words, "source": source_digest(app.source)}
    # A path or an argument need not be UTF-8, and the file is.
    text = json.dumps(json.loads(text) | known, ensure_ascii=False)
    document = json.loads(text.encode(errors="replace"))
    made = Counter[str](document["made"])
    if made.total() > MAX_INSTANCES:
        most = short_name(made.most_common(1)[0][0])
        raise TooLarge(
            f"the run made {made.total():,} instances, and the limit is {MAX_INSTANCES:,}; "
            f"use a smaller scenario, or --skip {most}"
        )
    return shaped(document, Run, "a run"), document["left_out"]


def _modules(app: PackedApp) -> list[str]:
    return [app.source.module_name(file) for file in app.source.files if file.endswith(".py")]


def _server_is_running() -> bool:
    try:
        return not find_address().embedded
    except Unavailable:
        return False
