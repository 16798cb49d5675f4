"""What is learned about a function from its calls, and what that predicts for the next one."""

from dataclasses import dataclass, field
from random import Random

from roost.model.calls import Start
from roost.model.limits import MB
from roost.model.shares import SavedAttainment
from roost.model.usage import Rates, Usage
from roost.policy.nodes import batching, by_input
from roost.policy.nodes.by_input import Features, Fit, Sample
from roost.policy.nodes.happiness import isolated_cores
from roost.policy.nodes.request import Request, WorkerKind

# One decision in ten assumes that the function wants its cores in full, in case it never got them.
EXPLORE_PROBABILITY = 0.1
# One call in twenty replaces the maximum, so that a spike is forgotten.
DISCARD_PROBABILITY = 0.05
SMOOTHING = 0.1

# The guesses before anything has been measured.
UNKNOWN_RUN_S = 0.1
UNKNOWN_FORK_S = 0.003
UNKNOWN_COLD_S = 0.1
UNKNOWN_MEMORY_BYTES = 64 * MB

# Page tables and the pages that a fork copies, whatever the function does.
WORKER_BYTES = 4 * MB
# A call is charged its expected peak times this. A fit has a measured margin too, so it needs less.
HEADROOM, FITTED_HEADROOM = 1.25, 1.125
# Below this a call is mostly Roost's own handling, which is CPU, whatever the counters say.
TINY_RUN_S = 0.0005
# Learning from such a call costs more than running it, so once a function of them is well known,
# only one in this many is learned from.
WELL_KNOWN_CALLS, TINY_SAMPLED_EVERY = 200, 32
# A call this many times older than usual says more about the next call than the profile does.
OUTLIVED_FACTOR = 4
# Where its input does not explain a call's memory, a quantile of so many calls' peaks predicts it.
RECENT_PEAKS = 20
# A fit is renewed at once for a call of a new size, and otherwise at most this many calls later.
MAX_REFIT_CALLS = 64


@dataclass(slots=True)
class Profile:
    """What is known of a function. It is stored by field name.

    Averages are exponential, and plain means for the first ten calls.
    """

    calls: int = 0
    # Desired CPU: the maximum seen.
    cpu_cores: float | None = None
    mean_cpu_cores: float | None = None
    io_bytes_per_s: float | None = None
    net_bytes_per_s: float | None = None
    peak_memory_bytes: int | None = None
    queue_s: float | None = None
    start_s: float | None = None
    run_s: float | None = None
    cpu_s: float | None = None
    cpu_wait_s: float | None = None
    fork_s: float | None = None
    cold_s: float | None = None
    # The figures that the last call could count only in part.
    partial: tuple[str, ...] = ()
    # How many calls waited for an import, and for a fork.
    cold_starts: int = 0
    forks: int = 0
    recent_peaks_bytes: list[int] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    memory_fit: Fit | None = None
    time_fit: Fit | None = None
    refit_at_calls: int = 0
    # With `batch=`, the other figures are those of a whole batch too.
    batch_times: batching.BatchTimes = field(default_factory=dict)
    attainments: tuple[SavedAttainment, ...] = ()


@dataclass(frozen=True, slots=True)
class RunningCall:
    """A call that is still running, as the last heartbeat saw it."""

    running_s: float
    cpu_cores: float
    rates: Rates


def _average(old: float | None, new: float | None, weight: float) -> float | None:
    if old is None or new is None:
        return old if new is None else new
    return old + weight * (new - old)


def narrowed_cores(profile: Profile, cores: float) -> float:
    """What a call that wanted `cores` on several granted threads would have wanted on one.

    That cannot be seen. It is one core at most, unless the function is known to want more anyway.
    """
    return min(cores, max(1.0, profile.mean_cpu_cores or 1.0))


def learn(
    profile: Profile, usage: Usage, run_s: float, rng: Random, *, was_wide: bool = False
) -> None:
    profile.calls += 1
    weight = max(SMOOTHING, 1 / profile.calls)
    discard = rng.random() < DISCARD_PROBABILITY
    run_s = max(run_s, 1e-6)
    profile.run_s = _average(profile.run_s, run_s, weight)
    profile.cpu_s = _average(profile.cpu_s, usage.cpu_s, weight)
    profile.cpu_wait_s = _average(profile.cpu_wait_s, usage.cpu_wait_s, weight)
    profile.partial = usage.partial
    if usage.cpu_s is not None:
        cores = 1.0 if run_s < TINY_RUN_S else isolated_cores(usage.cpu_s, usage.cpu_wait_s, run_s)
        if was_wide:
            cores = narrowed_cores(profile, cores)
        profile.cpu_cores = cores if discard else max(profile.cpu_cores or 0.0, cores)
        profile.mean_cpu_cores = _average(profile.mean_cpu_cores, cores, weight)
    if usage.io_bytes is not None:
        profile.io_bytes_per_s = _average(profile.io_bytes_per_s, usage.io_bytes / run_s, weight)
    if usage.net_bytes is not None:
        profile.net_bytes_per_s = _average(profile.net_bytes_per_s, usage.net_bytes / run_s, weight)
    if usage.peak_memory_bytes is not None:
        peaks = profile.recent_peaks_bytes
        peaks[:] = [*peaks[1 - RECENT_PEAKS :], usage.peak_memory_bytes]
        profile.peak_memory_bytes = int(by_input.quantile(peaks, by_input.MEMORY_QUANTILE))


def learn_input(profile: Profile, features: Features, usage: Usage, run_s: float) -> None:
    """Learn how a successful call's memory and time followed its input. Call `learn` first."""
    alone_s = _alone_s(run_s, usage.cpu_s, usage.cpu_wait_s, profile.mean_cpu_cores)
    sample = Sample(dict(features), usage.peak_memory_bytes or 0, alone_s, profile.calls)
    if by_input.keep(profile.samples, sample) or profile.calls >= profile.refit_at_calls:
        profile.memory_fit = by_input.fit_memory(profile.samples)
        profile.time_fit = by_input.fit_time(profile.samples)
        profile.refit_at_calls = profile.calls + min(MAX_REFIT_CALLS, 1 + profile.calls // 8)


def learn_batch(profile: Profile, items: int, usage: Usage, run_s: float) -> None:
    """Learn a successful batch's time for its size. Call `learn` first."""
    alone_s = _alone_s(run_s, usage.cpu_s, usage.cpu_wait_s, profile.mean_cpu_cores)
    batching.learn(profile.batch_times, items, alone_s)


def learn_waits(profile: Profile, queue_s: float, start: Start, start_s: float) -> None:
    weight = max(SMOOTHING, 1 / max(1, profile.calls))
    profile.queue_s = _average(profile.queue_s, queue_s, weight)
    profile.start_s = _average(profile.start_s, start_s, weight)
    profile.forks += start == "fork"
    profile.cold_starts += start == "cold"
    learn_start(profile, start, start_s)


def learn_start(profile: Profile, start: Start, start_s: float) -> None:
    # Starts are rare, so each one counts for more.
    if start == "fork":
        profile.fork_s = _average(profile.fork_s, start_s, 0.3)
    elif start == "cold":
        profile.cold_s = _average(profile.cold_s, start_s, 0.3)


def expected_run_s(profile: Profile) -> float:
    """How long a call takes when it does not wait for a CPU."""
    if profile.run_s is None:
        return UNKNOWN_RUN_S
    return _alone_s(profile.run_s, profile.cpu_s, profile.cpu_wait_s, profile.mean_cpu_cores)


def _alone_s(run_s: float, cpu_s: float | None, wait_s: float | None, cores: float | None) -> float:
    # The threads of one call wait side by side, so their waits can add up to more than its length.
    threads = max(1.0, cores or 1.0)
    return max(run_s - (wait_s or 0.0) / threads, (cpu_s or 0.0) / threads, 1e-5)


def charge_for(peak_bytes: int, headroom: float = HEADROOM) -> int:
    """The memory to set aside for a call that is expected to peak at `peak_bytes`."""
    return WORKER_BYTES + int(peak_bytes * headroom)


def is_surprising(profile: Profile, running_s: float) -> bool:
    return profile.run_s is None or running_s > OUTLIVED_FACTOR * profile.run_s


def predict_call(
    kind: WorkerKind, profile: Profile, features: Features | None, usual_s: float | None = None
) -> tuple[int, float]:
    """The memory to charge a call with these features, and how long it should run."""
    run_s = expected_run_s(profile) if usual_s is None else usual_s
    peak_bytes, headroom = profile.peak_memory_bytes, HEADROOM
    if features and profile.time_fit and (own_s := profile.time_fit.predict(features)):
        # A fit cannot tell tiny calls apart, and only those that are usually tiny go in batches.
        run_s = own_s if own_s > by_input.LEAST_S else min(run_s, own_s)
    if features and profile.memory_fit and (own_bytes := profile.memory_fit.predict(features)):
        peak_bytes, headroom = int(own_bytes * profile.memory_fit.margin), FITTED_HEADROOM

    limit_bytes = kind.memory_mb and kind.memory_mb * MB
    if kind.node is not None:
        # A host starts empty. Charged with an earlier one's components, it might wait for ever.
        memory_bytes = WORKER_BYTES
    elif peak_bytes is None:
        memory_bytes = limit_bytes or UNKNOWN_MEMORY_BYTES
    else:
        memory_bytes = charge_for(peak_bytes, headroom)
        memory_bytes = min(memory_bytes, limit_bytes or memory_bytes)
    return memory_bytes, run_s


def predict(
    kind: WorkerKind,
    profile: Profile,
    running: RunningCall | None,
    rng: Random,
    *,
    nested: bool,
    features: Features | None = None,
) -> Request:
    """What the next call will need. An unknown function is taken to want its cores and no I/O."""
    whole = float(kind.cpu_cores)
    if running is not None:
        desired = usual = running.cpu_cores
        io, net = running.rates.io_bytes_per_s, running.rates.net_bytes_per_s
        run_s = running.running_s
    else:
        desired = whole if profile.cpu_cores is None else profile.cpu_cores
        usual = whole if profile.mean_cpu_cores is None else profile.mean_cpu_cores
        io, net = profile.io_bytes_per_s, profile.net_bytes_per_s
        run_s = expected_run_s(profile)

    memory_bytes, run_s = predict_call(kind, profile, features, run_s)
    return Request(
        kind,
        desired,
        usual,
        io or 0.0,
        net or 0.0,
        run_s,
        memory_bytes,
        profile.fork_s or UNKNOWN_FORK_S,
        profile.cold_s or UNKNOWN_COLD_S,
        explore=rng.random() < EXPLORE_PROBABILITY and desired < whole,
        nested=nested,
        is_fitted=bool(features and profile.memory_fit and profile.memory_fit.feature in features),
    )
