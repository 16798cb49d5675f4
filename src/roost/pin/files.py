"""The files that `watch`, `plan` and `apply` hand to each other."""

import json
import os
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import msgspec

from roost.formats.documents import read_json
from roost.formats.graphs import history as histories
from roost.formats.graphs.history import History, Run, parse_history
from roost.formats.sources import blaming, decompressed
from roost.model.cpusets import parse_cpuset
from roost.model.errors import InvalidInput
from roost.model.limits import MB
from roost.model.text import name_some
from roost.pin.journal import read_journal
from roost.pin.storage import MAX_FILE_BYTES, locked, pin_folder, replace_file

PLAN_FORMAT = "roost-pin-plan"
PLAN_VERSION = 1
MAX_RUNS = 200
MAX_HISTORY_BYTES = 16 * MB

_PROJECT_PREFIX = "project-"

# CPUs and memory nodes, by service.
Placements = dict[str, tuple[tuple[int, ...], tuple[int, ...]]]


class SavedPinPlan(NamedTuple):
    project: str | None
    services: Placements


def home_history(project: str | None) -> Path:
    """Where a project's history goes, or that of containers watched by name."""
    name = "containers" if project is None else _PROJECT_PREFIX + quote(os.fsencode(project), "")
    return pin_folder() / "history" / f"{name}.json"


def history_path(project: str | None) -> Path:
    """The history of that project, or else the only one that there is."""
    found = sorted(home_history(None).parent.glob("*.json"))
    watched = name_some(
        unquote(path.stem.removeprefix(_PROJECT_PREFIX))
        for path in found
        if path != home_history(None)
    )
    if project is not None:
        if home_history(project) in found:
            return home_history(project)
        others = f" (only {watched})" if watched else ""
        raise InvalidInput(
            f"the project {project!r:.80} has not been watched{others}; run `roost pin watch`"
        )
    if not found:
        raise InvalidInput(
            f"nothing has been watched in {pin_folder().parent}; "
            "run `roost pin watch`, or give --graph FILE"
        )
    if len(found) > 1:
        by_name = f", or --graph {home_history(None)}" if home_history(None) in found else ""
        raise InvalidInput(
            f"several stacks have been watched; give --project, one of {watched}{by_name}"
        )
    return found[0]


def open_history(path: Path, project: str | None) -> History:
    """The history to add to. Refuses a file that adding would destroy."""
    if not os.path.exists(path) or (path.is_file() and not path.stat().st_size):
        return History(project=project, runs=[])
    if not path.is_file():
        raise InvalidInput(f"cannot keep a history in {path}: it is not a file")
    try:
        with blaming(path):
            history = parse_history(read_json(path, MAX_FILE_BYTES))
    except InvalidInput as error:
        raise InvalidInput(f"{error}; move it away, or give another --history") from None
    if history.project != project:
        whose = f"the project {history.project}" if history.project else "containers by name"
        raise InvalidInput(f"{path} is the history of {whose}; give another --history")
    return history


def check_history(path: Path, project: str | None) -> None:
    """Check that a history can be added to, so that a long watch does not end in a refusal."""
    with locked(path):
        open_history(path, project)
        if not os.access(Path(os.path.realpath(path)).parent, os.W_OK):
            raise InvalidInput(f"cannot write {path}: its folder is not writable")


def add_run(path: Path, project: str | None, run: Run, present: set[str] | None) -> History:
    """Add a run to a history, or update it. `present` are the services with a container."""
    with locked(path):
        old = open_history(path, project)
        states = [each for each in old.runs if each.started_at == run.started_at]
        # A periodic save can come after the last one.
        run = max([run, *states], key=lambda each: each.period_s)
        runs = [*(each for each in old.runs if each not in states), run][-MAX_RUNS:]
        sizes_bytes = [len(msgspec.json.encode(each)) for each in runs]
        while len(runs) > 1 and sum(sizes_bytes) > MAX_HISTORY_BYTES:
            del runs[0], sizes_bytes[0]
        names = {name for each in runs for name in each.services}
        gone = names & set(old.gone) - set(run.services) if present is None else names - present
        new = History(project=project, runs=runs, gone=sorted(gone))
        replace_file(path, msgspec.json.encode(new) + b"\n")
    return new


def history_at(path: Path) -> History | None:
    """The history in a file. None for anything else, and for a pipe, which is read only once."""
    if not os.path.isfile(path):
        return None
    try:
        # Spares a second reading of a large file of traces.
        with blaming(path), path.open("rb") as file:
            is_history = histories.FORMAT.encode() in decompressed(file).head.replace(b"\0", b"")
            return parse_history(read_json(path, MAX_FILE_BYTES)) if is_history else None
    except InvalidInput:
        return None


def existing_pins(path: Path) -> dict[str, tuple[int, ...]]:
    """The CPUs of the pinned services of a history, as last watched, applied or undone."""
    if (history := history_at(path)) is None:
        return {}
    latest: dict[str, tuple[datetime, str]] = {}
    for run in history.runs:
        ended_at = run.started_at + timedelta(seconds=run.period_s)
        latest |= {name: (ended_at, service.cpus) for name, service in run.services.items()}
    for pin in read_journal().pins:
        watched = latest.get(pin.service)
        if pin.project == history.project and watched and pin.at > watched[0]:
            latest[pin.service] = (pin.at, pin.cpus)
    return {
        name: parse_cpuset(cpus)
        for name, (_, cpus) in sorted(latest.items())
        if cpus and name not in history.gone
    }


def latest_plan_path() -> Path:
    return pin_folder() / "plan.json"


def save_plan(document: dict[str, Any]) -> Path:
    """Save a plan as the one that `apply` takes by default."""
    path = latest_plan_path()
    stamped = {"format": PLAN_FORMAT, "version": PLAN_VERSION} | document
    with locked(path):
        replace_file(path, json.dumps(stamped, indent=2).encode() + b"\n")
    return path


def load_plan(path: Path) -> SavedPinPlan:
    with blaming(path):
        document = read_json(path, MAX_FILE_BYTES)
    if (
        not isinstance(document, dict)
        or document.get("format", PLAN_FORMAT) != PLAN_FORMAT
        or not isinstance(document.get("services"), dict)
    ):
        raise InvalidInput(
            f'{path} is not a plan, such as {{"services": {{"web": {{"cpus": "0-3"}}}}}}'
        )
    if (version := document.get("version", PLAN_VERSION)) != PLAN_VERSION:
        raise InvalidInput(
            f"{path} has version {version!r:.20}, and this Roost reads version {PLAN_VERSION}"
        )
    if not isinstance(project := document.get("project"), str | None):
        raise InvalidInput(f"{path}: the project must be a name")
    if not document["services"]:
        raise InvalidInput(f"{path} has no services")
    services = {}
    for name, placement in document["services"].items():
        try:
            services[name] = _placement(placement)
        except InvalidInput as error:
            raise InvalidInput(f"{path}, service {name!r:.80}: {error}") from None
    return SavedPinPlan(project or None, services)


def _placement(given: object) -> tuple[tuple[int, ...], tuple[int, ...]]:
    cpus, mems = (given.get("cpus"), given.get("mems")) if isinstance(given, dict) else (None, None)
    # A bare number could as well be a count of CPUs, as it is in Compose.
    if not isinstance(cpus, str) or not isinstance(mems, str | None):
        raise InvalidInput('cpus and mems must be lists in quotes, such as "0-3,8" and "0"')
    if not (numbers := parse_cpuset(cpus)):
        raise InvalidInput("it has no CPUs")
    return numbers, parse_cpuset(mems or "")
