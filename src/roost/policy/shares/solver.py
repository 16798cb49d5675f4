"""The central reference: the rates that the distributed law should reach.

    maximise Σ weight_i · ln x_i,    x_i = Σ_j x_ij,    minimum_i ≤ x_i ≤ maximum_i

with no resource over its capacity. A task's computing is a demand whose one path is a CPU, and its
transfer one whose paths are links, so one problem holds both. The server never imports this.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog, minimize

from roost.model.errors import InvalidInput, RoostError

Array = NDArray[np.float64]
Resource = TypeVar("Resource", bound=Hashable)

# How far the weighted mean of ln x may be from the optimum's, by a bound that is checked.
TOLERANCE = 1e-4
_TRIES = 4
_TINY = 1e-9


class Demand(NamedTuple):
    # Each path lists the resources that it crosses.
    paths: Sequence[Sequence[Hashable]]
    weight: float = 1.0
    minimum: float = 0.0
    maximum: float = math.inf


def solve(capacities: Mapping[Resource, float], demands: Sequence[Demand]) -> list[list[float]]:
    """Each demand's rate on each of its paths. Only a demand's total is unique."""
    if not demands:
        return []
    totals, rows, limits, units = _problem(dict(capacities.items()), demands)
    weights = np.array([demand.weight for demand in demands])
    weights = weights / weights.sum()

    def loss(x: Array) -> tuple[float, Array]:
        rates = np.maximum(totals @ x, _TINY)
        return -float(weights @ np.log(rates)), -(weights / rates) @ totals

    x = _start(totals, rows, limits)
    within = {"type": "ineq", "fun": lambda x: limits - rows @ x, "jac": lambda _: -rows}
    for _ in range(_TRIES):
        x = minimize(
            loss,
            x,
            jac=True,
            method="SLSQP",
            bounds=[(0, None)] * len(x),
            constraints=within,
            options={"maxiter": 1000, "ftol": 1e-14},
        ).x
        # The loss is convex, so no point gains more than the best one along its gradient.
        slope = loss(x)[1]
        gap = slope @ x - linprog(slope, rows, limits).fun
        if gap < TOLERANCE and (rows @ x <= limits + 1e-6).all():
            rates = iter((np.maximum(x, 0) * units).tolist())
            return [[next(rates) for _ in demand.paths] for demand in demands]
    raise RoostError("the solver did not converge")


def _problem(
    capacities: dict[Hashable, float], demands: Sequence[Demand]
) -> tuple[Array, Array, Array, Array]:
    """`rows @ x ≤ limits`, with x near 1 though cores and bytes a second are far apart."""
    paths = [(i, path) for i, demand in enumerate(demands) for path in demand.paths]
    reach = [
        min(demand.maximum, max(min(capacities[each] for each in path) for path in demand.paths))
        for demand in demands
    ]
    if min(reach) <= 0:
        raise InvalidInput("a demand has no path with any capacity")
    units = np.array([reach[i] for i, _ in paths], float)
    totals = np.array([[i == owner for owner, _ in paths] for i in range(len(demands))], float)
    rows, limits = [], []
    for resource, capacity in capacities.items():
        crossings = np.array([list(path).count(resource) for _, path in paths])
        if crossings.any():
            rows.append(crossings * units / capacity if capacity else crossings)
            limits.append(1.0 if capacity else 0.0)
    for total, demand, unit in zip(totals, demands, reach, strict=True):
        if demand.minimum:
            rows.append(-total)
            limits.append(-demand.minimum / unit)
        if math.isfinite(demand.maximum):
            rows.append(total)
            limits.append(demand.maximum / unit)
    return totals, np.array(rows, float), np.array(limits), units


def _start(totals: Array, rows: Array, limits: Array) -> Array:
    """The point that gives the poorest demand most, so that every logarithm is finite."""
    demands, paths = totals.shape
    found = linprog(
        [0] * paths + [-1],
        np.block([[rows, np.zeros((len(rows), 1))], [-totals, np.ones((demands, 1))]]),
        [*limits, *[0] * demands],
    )
    if not found.success or found.x[-1] < _TINY:
        raise InvalidInput("the minimum rates do not fit, or leave nothing for some demand")
    return np.array(found.x[:-1])
