"""ARIMA with automatic order selection, for one-step forecasts of short series.

The hybrid policy refits after every call of a rarely called app, which is of the order of 100,000
times in the Azure trace. On 20 values, statsmodels takes 0.1 s of CPU for one order, and
statsforecast or pmdarima 0.3 to 0.5 s for a search: hours in all, from 150 MB or more of packages.

This has the outline of their search: a KPSS test chooses d, then the lowest AICc among stationary
and invertible models chooses p and q. But it estimates by Hannan and Rissanen's two regressions,
which need no optimiser and serve all orders at once, and it stops at d = 1 and p = q = 2.
"""

import math
import statistics
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]

MAX_ORDER = 2
# AICc is undefined for fewer values, even with only a mean and a variance to estimate.
MIN_VALUES = 4
# A moving average is estimated from a long autoregression's errors, and fewer leave it no room.
MIN_VALUES_FOR_MA = 12
KPSS_AT_5_PERCENT = 0.463
# Relative to the sum of squares. Keeps a series that repeats exactly solvable and just stationary.
RIDGE = 1e-4


class Model(NamedTuple):
    # p, d, q
    order: tuple[int, int, int]
    ar: tuple[float, ...]
    ma: tuple[float, ...]
    aicc: float
    forecast: float


def forecast_next(values: Sequence[float], max_order: int = MAX_ORDER) -> float:
    """Forecast the next of some values that cannot be negative, or else give their median."""
    if len(values) >= MIN_VALUES and min(values) < max(values):
        forecast = best_model(np.array(values, np.float64), max_order).forecast
        if forecast >= 0:
            return forecast
    return statistics.median(values)


def best_model(series: Series, max_order: int = MAX_ORDER) -> Model:
    differences = int(len(series) > MIN_VALUES and kpss(series) > KPSS_AT_5_PERCENT)
    return min(fit_models(series, differences, max_order), key=lambda model: model.aicc)


def kpss(series: Series) -> float:
    """The KPSS statistic, large where the level wanders. Its lags are those of R's `auto.arima`."""
    count = len(series)
    centred = series - series.sum() / count
    lags = int(3 * math.sqrt(count) / 13)
    variance = centred @ centred
    for lag in range(1, lags + 1):
        variance += 2 * (1 - lag / (lags + 1)) * (centred[lag:] @ centred[:-lag])
    sums = centred.cumsum()
    return float(sums @ sums / (count * variance)) if variance else 0.0


def fit_models(series: Series, differences: int, max_order: int = MAX_ORDER) -> list[Model]:
    """Fit every stationary, invertible model that the series is long enough for, with a mean."""
    values = series[1:] - series[:-1] if differences else series
    count = len(values)
    mean = values.sum() / count
    centred = values - mean
    level = float(mean + differences * series[-1])
    ridge = RIDGE * float(centred @ centred)
    if not ridge:
        return [Model((0, differences, 0), (), (), -math.inf, level)]

    max_q, shocks = 0, centred
    if count >= MIN_VALUES_FOR_MA:
        past = _lagged(centred, min(count // 3, round(math.log(count) ** 2 / 2)))
        gram = past @ past.T + ridge * np.eye(len(past))
        max_q, shocks = max_order, centred - np.linalg.solve(gram, past @ centred) @ past

    orders, used = _orders(max_order, max_q, count - MIN_VALUES)
    past = np.concatenate([_lagged(centred, MAX_ORDER), _lagged(shocks, MAX_ORDER)])
    # A term that an order leaves out keeps only the ridge in its row, and so comes out as 0.
    grams = (past @ past.T) * used * used.transpose(0, 2, 1) + ridge * np.eye(len(past))
    solutions = np.linalg.solve(grams, (past @ centred)[:, None] * used)[..., 0]

    models, listed = [], centred.tolist()
    for (p, q), (ar1, ar2, ma1, ma2) in zip(orders, solutions.tolist(), strict=True):
        if _is_stable(ar1, ar2) and _is_stable(-ma1, -ma2):
            squares, ahead = _filter(listed, ar1, ar2, ma1, ma2)
            # AICc = n ln(variance) + 2k + 2k(k + 1) / (n − k − 1), with a mean and a variance in k.
            k = p + q + 2
            aicc = count * math.log(max(squares, ridge) / count) + 2 * k * count / (count - k - 1)
            order = p, differences, q
            models.append(Model(order, (ar1, ar2)[:p], (ma1, ma2)[:q], aicc, level + ahead))
    return models


@cache
def _orders(max_p: int, max_q: int, max_terms: int) -> tuple[list[tuple[int, int]], Series]:
    """Each (p, q), and for each a column that marks which of ar1, ar2, ma1 and ma2 it has."""
    orders = [(p, q) for p, q in product(range(max_p + 1), range(max_q + 1)) if p + q <= max_terms]
    used = np.array([[p > 0, p > 1, q > 0, q > 1] for p, q in orders], np.float64)
    return orders, used[..., None]


def _lagged(values: Series, lags: int) -> Series:
    """A row for each lag. Values before the first are 0, so that all orders fit the same ones."""
    rows = np.zeros((lags, len(values)))
    for lag in range(1, lags + 1):
        rows[lag - 1, lag:] = values[:-lag]
    return rows


def _is_stable(first: float, second: float) -> bool:
    """Whether both roots of 1 − first·z − second·z² lie outside the unit circle."""
    return second > -1 and second + abs(first) < 1


def _filter(
    values: list[float], ar1: float, ar2: float, ma1: float, ma2: float
) -> tuple[float, float]:
    """The sum of the squared one-step errors, and the prediction of the next value."""
    squares = predicted = last = last_error = 0.0
    for value in values:
        error = value - predicted
        squares += error * error
        predicted = ar1 * value + ar2 * last + ma1 * error + ma2 * last_error
        last, last_error = value, error
    return squares, predicted
