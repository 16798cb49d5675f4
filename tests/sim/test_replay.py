import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.formats.traces.read import read_trace
from roost.formats.traces.trace import Trace
from roost.model.errors import RoostError
from roost.policy.warmth.choice import Fixed, Forecast, Hybrid
from roost.policy.warmth.keepers import make_keepers
from roost.sim.pool import run_jobs
from roost.sim.replay import replaying
from roost.sim.replay.figures import policy_figures
from roost.sim.replay.replaying import decisions, replay
from roost.sim.replay.units import units_of

pytestmark = pytest.mark.long

REAL = Path(__file__).parents[3] / "shared/data/azure2019/12day-active-minutes.tar.xz"
# Small enough for all three of its modes to appear in a short trace.
HYBRID = Hybrid(range_min=8, min_samples=3, min_cv=1)
CHOICES = [Fixed(3), HYBRID, Forecast(), Forecast(20)]


def trace_of(counts, app_of=None, triggers=None, memory_mb=None):
    """From the calls of each function in each minute."""
    counts = np.array(counts)
    app_of = np.array(range(len(counts)) if app_of is None else app_of, np.int32)
    return Trace(
        kind="a test",
        first_minute=700,
        minutes=counts.shape[1],
        apps=[f"app{app:02}" for app in range(app_of.max() + 1)],
        functions=[f"f{row}" for row in range(len(counts))],
        app_of=app_of,
        triggers=triggers or ["http"] * len(counts),
        active=np.packbits(counts > 0, axis=1),
        calls=counts.sum(axis=1, dtype=np.int64),
        mean_memory_mb=memory_mb and np.array(memory_mb, np.float32),
    )


def random_calls(seed, functions, minutes):
    random = np.random.default_rng(seed)
    called = random.random((functions, minutes)) < random.random((functions, 1)) ** 2
    return called & (np.arange(minutes) >= random.integers(-20, minutes // 2, (functions, 1)))


def figures_of(trace, choices, by="app"):
    units = units_of(trace, by)
    tallies = replay(trace, units, choices, processes=1)
    return [policy_figures(choice.name, units, tallies[choice]) for choice in choices]


@pytest.fixture(scope="module")
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replaying, "COHORT_UNITS", 4)
        patch.setattr(replaying, "BLOCK_MIN", 16)
        yield


@pytest.mark.skipif(not REAL.exists(), reason="needs the sample of the Azure trace")
def test_the_real_sample_gives_the_known_figures():
    keys = "cold_starts", "cold_percent_p75", "wasted_minutes", "loads"
    ten, sixty, hybrid = (
        [round(figures[key], 3) for key in keys]
        for figures in figures_of(read_trace([REAL]), [Fixed(10), Fixed(60), Hybrid()])
    )
    assert ten == [62_052, 74.392, 2_493_619, 62_052]
    assert sixty == [6_825, 12.629, 3_434_816, 6_825]
    # An independent implementation's, with a median in place of ARIMA.
    assert np.less_equal(hybrid, [7_786, 4.87, 2_129_550, 414_333]).all(), hybrid


def test_a_worked_example():
    trace = trace_of(
        [
            [5, 0, 0, 0, 0, 0, 0, 0, 0],
            [0, 0, 1, 0, 0, 1, 0, 0, 1],
            [0, 0, 0, 0, 0, 0, 0, 1, 0],
            [0, 0, 0, 0, 0, 0, 0, 0, 0],
        ],
        app_of=[0, 0, 1, 2],
        triggers=["queue", "http", "timer", "other"],
        memory_mb=[1024, 2048, 99],
    )
    (apps,) = figures_of(trace, [Fixed(2)])
    assert (apps["units"], apps["calls"], apps["cold_starts"], apps["loads"]) == (2, 9, 4, 4)
    assert (apps["first_calls"], apps["avoidable_cold_starts"]) == (2, 2)
    assert apps["cold_percent_p75"] == 37.5 + 0.75 * (100 - 37.5)
    assert (apps["always_cold"], apps["wasted_minutes"]) == (1, 5 + 1)
    assert apps["wasted_gb_hours"] == pytest.approx((5 * 1 + 1 * 2) / 60)
    assert {name: each["cold_starts"] for name, each in apps["triggers"].items()} == {
        "queue": 3,
        "timer": 1,
    }
    (functions,) = figures_of(trace, [Fixed(2)], "function")
    assert (functions["units"], functions["cold_starts"], functions["always_cold"]) == (3, 5, 2)
    assert functions["wasted_gb_hours"] == pytest.approx((6 * 0.5 + 1 * 2) / 60)


def plain_tally(choice, called):
    (keeper,) = make_keepers([choice], 1, 700)
    cold = wasted = loads = 0
    in_memory = False
    for is_called in called:
        loaded = keeper.decide()[0]
        if loaded and not in_memory:
            loads += 1
        if is_called and not loaded:
            cold, loads = cold + 1, loads + 1
        if loaded and not is_called:
            wasted += 1
        in_memory = loaded or is_called
        keeper.observe(np.array([is_called]))
    return [cold, wasted, loads]


@pytest.mark.usefixtures("small_pieces")
class TestInSmallCohortsAndBlocks:
    @settings(max_examples=12)
    @given(st.integers(0, 2**32), st.integers(1, 70), st.sampled_from(["app", "function"]))
    def test_the_counts_are_those_of_a_plain_loop(self, seed, minutes, by):
        called, app_of = random_calls(seed, 8, minutes), np.array([0, 1, 2, 0, 3, 4, 5, 5])
        trace = trace_of(called, app_of)
        if by == "app":
            series = {(name,): called[app_of == app].any(0) for app, name in enumerate(trace.apps)}
        else:
            series = {(trace.apps[app], f"f{row}"): called[row] for row, app in enumerate(app_of)}
        units = units_of(trace, by)
        assert set(units.names) == {name for name, each in series.items() if each.any()}
        for choice, tally in replay(trace, units, [Fixed(0), Fixed(3), HYBRID]).items():
            expected = [plain_tally(choice, series[name]) for name in units.names]
            assert np.transpose(tally).tolist() == expected

    @pytest.mark.parametrize("choice", CHOICES, ids=["fixed", "hybrid", "forecast", "forecast:N"])
    @pytest.mark.parametrize("now", [21, 90])
    def test_changing_the_future_changes_no_earlier_decision(self, choice, now):
        def decided(called):
            trace = trace_of(called)
            units = units_of(trace, "app")
            loaded = np.zeros(called.shape, np.bool_)
            loaded[[rows[0] for rows in units.functions]] = decisions(trace, units, choice)
            # The minute in which the calls begin to differ was decided before them.
            return loaded[:, : now + 1]

        called = random_calls(1, 12, 120)
        # Apps that only the other future has, with names before and between the others.
        called[[0, 1, 5, 6, 7]] = False
        other = random_calls(2, 12, 140)
        other[:, :now] = called[:, :now]
        other[[0, 5], now] = True
        assert decided(called).any()
        assert (decided(called) == decided(other)).all()

    def test_the_number_of_processes_changes_nothing(self):
        trace = trace_of(random_calls(3, 7, 100))
        units, told = units_of(trace, "app"), []
        alone = replay(trace, units, CHOICES, processes=1)
        pooled = replay(trace, units, CHOICES, processes=3, progress=lambda *at: told.append(at))
        assert all(np.array_equal(alone[choice], pooled[choice]) for choice in CHOICES)
        assert told == sorted(told) and told[-1][0] == told[-1][1]

    def test_a_forecast_is_the_same_beside_other_forecasts(self):
        trace = trace_of(random_calls(4, 4, 100))
        together = figures_of(trace, [Forecast(), Forecast(20)])
        assert together == figures_of(trace, [Forecast()]) + figures_of(trace, [Forecast(20)])


def hang(advance):
    advance(1)
    time.sleep(100)


def test_an_interrupt_leaves_no_process():
    with pytest.raises(KeyboardInterrupt):
        run_jobs([hang] * 3, 2, lambda _: signal.raise_signal(signal.SIGINT), "")
    assert not multiprocessing.active_children()


def test_a_killed_process_fails_the_replay_at_once():
    with pytest.raises(RoostError, match="lack of memory; use less"):
        run_jobs([hang, lambda _: os.kill(os.getpid(), signal.SIGKILL)], 2, print, "use less")
    assert not multiprocessing.active_children()
