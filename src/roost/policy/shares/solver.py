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
from scipy.optimize import linprog

from roost.model.errors import InvalidInput, RoostError

Array = NDArray[np.float64]
Resource = TypeVar("Resource", bound=Hashable)

# How far the weighted mean of ln x may be from the optimum's, by a bound that is checked.
TOLERANCE = 1e-4
_MAX_STEPS = 200
_CENTRING = 0.2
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

    _check_minimums(totals, rows, limits)
    x = _interior_point(weights, totals, rows, limits)
    # The utility is concave, so no point gains more than the best one along its gradient.
    slope = -(weights / (totals @ x)) @ totals
    if slope @ x - linprog(slope, rows, limits).fun > TOLERANCE or (rows @ x > limits + 1e-6).any():
        raise RoostError("the solver did not converge")
    rates = iter((x * units).tolist())
    return [[next(rates) for _ in demand.paths] for demand in demands]


def _interior_point(weights: Array, totals: Array, rows: Array, limits: Array) -> Array:
    """Primal-dual Newton steps. SciPy's SLSQP takes minutes for a few hundred equivalent paths."""
    paths = totals.shape[1]
    rows, limits = np.vstack([rows, -np.eye(paths)]), np.append(limits, np.zeros(paths))
    x = np.full(paths, 1 / paths)
    # The last slacks are x itself, which so stays positive.
    slack = np.append(np.ones(len(limits) - paths), x)
    prices = 1 / len(limits) / slack
    for _ in range(_MAX_STEPS):
        rates, over, gap = totals @ x, rows @ x + slack - limits, float(prices @ slack)
        if gap < _TINY and np.abs(over).max() < _TINY:
            break
        aim = _CENTRING * gap / len(slack) / slack
        curvature = (totals.T * weights / rates**2) @ totals + (rows.T * prices / slack) @ rows
        # Equivalent paths make it nearly singular.
        curvature[np.diag_indices(paths)] *= 1 + 1e-13
        pull = (weights / rates) @ totals - (aim + prices * over / slack) @ rows
        dx = np.linalg.solve(curvature, pull)
        dslack = -over - rows @ dx
        dprices = aim - prices - prices * dslack / slack
        # Short of every bound, and of halving a rate, beyond which ln is far from its parabola.
        shrink = min(
            (dslack / slack).min(), (dprices / prices).min(), 2 * (totals @ dx / rates).min()
        )
        step = 0.95 / max(-shrink, 0.95)
        x, slack, prices = x + step * dx, slack + step * dslack, prices + step * dprices
    return np.asarray(np.maximum(x, 0.0))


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


def _check_minimums(totals: Array, rows: Array, limits: Array) -> None:
    """Raise InvalidInput unless the minimums fit and leave something for every demand."""
    demands, paths = totals.shape
    found = linprog(
        [0] * paths + [-1],
        np.block([[rows, np.zeros((len(rows), 1))], [-totals, np.ones((demands, 1))]]),
        [*limits, *[0] * demands],
    )
    if not found.success or found.x[-1] < _TINY:
        raise InvalidInput("the minimum rates do not fit, or leave nothing for some demand")
