"""What `apply` has changed, written before it changes anything, so that `undo` can put it back."""

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from roost.formats.documents import blaming, read_json, versioned
from roost.formats.graphs.history import Instant
from roost.model.cpusets import parse_cpuset
from roost.model.errors import InvalidInput
from roost.pin.storage import MAX_FILE_BYTES, pin_folder, replace_file

FORMAT = "roost-pin-journal"
VERSION = 1
MAX_PINS = 10_000


class Cpusets(Struct, frozen=True):
    """CPUs and memory nodes in the kernel's list syntax. Empty means unset, or unchanged."""

    cpus: str
    mems: str


def numbers(text: str) -> frozenset[int]:
    return frozenset(parse_cpuset(text))


def is_same(one: Cpusets, other: Cpusets) -> bool:
    return numbers(one.cpus) == numbers(other.cpus) and numbers(one.mems) == numbers(other.mems)


def after(present: Cpusets, change: Cpusets) -> Cpusets:
    return Cpusets(change.cpus or present.cpus, change.mems or present.mems)


class Entry(Struct, frozen=True):
    # The path of the engine's socket.
    engine: str
    project: str | None
    service: str
    name: str
    # What Docker had before the first apply.
    was: Cpusets
    # The same, with all that was allowed in place of an empty list: Docker ignores an empty one.
    restore: Cpusets
    # What Roost may have left there. Anything else is someone's later choice.
    written: list[Cpusets]

    def explains(self, present: Cpusets) -> bool:
        return any(is_same(present, each) for each in self.written)


class Pin(Struct, frozen=True):
    """The CPUs that an apply or an undo gave a service. Empty if it may run anywhere."""

    project: str | None
    service: str
    cpus: str
    at: Instant


class Journal(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    # By container id.
    containers: dict[str, Entry] = {}
    # Oldest first. They tell a plan what has changed since the last watch.
    pins: list[Pin] = []

    def note_pins(self, pins: list[Pin]) -> None:
        latest = {(pin.project, pin.service): pin for pin in (*self.pins, *pins)}
        self.pins = sorted(latest.values(), key=lambda pin: pin.at)[-MAX_PINS:]


def journal_path() -> Path:
    return pin_folder() / "journal.json"


def read_journal() -> Journal:
    path = journal_path()
    if not os.path.lexists(path):
        return Journal()
    try:
        with blaming(path):
            document = read_json(path, MAX_FILE_BYTES)
            return versioned(document, FORMAT, VERSION, Journal, "a journal of `roost pin apply`")
    except InvalidInput as error:
        raise InvalidInput(f"{error}; mend it or move it away") from None


def write_journal(journal: Journal) -> None:
    """Write the journal. Hold `locked(journal_path())` from before reading it."""
    replace_file(journal_path(), msgspec.json.format(msgspec.json.encode(journal)) + b"\n")
