"""What a script's run sends before its work begins: for the start of hosts, and for its code."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from roost.model.components import CLIENT
from roost.model.split.paths import site_of
from roost.policy.split.coign.network import Load, Network
from roost.policy.split.coign.profiles import Run

# To start and end a host on a node, with that node's heartbeats for about a second.
HOST_START = Load(12, 13_000)


class Setup(NamedTuple):
    # For each node that the run uses, if only for its files.
    start: Load = Load()
    # For each node that runs its code; and for each of those, if `main` is at the client.
    code: Load = Load()
    early_files: Load = Load()

    def plus(self, other: "Setup", weight: float) -> "Setup":
        return Setup(*(own.plus(more, weight) for own, more in zip(self, other, strict=True)))

    def time_s(self, network: Network, used: Iterable[str], running: set[str]) -> float:
        """`running` are the sites of the program's parts, and `used` those and its files' sites."""
        code = self.code.plus(self.early_files) if CLIENT in running else self.code
        loads = [(site, self.start) for site in set(used)] + [(site, code) for site in running]
        return sum(network.between(CLIENT, at).time_s(load) for at, load in loads if at != CLIENT)


def setup_of(run: Run, paths: Mapping[str, str]) -> Setup:
    """Nothing for an app with a `main`, whose code goes to a node as any app's does."""
    if not any(run.code):
        return Setup()
    sites = {**dict.fromkeys(run.common), **paths}
    early = [each for each in run.early_files if site_of(each.path, sites) == CLIENT]
    requests, size_bytes = sum(e.requests for e in early), sum(e.size_bytes for e in early)
    return Setup(HOST_START, Load(2 * run.code[0], run.code[1]), Load(2 * requests, size_bytes))
