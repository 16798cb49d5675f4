"""The calls of a simulation, and the truth about them that no policy gets to see."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.model.apps import Code, FunctionSpec, Version
from roost.model.calls import DEFAULT_NAMESPACE, Payload
from roost.model.limits import MB
from roost.scheduler.apps import Apps
from roost.scheduler.calls.submission import Submission
from roost.sim.cluster.settings import Cluster

Floats = NDArray[np.float64]


class App(NamedTuple):
    # Without a dot.
    name: str
    load_cpu_s: float
    zygote_bytes: int


class Function(NamedTuple):
    app: App
    name: str

    @property
    def full_name(self) -> str:
        return f"{self.app.name}.{self.name}"


@dataclass(frozen=True)
class Workload:
    """A call downloads, computes, uses the disk and waits, in that order."""

    functions: list[Function]
    minutes: int
    # These have an entry for each call, in order of arrival.
    function: NDArray[np.int32]
    at_s: Floats
    net_bytes: Floats
    cpu_s: Floats
    disk_bytes: Floats
    wait_s: Floats
    # Its worker's own, apart from the zygote's.
    memory_bytes: NDArray[np.int64]
    # The minute at which `at_s` is 0, counted from a midnight.
    first_minute: int = 0
    # Whether each function was called in each of the minutes just before, packed by rows.
    history: NDArray[np.uint8] | None = None
    history_min: int = 0

    @cached_property
    def apps(self) -> dict[str, App]:
        return {function.app.name: function.app for function in self.functions}

    def deploy(self) -> tuple[Apps, list[Submission]]:
        """The apps as the scheduler sees them, and the submission that calls each function."""
        apps, submissions = Apps(), []
        for name in self.apps:
            version = Version(DEFAULT_NAMESPACE, Code(name, name, "", ()), 0.0)
            apps.versions[name] = apps.current[DEFAULT_NAMESPACE, name] = version
        for app, name in self.functions:
            version = apps.versions[app.name]
            spec = version.functions[name] = FunctionSpec(name)
            submissions.append(Submission(version, spec, "bytes"))
        return apps, submissions

    def alone_s(self, cluster: Cluster) -> Floats:
        """From arrival to reply, on a warm worker of an otherwise empty cluster."""
        return (
            self.net_bytes / (cluster.net_mb_per_s * MB)
            + self.cpu_s
            + self.disk_bytes / (cluster.disk_mb_per_s * MB)
            + self.wait_s
            + (cluster.call_delay_s + cluster.call_cpu_s)
        )

    def cpu_load(self, cluster: Cluster) -> float:
        """The CPU that the calls ask for, starts aside, as a fraction of all there is."""
        cpu_s = float(self.cpu_s.sum()) + len(self.cpu_s) * cluster.call_cpu_s
        return cpu_s / (60 * self.minutes * cluster.nodes * cluster.cores)


def arguments_of(number: int) -> Payload:
    """A call's only argument is its number in the workload."""
    return Payload("bytes", 4, number.to_bytes(4))


def number_of(arguments: Payload) -> int:
    return int.from_bytes(arguments.data)
