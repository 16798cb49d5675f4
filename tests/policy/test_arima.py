"""The estimator, against statsmodels' maximum likelihood.

Its answers are recorded, since it is a large install and slow to import. Where it is installed,
`python tests/policy/test_arima.py` prints them again.
"""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.policy.warmth.arima import best_model, fit_models, forecast_next, kpss

NOISE = 20
# The AR terms, d and the MA terms.
PROCESSES = {
    "ar1": ((0.7,), 0, ()),
    "ar2": ((0.5, -0.4), 0, ()),
    "ma1": ((), 0, (0.6,)),
    "ma2": ((), 0, (-0.4, 0.3)),
    "arma": ((0.6,), 0, (0.4,)),
    "ari": ((-0.5,), 1, ()),
    "ima": ((), 1, (-0.5,)),
}
# By process and length: the terms, the next value, and the KPSS statistic.
STATSMODELS = {
    ("ar1", 64): ([0.673], 1998.5, 0.3762),
    ("ar1", 1000): ([0.691], 2019.1, 0.2598),
    ("ar2", 64): ([0.38, -0.113], 1999.2, 0.0876),
    ("ar2", 1000): ([0.498, -0.372], 2008.8, 0.1449),
    ("ma1", 64): ([0.458], 1997.0, 0.1492),
    ("ma1", 1000): ([0.575], 2014.4, 0.1773),
    ("ma2", 64): ([-0.623, 0.711], 1996.3, 0.0938),
    ("ma2", 1000): ([-0.407, 0.336], 1989.4, 0.1752),
    ("arma", 64): ([0.687, 0.201], 1997.6, 0.3027),
    ("arma", 1000): ([0.608, 0.368], 2024.5, 0.2309),
    ("ari", 64): ([-0.639], 1899.2, 2.6858),
    ("ari", 1000): ([-0.526], 1833.5, 0.9864),
    ("ima", 64): ([-0.522], 1928.3, 2.5698),
    ("ima", 1000): ([-0.504], 1884.2, 0.9826),
}


def generate(name, length):
    ar, differences, ma = PROCESSES[name]
    # The only generator whose stream NumPy promises to keep.
    shocks = np.random.RandomState(length).normal(0, NOISE, length + 50)
    values = np.convolve(shocks, [1, *ma])[: len(shocks)]
    for at in range(2, len(values)):
        values[at] += sum(term * values[at - lag] for lag, term in enumerate(ar, 1))
    return 2000 + (values[50:].cumsum() if differences else values[50:])


def order_of(name):
    ar, differences, ma = PROCESSES[name]
    return len(ar), differences, len(ma)


@pytest.mark.parametrize(("name", "length"), STATSMODELS)
def test_estimates_agree_with_statsmodels(name, length):
    terms, forecast, statistic = STATSMODELS[name, length]
    series, order = generate(name, length), order_of(name)
    (model,) = [each for each in fit_models(series, order[1]) if each.order == order]
    tolerance = 1.5 / math.sqrt(length)
    assert [*model.ar, *model.ma] == pytest.approx(terms, abs=tolerance)
    assert model.forecast == pytest.approx(forecast, abs=2 * tolerance * NOISE)
    assert kpss(series) == pytest.approx(statistic, abs=1e-3)


@pytest.mark.parametrize("name", PROCESSES)
def test_the_search_finds_a_model_as_good_as_the_true_one(name):
    model = best_model(generate(name, 1000))
    assert model.order[1] == order_of(name)[1]
    assert model.forecast == pytest.approx(STATSMODELS[name, 1000][1], abs=NOISE / 4)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([300], 300),
        ([300, 900, 310], 310),
        ([480] * 30, 480),
        ([300, 600] * 8, 300),
        ([300, 600] * 8 + [300], 600),
        ([300, 300, 840] * 8 + [300, 300], 840),
        (list(range(300, 600, 20)), 600),
    ],
)
def test_regular_series_are_continued(values, expected):
    assert forecast_next(values) == pytest.approx(expected, rel=0.05)


def test_a_forecast_below_zero_gives_way_to_the_median():
    assert forecast_next(list(range(1000, -1, -100))) == 500


@settings(max_examples=50)
@given(st.lists(st.integers(0, 3) | st.integers(0, 2**30), min_size=1, max_size=70))
def test_any_series_has_a_forecast(values):
    assert 0 <= forecast_next(values) <= 10 * max(values)


if __name__ == "__main__":
    from statsmodels.tsa import stattools
    from statsmodels.tsa.arima.model import ARIMA

    for name in PROCESSES:
        for length in (64, 1000):
            series, order = generate(name, length), order_of(name)
            fit = ARIMA(series, order=order, trend="t" if order[1] else "c").fit()
            terms = [round(float(term), 3) for term in (*fit.arparams, *fit.maparams)]
            statistic = stattools.kpss(series, nlags=int(3 * math.sqrt(length) / 13))[0]
            print(f'    ("{name}", {length}): ({terms}, {fit.forecast()[0]:.1f}, {statistic:.4f}),')
