"""What profiling records. It is by instance, so any classifier and depth can be applied later."""

from dataclasses import dataclass, field
from typing import NamedTuple

# Instances go by their number: 0 is `main`, and the others follow in the order of their creation.


class Instance(NamedTuple):
    kind: str
    # An index into the run's stacks.
    stack: int
    anchor: str | None = None
    # The first file that it opened.
    opened: str | None = None


class Traffic(NamedTuple):
    caller: int
    callee: int
    # Bucket k has the requests and replies of 2^(k-1) to 2^k - 1 bytes: their count and their sum.
    buckets: dict[int, tuple[int, int]]


class Bond(NamedTuple):
    one: int
    other: int
    why: str


class FileUse(NamedTuple):
    instance: int
    # Empty for the standard streams.
    path: str
    # Round trips, and their bytes, were the file at another site.
    requests: float
    size_bytes: float


class Need(NamedTuple):
    """What an instance did that no link can carry."""

    instance: int
    why: str
    # The file that it must be beside. None: it must be at the client.
    path: str | None
    # Whether the program could not take it along, if all of that moved.
    holds_program: bool


@dataclass(frozen=True)
class Run:
    id: str
    arguments: list[str]
    # A digest of the app's Python files.
    source: str
    # What was instrumented.
    adopted: list[str]
    instances: list[Instance]
    # Each is (instance, function), innermost first.
    stacks: list[list[tuple[int, str]]]
    traffic: list[Traffic]
    bonds: list[Bond] = field(default_factory=list)
    # Only in version 1, by class: what its code uses, and the evidence.
    ties: dict[str, dict[str, str]] = field(default_factory=dict)
    # It was a run under a plan, and no scenario that somebody chose.
    is_periodic: bool = False
    files: list[FileUse] = field(default_factory=list)
    # Folders that every site has for itself.
    common: list[str] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)
    # The classes and functions that are no components unless a plan parts them. None: `adopted`.
    plain: list[str] | None = None
    # Those of them that have no `__init__`, so that their stacks are those of their first use.
    unborn: list[str] = field(default_factory=list)
    # Whether it was run as Python runs a script, and so can run whole on a node.
    is_script: bool = False
    # The round trips and the bytes that a node needs to load a script's code and environment.
    code: tuple[int, int] = (0, 0)
    # The files that a script used before its main guard, as each node of a cut does again.
    early_files: list[FileUse] = field(default_factory=list)


@dataclass(frozen=True)
class Profile:
    app: str
    # Where it was when it was last profiled.
    path: str
    # As the user named them, for later scenarios.
    instrument: list[str] | None
    skip: list[str]
    runs: list[Run]

    @property
    def usable_runs(self) -> list[Run]:
        """Runs that instrumented other classes than the latest did have other graphs."""
        return [run for run in self.runs if run.adopted == self.runs[-1].adopted]
