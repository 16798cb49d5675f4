"""From a trace's calls to a workload: drawing from its percentiles, and assuming the rest."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from roost.formats.traces.trace import (
    DURATION_PERCENTILES,
    MEMORY_PERCENTILES,
    Events,
    Trace,
    Window,
)
from roost.model.limits import MB
from roost.policy.nodes.profile import WORKER_BYTES
from roost.sim.cluster.sampling import TIMER_SPREAD_S, Sample
from roost.sim.cluster.settings import Assumptions, Cluster
from roost.sim.cluster.workload import App, Floats, Function, Workload

# The parts of a call's duration that go to the network, the CPU, the disk and waiting.
CPU_BOUND = (0.0, 1.0, 0.0, 0.0)
NETWORK_BOUND = (0.5, 0.2, 0.0, 0.3)
DISK_BOUND = (0.0, 0.2, 0.5, 0.3)
WAITING = (0.0, 0.1, 0.0, 0.9)

# Of the logarithms of whatever is assumed: among apps or functions, and among one's calls.
SIGMA_AMONG_APPS = 0.5
SIGMA_AMONG_FUNCTIONS = 1.0
SIGMA_AMONG_CALLS = 0.3
# Traces round to milliseconds, so their 0 is anything below half of one.
LEAST_DURATION_S = 0.00025
# The maximum is one call in very many. With a straight line up to it, busy functions' means come
# out at up to three times the trace's own.
TOP_CURVATURE = 8


def make_workload(trace: Trace, window: Window, sample: Sample, assumed: Assumptions) -> Workload:
    calls = sample.calls
    # Drawn for the whole trace, so that a function is the same in any window and sample.
    traits = np.random.default_rng([assumed.seed, 1])
    load_s = assumed.cold_start_s * traits.lognormal(0, SIGMA_AMONG_APPS, len(trace.apps))
    app_mb = assumed.app_memory_mb * traits.lognormal(0, SIGMA_AMONG_APPS, len(trace.apps))
    usual_s = assumed.duration_s * traits.lognormal(0, SIGMA_AMONG_FUNCTIONS, len(trace.functions))
    bounds = np.cumsum([assumed.cpu_bound, assumed.network_bound, assumed.disk_bound])
    mix = np.searchsorted(bounds, traits.random(len(trace.functions)), side="right")

    rng = np.random.default_rng([assumed.seed, 2])
    if trace.duration_s is None:
        drawn_s = usual_s[calls.function] * rng.lognormal(0, SIGMA_AMONG_CALLS, len(calls.at_s))
    else:
        table_s = np.maximum(trace.duration_s, LEAST_DURATION_S)
        drawn_s = draw(table_s, DURATION_PERCENTILES, calls.function, rng)
    duration_s = np.where(np.isnan(calls.duration_s), drawn_s, calls.duration_s)
    duration_s = duration_s.clip(LEAST_DURATION_S) * assumed.duration_scale
    parts = np.array([CPU_BOUND, NETWORK_BOUND, DISK_BOUND, WAITING])[mix[calls.function]]
    net_s, cpu_s, disk_s, wait_s = parts.T * duration_s

    app_of_call = trace.app_of[calls.function]
    if trace.memory_mb is None:
        call_mb = app_mb[app_of_call]
    else:
        table_mb = np.maximum(trace.memory_mb, 1)
        app_mb = table_mb[:, MEMORY_PERCENTILES.index(50)].astype(np.float64)
        call_mb = draw(table_mb, MEMORY_PERCENTILES, app_of_call, rng)
    zygote_mb = assumed.zygote_share * app_mb

    # By number, since a trace's names need not be unique or free of dots.
    apps = {
        app: App(f"app{app}", float(load_s[app]), int(zygote_mb[app] * MB))
        for app in trace.app_of[sample.functions].tolist()
    }
    return Workload(
        [Function(apps[int(trace.app_of[row])], f"f{row}") for row in sample.functions],
        window.length_min,
        np.searchsorted(sample.functions, calls.function).astype(np.int32),
        calls.at_s,
        # At the default rates, so that a faster device makes the same calls shorter.
        net_s * Cluster.net_mb_per_s * MB,
        cpu_s,
        disk_s * Cluster.disk_mb_per_s * MB,
        wait_s,
        ((call_mb - zygote_mb[app_of_call]) * MB).clip(WORKER_BYTES).astype(np.int64),
        trace.first_minute + window.start_min,
        trace.active[sample.functions, : (window.start_min + 7) // 8],
        window.start_min,
    )


def draw(
    table: NDArray[np.float32],
    percentiles: Sequence[int],
    rows: NDArray[np.int32],
    rng: np.random.Generator,
) -> Floats:
    """A value for each of `rows`. Between two percentiles, its logarithm is interpolated."""
    position = np.interp(100 * rng.random(len(rows)), percentiles, range(len(percentiles)))
    top = len(percentiles) - 2
    column = position.astype(np.intp).clip(0, top)
    part = (position - column) ** np.where(column == top, TOP_CURVATURE, 1)
    low, high = table[rows, column].astype(np.float64), table[rows, column + 1]
    values: Floats = low * (high / low) ** part
    return values


def describe(trace: Trace, sample: Sample, cluster: Cluster, assumed: Assumptions) -> list[str]:
    """List what the simulation assumed, in a sentence each."""
    arrivals = (
        "Arrivals are uniform within their minute; a timer's are evenly spaced from its first "
        f"{TIMER_SPREAD_S:g} s."
    )
    if isinstance(trace.arrivals, Events):
        arrivals = "Arrivals are the trace's own."
    durations = "drawn from the trace's percentiles"
    if trace.duration_s is None:
        durations = f"assumed lognormal, with a median of {assumed.duration_s:g} s"
    if not (unknown := np.isnan(sample.calls.duration_s)).all():
        durations = "the trace's own" + (f", or else {durations}" if unknown.any() else "")
    if assumed.duration_scale != 1:
        durations += f", times {assumed.duration_scale:g}"
    memory = "drawn from the trace's percentiles"
    if trace.memory_mb is None:
        memory = f"assumed lognormal, with a median of {assumed.app_memory_mb:g} MB an app"
    return [
        arrivals,
        f"Durations are {durations}.",
        f"Memory is {memory}; {assumed.zygote_share:.0%} of an app's median is its zygote's.",
        f"A function is CPU-bound with chance {assumed.cpu_bound:.0%}, network-bound "
        f"{assumed.network_bound:.0%}, disk-bound {assumed.disk_bound:.0%}, and else mostly waits.",
        f"Loading an app takes a median {1000 * assumed.cold_start_s:g} ms of CPU and a fork "
        f"{1000 * cluster.fork_cpu_s:g} ms; Roost adds "
        f"{1000 * (cluster.call_delay_s + cluster.call_cpu_s):g} ms to a call.",
    ]
