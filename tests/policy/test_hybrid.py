import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.policy.warmth import hybrid
from roost.policy.warmth.arima import forecast_next
from roost.policy.warmth.choice import Hybrid
from roost.policy.warmth.hybrid import HybridKeeper

CALL, SILENCE, FIRST = np.array([True]), np.array([False]), np.array([0])


def taught(idle_times_min, **settings):
    """A keeper of one app, just after its last call."""
    keeper = HybridKeeper(Hybrid(**settings), 1, 0)
    keeper.observe(CALL)
    for idle_min in idle_times_min:
        keeper.silence_min += idle_min
        keeper.observe(CALL)
    return keeper


def window(keeper):
    """The first and the last idle time at which a call would be warm."""
    loaded = []
    for _ in range(500):
        loaded.append(keeper.decide()[0])
        keeper.observe(SILENCE)
    return tuple(np.flatnonzero(loaded)[[0, -1]])


@pytest.mark.parametrize(
    ("idle_times_min", "cv", "edges_min", "loaded_min"),
    [
        ([30] * 20, 15.460, (27, 34.1), (27, 35)),
        ([0] * 90 + [7] * 10, 13.993, (0, 8.8), (0, 9)),
        ([10] * 4 + [20] * 92 + [50] * 3 + [200], 14.239, (18, 56.1), (18, 57)),
        # Too flat, so it is kept for the whole range, as fixed:240 would.
        (range(49), 1.974, (1.8, 53.9), (0, 239)),
    ],
)
def test_worked_histograms(idle_times_min, cv, edges_min, loaded_min):
    keeper = taught(idle_times_min)
    assert keeper.histograms.cv(FIRST)[0] == pytest.approx(cv, abs=1e-3)
    assert np.ravel(keeper.histograms.window_min(FIRST)) == pytest.approx(edges_min)
    assert window(keeper) == loaded_min


@pytest.mark.parametrize(
    ("idle_times_min", "settings", "loaded_min"),
    [
        ([], {}, (0, 239)),
        ([30] * 9, {}, (0, 239)),
        ([30] * 10, {"bin_min": 20, "margin_percent": 0}, (20, 40)),
        ([300] * 2, {}, (0, 239)),
        # Five hours: loaded after 4.25, for 1.5.
        ([300] * 3, {}, (255, 345)),
        ([300] * 3, {"arima": 0}, (0, 239)),
        ([30, 300] * 10, {}, (27, 35)),
    ],
)
def test_the_three_modes(idle_times_min, settings, loaded_min):
    assert window(taught(idle_times_min, **settings)) == loaded_min


@pytest.mark.parametrize(
    ("idle_times_min", "reason"),
    [
        ([], "no pattern in its idle times, and then unloads after 240 idle minutes"),
        ([30] * 20, "after 27 to 35 idle minutes, from the histogram of its 20 idle times"),
        ([300] * 3, "after 255 to 345 idle minutes, from the forecast"),
    ],
)
def test_it_says_why_an_app_is_unloaded(idle_times_min, reason):
    assert reason in taught(idle_times_min).why_unloaded(0)


def test_a_model_is_fitted_once_and_only_for_a_decision(monkeypatch):
    fitted = []
    monkeypatch.setattr(hybrid, "forecast_next", lambda values, _: fitted.append(values) or 300)
    window(taught(range(300, 310), arima_history=4))
    assert fitted == [[306, 307, 308, 309]]


def plain_window(choice, idle_times_min):
    within = sorted(each for each in idle_times_min if each < choice.range_min)
    seen, bins = len(idle_times_min), [each // choice.bin_min for each in within]
    counts = [bins.count(each) for each in range(math.ceil(choice.range_min / choice.bin_min))]
    mean = Fraction(len(within), len(counts))
    variance = sum((count - mean) ** 2 for count in counts) / len(counts)
    if (
        seen >= choice.arima_min_samples
        and Fraction(seen - len(within), seen) * 100 > choice.out_of_bounds_percent
    ):
        if not choice.arima:
            return 0, choice.range_min - 1
        head = tail = forecast_next(idle_times_min[-choice.arima_history :], choice.arima_max_order)
        margin = choice.arima_margin_percent
    elif len(within) < choice.min_samples or variance < (Fraction(choice.min_cv) * mean) ** 2:
        return 0, choice.range_min - 1
    else:
        ranks = [
            max(1, math.ceil(Fraction(len(bins) * percent, 100)))
            for percent in (choice.head_percent, choice.tail_percent)
        ]
        head, tail = bins[ranks[0] - 1] * choice.bin_min, (bins[ranks[1] - 1] + 1) * choice.bin_min
        margin = choice.margin_percent
    return math.ceil(head * (100 - margin) / 100), math.ceil(tail * (100 + margin) / 100)


def plain_decisions(choice, called):
    idle_times_min, idle_min, first_min, last_min = [], None, 0, 0
    for is_called in called:
        yield idle_min is not None and first_min <= idle_min <= last_min
        if is_called:
            idle_times_min += [] if idle_min is None else [idle_min]
            idle_min, (first_min, last_min) = 0, plain_window(choice, idle_times_min)
        elif idle_min is not None:
            idle_min += 1


CHOICES = st.builds(
    Hybrid,
    range_min=st.integers(3, 12),
    bin_min=st.integers(1, 3),
    head_percent=st.sampled_from([0, 5, 25, 50]),
    tail_percent=st.sampled_from([50, 75, 99, 100]),
    margin_percent=st.sampled_from([0, 10, 100]),
    min_cv=st.sampled_from([0, 0.5, 1, 2]),
    min_samples=st.integers(1, 10),
    out_of_bounds_percent=st.sampled_from([0, 25, 50, 100]),
    arima=st.sampled_from([1, 1, 0]),
    arima_margin_percent=st.sampled_from([0, 15]),
    arima_min_samples=st.integers(1, 5),
    arima_history=st.sampled_from([1, 5, 14]),
    arima_max_order=st.integers(0, 2),
)


@settings(max_examples=30)
@given(CHOICES, st.integers(0, 2**32))
def test_it_decides_as_the_plain_rules_do_through_selections_and_skipped_decisions(choice, seed):
    random = np.random.default_rng(seed)
    called = random.random((150, 5)) < [0, 0.05, 0.15, 0.3, 0.6]
    called[::7, 1] = True
    expected = np.array([list(plain_decisions(choice, each)) for each in called.T]).T
    keeper, apps = HybridKeeper(choice, 5, 0), np.arange(5)
    for minute in range(len(called)):
        if minute % 20 == 19:
            order = random.permutation(5)
            # The first app is never called, so a new one can take its place.
            keeper = keeper.select([column if apps[column] else None for column in order])
            apps = apps[order]
        if random.random() < 0.8:
            assert keeper.decide().tolist() == expected[minute, apps].tolist()
        keeper.observe(called[minute, apps])
