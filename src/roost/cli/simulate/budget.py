"""`roost budget`"""

import math
from itertools import chain, repeat
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from roost.cli.printing import JsonFlag, print_json, print_table, size
from roost.cli.simulate.fanouts import FANOUT_HELP, parse_fanouts
from roost.model.errors import InvalidInput, RoostError
from roost.model.limits import MB
from roost.model.settings.flags import check_ranges, flag_of
from roost.model.settings.slo import SECONDS_BY_UNIT, Slo, parse_slo
from roost.model.text import one_line
from roost.policy.shares.budget import Budget, Rates, Refusal, Task, admit, combined_cv
from roost.policy.shares.forktail import MAX_CV, Fanout, Tasks
from roost.policy.shares.tails import Samples, job_tail

Json = dict[str, Any]

_LEAST, _MOST = 1e-6, 10**9
_BASES = {
    "forktail": "ForkTail's model, which misses heavy tails",
    "extrapolated": "the largest latencies, continued; there are too few to measure it",
    "measured": "measured quantiles",
}


class Measured(NamedTuple):
    samples: Samples | None = None
    nodes: dict[str, Tasks] | None = None
    notes: tuple[str, ...] = ()

    @property
    def groups(self) -> list[Tasks]:
        return [node for node in (self.nodes or {}).values() if node.mean]


def budget(
    slo: Annotated[str, Option(help='The job\'s target, such as "p99<100ms".')],
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="Tasks' latencies: one a line, CSV or JSON."),
    ] = None,
    fanout: Annotated[str, Option(help=FANOUT_HELP)] = "1",
    cv: Annotated[
        float | None,
        Option(help="A task's standard deviation over its mean. [default: FILE's, or 1]"),
    ] = None,
    network_cv: Annotated[
        float | None, Option(help="The same for its transfers. --cv is then its computing's.")
    ] = None,
    cpu_ms: Annotated[float, Option(help="A task's mean CPU time.")] = 0,
    idle_ms: Annotated[float, Option(help="Its time neither on a CPU nor moving bytes.")] = 0,
    moved_mb: Annotated[float, Option(help="What it sends and receives.")] = 0,
    link_mb_per_s: Annotated[float | None, Option(help="The most that it can move.")] = None,
    link_latency_ms: Annotated[float, Option(help="What its transfers take at any size.")] = 0,
    task_cores: Annotated[float, Option(help="The most cores that it can use.")] = 1,
    cores: Annotated[float | None, Option(help="The cluster's. [default: enough]")] = None,
    total_mb_per_s: Annotated[
        float | None, Option(help="The cluster's bandwidth. [default: enough]")
    ] = None,
    column: Annotated[str | None, Option(help="FILE's column of latencies.")] = None,
    node_column: Annotated[str | None, Option(help="FILE's column of nodes.")] = None,
    unit: Annotated[
        str | None, Option(help="Of FILE's bare numbers: ns, us, ms, s or min. [default: ms]")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Work out what each task may take, so that its job meets a tail-latency target.

    With a task's CPU time or bytes, this also gives the minimum rates. It needs no server, and
    exits 1 if the target cannot be met.

    \b
    Example:
      roost budget --slo "p99<100ms" --fanout 100 --cv 1
    """
    target, fanouts = parse_slo(slo), parse_fanouts(fanout)
    _check(0, MAX_CV, cv=cv, network_cv=network_cv)
    _check(
        0, _MOST, cpu_ms=cpu_ms, idle_ms=idle_ms, moved_mb=moved_mb, link_latency_ms=link_latency_ms
    )
    _check(_LEAST, _MOST, link_mb_per_s=link_mb_per_s, total_mb_per_s=total_mb_per_s)
    _check(_LEAST, _MOST, task_cores=task_cores, cores=cores)
    _require("--link-mb-per-s", link_mb_per_s, moved_mb=moved_mb or None)
    _require("--moved-mb", moved_mb, network_cv=network_cv, total_mb_per_s=total_mb_per_s)
    _require("--cpu-ms", cpu_ms, cores=cores)
    _require("a FILE", file, column=column, node_column=node_column, unit=unit)
    if file and (cv is not None or network_cv is not None):
        raise InvalidInput("FILE gives the variation, so leave out --cv and --network-cv")

    measured = _measure(file, column, node_column, unit) if file else Measured()
    compute_cv = (measured.samples.cv or 0.0) if measured.samples else 1.0 if cv is None else cv
    link = (link_mb_per_s or math.inf) * MB
    task = Task(
        cpu_ms / 1000,
        idle_ms / 1000,
        moved_mb * MB,
        link,
        link_latency_ms / 1000,
        compute_cv,
        task_cores,
    )
    if network_cv is not None:
        network_s = task.moved_bytes / link + task.link_latency_s
        share = network_s / (network_s + task.cpu_s / task.cores)
        task = task._replace(cv=combined_cv(share, network_cv, compute_cv))
    capacity = Rates(cores or math.inf, (total_mb_per_s or math.inf) * MB)
    found = admit(target, fanouts, task, capacity, samples=measured.samples, nodes=measured.groups)
    if isinstance(found, Refusal):
        if as_json:
            would_fit = found.would_fit and str(found.would_fit)
            print_json(
                {"slo": str(target), "fits": False, "reason": found.reason, "would_fit": would_fit}
            )
        raise RoostError(str(found))

    stage_cvs = (compute_cv if network_cv is None else network_cv, compute_cv)
    figures = {"slo": str(target), "fits": True} | _figures(found, task, stage_cvs)
    figures["measured"] = _measured_figures(measured, target, fanouts, found)
    (print_json if as_json else _print)(figures)


def _check(least: float, most: float, **flags: float | None) -> None:
    check_ranges(flags, **dict.fromkeys(flags, (least, most)))


def _require(needed: str, given: object, **flags: object) -> None:
    for name, value in flags.items():
        if value is not None and not given:
            raise InvalidInput(f"{flag_of(name)} needs {needed}")


def _measure(file: Path, column: str | None, node_column: str | None, unit: str | None) -> Measured:
    # Imported late, so that --help loads no NumPy.
    import numpy as np

    from roost.formats.latencies import read_latencies

    if unit is not None and (unit := unit.strip().lower()) not in SECONDS_BY_UNIT:
        raise InvalidInput(f"--unit is ns, us, ms, s or min, not {unit[:40]!r}")
    read = read_latencies(file, column, node_column, unit)
    by_node = {name: np.frombuffer(times_s) for name, times_s in read.seconds_by_node.items()}
    nodes = {
        name: Tasks(float(own_s.mean()), float(own_s.var(ddof=len(own_s) > 1)), len(own_s))
        for name, own_s in by_node.items()
        if name is not None
    }
    # Equal latencies share one float, so that millions of them fit in memory.
    values_s, counts = np.unique(np.concatenate(list(by_node.values())), return_counts=True)
    times_s = chain.from_iterable(map(repeat, values_s.tolist(), counts.tolist()))
    return Measured(Samples(times_s, int(counts.sum())), nodes, tuple(read.notes))


def _figures(found: Budget, task: Task, stage_cvs: tuple[float, float]) -> Json:
    network_s2, compute_s2 = found.stage_variances_s2(*stage_cvs)
    network = {
        "mean_ms": found.network_s * 1e3,
        "variance_ms2": network_s2 * 1e6,
        "task_min_bytes_per_s": found.task_rates.bytes_per_s,
        "job_min_bytes_per_s": found.job_rates.bytes_per_s,
    }
    compute = {
        "mean_ms": found.compute_s * 1e3,
        "variance_ms2": compute_s2 * 1e6,
        "task_min_cores": found.task_rates.cores,
        "job_min_cores": found.job_rates.cores,
    }
    return {
        "task_mean_ms": found.task_mean_s * 1e3,
        "task_variance_ms2": found.task_variance_s2 * 1e6,
        "cv": task.cv,
        "basis": found.basis,
        "waves": found.waves,
        "network": network if task.moved_bytes else None,
        "compute": compute if task.cpu_s else None,
    }


def _measured_figures(measured: Measured, slo: Slo, fanout: Fanout, found: Budget) -> Json | None:
    if not (samples := measured.samples):
        return None
    mean_ms, cv = (samples.mean or 0.0) * 1e3, samples.cv or 0.0
    tail_ms, forktail_ms = (
        mean_ms * job_tail(slo.probability, fanout, cv, each, found.waves, measured.groups).factor
        for each in (samples, None)
    )
    return {
        "samples": len(samples),
        "mean_ms": mean_ms,
        "variance_ms2": (cv * mean_ms) ** 2,
        "job_tail_ms": tail_ms,
        "forktail_ms": forktail_ms,
        "meets_slo": tail_ms <= slo.latency_s * 1e3,
        "nodes": [
            {
                "node": name,
                "samples": node.tasks,
                "mean_ms": node.mean * 1e3,
                "variance_ms2": node.variance * 1e6 if node.tasks > 1 else None,
                "budget_ms": node.mean * 1e6 * found.task_mean_s / mean_ms,
            }
            for name, node in (measured.nodes or {}).items()
        ],
        "notes": list(measured.notes),
    }


def _print(figures: Json) -> None:
    in_waves = f", in {figures['waves']:,} waves" if figures["waves"] > 1 else ""
    print(f"To meet {figures['slo']} with a cv of {figures['cv']:.3g}{in_waves}:\n")
    columns = ["BUDGET", ">MEAN MS", ">VARIANCE MS^2"]
    rows = [["task", _short(figures["task_mean_ms"]), _short(figures["task_variance_ms2"])]]
    if network := figures["network"]:
        rates = (size(network[f"{whose}_min_bytes_per_s"], "/s") for whose in ("task", "job"))
        rows.append(["network", *_moments(network), *rates])
    if compute := figures["compute"]:
        rates = (f"{_short(compute[f'{whose}_min_cores'])} cores" for whose in ("task", "job"))
        rows.append(["compute", *_moments(compute), *rates])
    print_table([*columns, ">TASK'S MINIMUM", ">JOB'S MINIMUM"] if rows[1:] else columns, rows)
    print(f"\nThe tail is from {_BASES[figures['basis']]}.")
    if measured := figures["measured"]:
        print(
            f"The {measured['samples']:,} latencies average {_short(measured['mean_ms'])} ms. "
            f"The job's tail would be {_short(measured['job_tail_ms'])} ms, which "
            f"{'meets' if measured['meets_slo'] else 'misses'} the target."
        )
        for note in measured["notes"]:
            print(one_line(note))
        if nodes := measured["nodes"]:
            print()
            print_table(
                ["NODE", ">SAMPLES", *columns[1:], ">BUDGET MS"],
                ([n["node"], n["samples"], *_moments(n), _short(n["budget_ms"])] for n in nodes),
            )


def _moments(figures: Json) -> list[str]:
    return [_short(figures["mean_ms"]), _short(figures["variance_ms2"])]


def _short(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
