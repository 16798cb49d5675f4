"""What a job scheduler knows of a function's tasks and of its jobs' latencies."""

import math
import statistics
import struct
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from roost.model.settings.slo import Slo
from roost.model.shares import SavedAttainment, Share
from roost.policy.nodes.profile import Profile, expected_run_s
from roost.policy.shares.budget import Task
from roost.policy.shares.tails import Correction, Samples

# What Roost itself adds to a task, at the least.
OVERHEAD_S = 0.0005
# The latest times kept of every function, so that its first SLO does not start from nothing.
SHORT_WINDOW = 32
SMOOTHING = 0.05
# One stall moves the means as if it had taken at most this many times as long as usual.
MAX_SURPRISE = 4.0
# With fewer tasks than this, claims assume an exponential's variation, which errs towards more CPU.
TRUSTED_TASKS = 10
# Older measurements do not show that a function is still slow.
TRUSTED_FOR_S = 30.0
# A refused function has no calls by which to show that it has become faster, so one is tried.
TRIAL_AFTER_S = 1.0
# The model leaves out the waits between a job's stages, so the correction does not start at 1.
FIRST_CORRECTION = 1.5
KEPT_JOBS = 1000
# A miss or a refusal is over once so many later jobs have been in time, or were admitted.
MISS_LASTS_JOBS, REFUSAL_LASTS_JOBS = 100, 20
# Enough for a function that makes one call a task to be fused, twice over.
EXCUSED_UNFUSED_TASKS = 64


class TaskSample(NamedTuple):
    """One task's measurements, without its waits for a worker or a CPU."""

    cpu_s: float
    idle_s: float
    moved_bytes: float
    link_bytes_per_s: float

    def time_s(self, cores: float) -> float:
        return self.cpu_s / cores + self.idle_s + self.moved_bytes / self.link_bytes_per_s


class TaskLog:
    """The measured tasks of one version of one function."""

    def __init__(self) -> None:
        self.count = 0
        self._mean = TaskSample(0.0, 0.0, 0.0, math.inf)
        self._cores = 1.0
        self._times_s: deque[float] = deque(maxlen=SHORT_WINDOW)
        self._samples: Samples | None = None
        # By node: how many tasks ran there, and their CPU time.
        self._on_node: dict[str, tuple[int, float]] = {}
        self._cold_tasks = self._unfused_tasks = 0
        self._last_s = -math.inf
        self._last_time_s: float | None = None
        # The first refusal since the last task was measured.
        self._refused_s = math.inf

    def excuses(self, *, unfused: bool, fused: bool) -> bool:
        """Whether to leave out a task whose calls went the slow way, and may soon be fused.

        Refused for such tasks, a function would never make the calls that get it fused.
        """
        if unfused:
            self._unfused_tasks += 1
        elif fused:
            self._unfused_tasks = 0
        return unfused and self._unfused_tasks <= EXCUSED_UNFUSED_TASKS

    def add(self, seen: TaskSample, cores: float, node: str, *, warm: bool, now_s: float) -> None:
        self._last_s, self._refused_s = now_s, math.inf
        self._last_time_s = time_s = seen.time_s(cores) + OVERHEAD_S
        if not warm and self._cold_tasks < TRUSTED_TASKS:
            # A worker's first call pays for lazy imports and for copying pages.
            self._cold_tasks += 1
            return
        self.count += 1
        weight, old = max(SMOOTHING, 1 / self.count), self._mean
        self._times_s.append(time_s)
        if self.count > 2:
            kept = min(1.0, MAX_SURPRISE * (old.time_s(cores) + OVERHEAD_S) / time_s)
            seen = TaskSample(
                kept * seen.cpu_s, kept * seen.idle_s, kept * seen.moved_bytes, seen[3]
            )
        self._mean = TaskSample(
            old.cpu_s + weight * (seen.cpu_s - old.cpu_s),
            old.idle_s + weight * (seen.idle_s - old.idle_s),
            old.moved_bytes + weight * (seen.moved_bytes - old.moved_bytes),
            seen.link_bytes_per_s,
        )
        self._cores += weight * (cores - self._cores)
        if self._samples is not None:
            self._samples.add(time_s)
            count, cpu_s = self._on_node.get(node, (0, 0.0))
            cpu_s += max(SMOOTHING, 1 / (count + 1)) * (seen.cpu_s - cpu_s)
            self._on_node[node] = (count + 1, cpu_s)

    def samples(self) -> Samples:
        if self._samples is None:
            self._samples = Samples(self._times_s)
        return self._samples

    def task(self, profile: Profile | None) -> Task | None:
        """The mean task on the slowest node, or None if nothing has ever been measured."""
        if self.count:
            cpu_s, idle_s, moved_bytes, link_bytes_per_s = self._mean
            cv = self.samples().cv if self.count >= TRUSTED_TASKS else None
            cpu_s = max([cpu_s, *(s for n, s in self._on_node.values() if n >= TRUSTED_TASKS)])
            return Task(
                cpu_s, idle_s + OVERHEAD_S, moved_bytes, link_bytes_per_s,
                cv=1.0 if cv is None else cv, cores=self._cores,
            )  # fmt: skip
        if profile is None or profile.cpu_s is None:
            return None
        cores = max(1.0, profile.mean_cpu_cores or 1.0)
        idle_s = expected_run_s(profile) - profile.cpu_s / cores
        return Task(profile.cpu_s, idle_s + OVERHEAD_S, cores=cores)

    def usual(self, task: Task) -> Task:
        """The task as the latest 32 were, ignoring the slowest. Admission goes by this."""
        times_s = sorted(self._times_s)[: max(1, len(self._times_s) - 1)]
        if not times_s:
            return task._replace(cv=0.0)
        mean_s = statistics.fmean(times_s)
        deviation_s = math.sqrt(statistics.fmean((each - mean_s) ** 2 for each in times_s))
        scale = min(1.0, mean_s / alone_s(task))
        return task._replace(
            cpu_s=task.cpu_s * scale, idle_s=task.idle_s * scale, cv=deviation_s / mean_s
        )

    def latest(self, task: Task) -> Task:
        """The task at the speed of the last one measured."""
        scale = self._last_time_s / alone_s(task) if self._last_time_s else 1.0
        return task._replace(
            cpu_s=task.cpu_s * scale, idle_s=task.idle_s * scale,
            moved_bytes=task.moved_bytes * scale, cv=0.0,
        )  # fmt: skip

    def note_refusal(self, now_s: float) -> None:
        self._refused_s = min(self._refused_s, now_s)

    def is_due_for_trial(self, now_s: float) -> bool:
        """Whether jobs have been refused for so long that one should run and be measured."""
        return now_s - self._refused_s >= TRIAL_AFTER_S

    def on(self, node: str, task: Task) -> Task:
        count, cpu_s = self._on_node.get(node, (0, 0.0))
        return task._replace(cpu_s=cpu_s) if count >= TRUSTED_TASKS else task

    def justifies_refusal(self, slo: Slo, now_s: float, *, for_lack_of_room: bool) -> bool:
        """Whether there is enough evidence to refuse, which does more harm than a late job."""
        if slo.latency_s < OVERHEAD_S:
            return True
        if now_s - self._last_s > TRUSTED_FOR_S and not for_lack_of_room:
            return False
        if self.count >= TRUSTED_TASKS:
            return True
        twice = self.count and self.count + self._cold_tasks > 1
        return bool(twice) and min(self._times_s) > slo.latency_s


def alone_s(task: Task) -> float:
    return task.cpu_s / task.cores + task.idle_s + task.moved_bytes / task.link_bytes_per_s


@dataclass(slots=True)
class Latency:
    """One job's latency. It grows if a map sends more inputs after all its calls have ended."""

    value_s: float
    has_failed: bool = False


class Attainment:
    """How a function's latest jobs did against one SLO."""

    def __init__(self, slo: Slo) -> None:
        self.slo = slo
        # The deployed version that is counted, or None if only runs have had this SLO.
        self.version: str | None = None
        self.jobs = self.refused = self.admitted_since_refusal = 0
        # What its latest job was given.
        self.last: Share | None = None
        self.correction = Correction()
        self.correction.factor = FIRST_CORRECTION
        self._latencies: deque[Latency] = deque(maxlen=KEPT_JOBS)

    def add(self, latency_s: float, earlier: Latency | None = None) -> Latency:
        if earlier is not None:
            earlier.value_s = latency_s
            return earlier
        self.jobs += 1
        self._latencies.append(Latency(latency_s))
        self.correction.observe(self.slo, latency_s)
        return self._latencies[-1]

    def add_failure(self) -> None:
        """Count a job that failed before its deadline. It says nothing of how long jobs take."""
        self.jobs += 1
        self._latencies.append(Latency(0.0, has_failed=True))

    def begin_version(self, version: str) -> None:
        self.version, self.jobs, self.refused = version, 0, 0
        self._latencies.clear()

    def saved(self) -> SavedAttainment:
        values_s = [-1.0 if each.has_failed else each.value_s for each in self._latencies]
        packed = struct.pack(f"<{len(values_s)}f", *values_s)
        counts = (self.jobs, self.refused, self.admitted_since_refusal)
        return SavedAttainment(str(self.slo), self.version, *counts, packed, self.last)

    def restore(self, saved: SavedAttainment) -> None:
        _, self.version, self.jobs, self.refused, self.admitted_since_refusal, packed, last = saved
        self._latencies += (Latency(s, s < 0) for (s,) in struct.iter_unpack("<f", packed))
        self.last = last

    @property
    def latency_s(self) -> float | None:
        """The latency at the SLO's percentile, among the jobs that did not fail early."""
        ordered = sorted(each.value_s for each in self._latencies if not each.has_failed)
        return ordered[math.ceil(len(ordered) * self.slo.probability) - 1] if ordered else None

    @property
    def percent_in_time(self) -> float | None:
        in_time = self._in_time()
        return 100 * sum(in_time) / len(in_time) if in_time else None

    @property
    def is_met(self) -> bool | None:
        percent = self.percent_in_time
        return None if percent is None else percent >= self.slo.percentile

    @property
    def is_missing(self) -> bool:
        """Whether jobs keep missing the SLO. One late job, as after a cold start, is not enough."""
        return self.is_met is False and self._in_time()[-MISS_LASTS_JOBS:].count(False) > 1

    @property
    def is_refusing(self) -> bool:
        return self.refused > 0 and self.admitted_since_refusal < REFUSAL_LASTS_JOBS

    def _in_time(self) -> list[bool]:
        most_s = self.slo.latency_s
        return [each.value_s <= most_s and not each.has_failed for each in self._latencies]
