"""The files of `roost split`: a profile, a network profile and a plan. Each is versioned JSON."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from roost.formats.apps.files import AppSource
from roost.formats.documents import blaming, read_json, versioned
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB
from roost.model.split.classifiers import MAX_DEPTH
from roost.policy.split.coign.network import Network
from roost.policy.split.coign.plans import SplitPlan
from roost.policy.split.coign.profiles import Profile, Run

T = TypeVar("T")

VERSION = 2
MAX_FILE_BYTES = 256 * MB
_MAX_COUNT = 2**63


@dataclass(frozen=True)
class PlanFile:
    app: str
    # Relative to the plan's own folder.
    profile: str
    # A run is profiled when it has been this long since `reviewed_at`, in Unix time.
    reprofile_s: float | None
    reviewed_at: float
    plan: SplitPlan
    # Libraries that were instrumented, and so count as the program's own code.
    packages: list[str] = field(default_factory=list)


_NAMES: dict[type, str] = {Profile: "profile", Network: "network", PlanFile: "plan"}


def encode(document: Profile | Network | PlanFile) -> bytes:
    stamp = {"format": f"roost-split-{_NAMES[type(document)]}", "version": VERSION}
    try:
        data = msgspec.json.encode(stamp | msgspec.to_builtins(document))
    except UnicodeEncodeError as error:
        raise InvalidInput(f"the name {error.object!r:.60} is not valid Unicode") from None
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(f"the file would be over {MAX_FILE_BYTES // MB} MB; begin a new profile")
    return (data if isinstance(document, Profile) else msgspec.json.format(data)) + b"\n"


def read_profile(path: Path) -> Profile:
    with blaming(path):
        profile = _read(path, Profile)
        if not profile.runs:
            raise InvalidInput("the profile has no runs")
        for run in profile.runs:
            _check_numbers(run)
    return profile


def read_network(path: Path) -> Network:
    with blaming(path):
        return _read(path, Network)


def read_plan(path: Path) -> PlanFile:
    with blaming(path):
        file = _read(path, PlanFile)
        if not 1 <= file.plan.wishes.depth <= MAX_DEPTH:
            raise InvalidInput(f"the depth must be 1 to {MAX_DEPTH}")
        if not {*(file.plan.creations or {}).values()} <= file.plan.placements.keys():
            raise InvalidInput("it names a classification that it does not place")
        if "\0" in file.profile:
            raise InvalidInput(f"the profile {file.profile!r:.60} is not a path")
    return file


def source_digest(source: AppSource) -> str:
    """Of its Python files, whatever their line endings."""
    digest = hashlib.blake2b(digest_size=8)
    for file in source.files:
        if file.endswith(".py"):
            with blaming(file):
                text = (source.root / file).read_bytes().replace(b"\r\n", b"\n")
            digest.update(ascii((file, len(text))).encode() + text)
    return digest.hexdigest()


def _read(path: Path, shape: type[T]) -> T:
    name, document = _NAMES[shape], read_json(path, MAX_FILE_BYTES)
    what = f"a file that `roost split {name}` wrote"
    return versioned(document, f"roost-split-{name}", VERSION, shape, what)


def _check_numbers(run: Run) -> None:
    """An instance's stack has only earlier instances."""
    count = len(run.instances)
    latest = [max((owner for owner, _ in stack), default=0) for stack in run.stacks]
    is_valid = (
        all(owner >= 0 for stack in run.stacks for owner, _ in stack)
        and all(
            0 <= each.stack < len(latest) and latest[each.stack] < number
            for number, each in enumerate(run.instances, 1)
        )
        and all(0 <= a <= count and 0 <= b <= count for a, b, _ in (*run.traffic, *run.bonds))
        and all(0 <= each[0] <= count for each in (*run.files, *run.needs))
        and all(0 <= value < _MAX_COUNT for each in run.files for value in each[2:])
        and all(0 <= value < _MAX_COUNT for each in run.early_files for value in each[2:])
        and all(0 <= value < _MAX_COUNT for value in run.code)
        and all(
            0 <= value < _MAX_COUNT
            for traffic in run.traffic
            for bucket in traffic.buckets.values()
            for value in bucket
        )
    )
    if not is_valid:
        raise InvalidInput(f"run {run.id!r:.20} has a number that is out of range")
