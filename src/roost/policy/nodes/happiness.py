"""The arithmetic of CPU happiness, in cores.

A job's happiness is what it would be given over what it desires: h = p' / p*.
"""

import math
from collections.abc import Sequence

EPSILON = 0.05

# The cores that a job desires, and the CPUs that it is pinned to, if any.
Job = tuple[float, frozenset[int] | None]


def desired_cores(
    used_cores: Sequence[float], available_cores: float, *, relative: bool = True
) -> list[float]:
    """Infer the cores that jobs desire (p*) from those they use (p), without CPU wait times.

    With CPU to spare every job has what it wants. Without, the jobs that use the most are taken
    to want a whole core. "The most" is within ε of the largest, as a fraction of it: as an absolute
    distance it would take in every job once shares are small.
    """
    if not used_cores or sum(used_cores) + EPSILON * max(1.0, available_cores) < available_cores:
        return list(used_cores)
    largest = max(used_cores)
    tolerance = EPSILON * largest if relative else EPSILON
    return [
        max(1.0, used) if used > 0 and largest - used <= tolerance else used for used in used_cores
    ]


def water_fill(demands: Sequence[float], available_cores: float) -> list[float]:
    """Share the CPU as a fair scheduler does: equally, with what a job leaves going to the rest.

    Visiting jobs by ascending demand needs one pass, so it always ends.
    """
    shares = [0.0] * len(demands)
    left_cores = available_cores
    for served, job in enumerate(sorted(range(len(demands)), key=demands.__getitem__)):
        shares[job] = min(demands[job], left_cores / (len(demands) - served))
        left_cores -= shares[job]
    return shares


def happiness(demands: Sequence[float], available_cores: float) -> list[float]:
    """h for each job. One that desires nothing is happy."""
    shares = water_fill(demands, available_cores)
    return [share / want if want > 0 else 1.0 for share, want in zip(shares, demands, strict=True)]


def log_happiness(demands: Sequence[float], available_cores: float) -> float:
    """Σ ln h: minus the sum of the logarithms of the jobs' slowdowns."""
    total, left_cores, jobs = 0.0, available_cores, len(demands)
    if sum(demands) <= available_cores:
        return total
    # Water-filling, summed as it goes: every placement asks this of every node.
    for demand in sorted(demands):
        share = left_cores / jobs
        if demand > share:
            total += math.log(share / demand)
        else:
            share = demand
        left_cores, jobs = left_cores - share, jobs - 1
    return total


def happiness_change(demands: Sequence[float], newcomer: float, available_cores: float) -> float:
    """ΔΣ ln h: zero exactly when the newcomer is satisfied and hurts nobody, else negative."""
    if sum(demands) + newcomer <= available_cores:
        return 0.0
    after = log_happiness([*demands, newcomer], available_cores)
    return after - log_happiness(demands, available_cores)


def pinned_happiness(jobs: Sequence[Job], available_cores: float) -> list[float]:
    """h for each job. Those on a pin share its CPUs first, and what they cannot use goes round."""
    most = [cores for cores, _ in jobs]
    for pin in sorted({cpus for _, cpus in jobs if cpus}, key=lambda cpus: (len(cpus), min(cpus))):
        inside = [job for job, (_, cpus) in enumerate(jobs) if cpus and cpus <= pin]
        for job, share in zip(inside, water_fill([most[j] for j in inside], len(pin)), strict=True):
            most[job] = share
    shares = water_fill(most, available_cores)
    return [s / want if want > 0 else 1.0 for s, (want, _) in zip(shares, jobs, strict=True)]


def pinned_change(jobs: Sequence[Job], newcomer: Job, available_cores: float) -> float:
    """ΔΣ ln h on a node with pins."""
    after, before = (pinned_happiness(each, available_cores) for each in ([*jobs, newcomer], jobs))
    return sum(map(math.log, after)) - sum(map(math.log, before))


def marginal_cost(load: float, added: float, capacity: float) -> float:
    """((L + x)² − L²) / C²: nothing for a call that adds nothing, more on a busier device."""
    return added * (2 * load + added) / (capacity * capacity) if added else 0.0


def isolated_cores(cpu_s: float, cpu_wait_s: float | None, elapsed_s: float) -> float:
    """The cores that a job would have used had it never waited for one.

    One thread would have finished sooner by its wait: cpu / (elapsed − wait). If running and
    waiting add up to more than the elapsed time there were several threads, and that sum counts.
    """
    wait_s = cpu_wait_s or 0.0
    if cpu_s + wait_s >= elapsed_s:
        return (cpu_s + wait_s) / elapsed_s
    return cpu_s / (elapsed_s - wait_s)
