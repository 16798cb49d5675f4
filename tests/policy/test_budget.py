"""ForkTail, budgets, admission and deadlines."""

import math
import statistics
import subprocess
import sys
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.model.settings.slo import Slo, parse_slo
from roost.policy.shares.budget import RESERVABLE, Budget, Rates, Refusal, Task, admit, combined_cv
from roost.policy.shares.deadlines import queue_key, start_by_s
from roost.policy.shares.forktail import Tasks, crossing, fit, tail, tail_of_unlike
from roost.policy.shares.tails import MAX_CORRECTION, Correction, Samples, job_tail

SLO = parse_slo("p99<100ms")
SIGMA = math.sqrt(math.log(5))


@pytest.mark.parametrize(
    ("variance", "fanout", "probability", "alpha", "beta", "expected"),
    [
        (100, 1, 0.99, 1, 10, 46.05170),
        (100, 100, 0.99, 1, 10, 92.05370),
        (25, 100, 0.99, 5.943969, 4.096078, 45.00650),
        (400, 100, 0.99, 0.228082, 30.941074, 239.09681),
        (25, 1000, 0.999, 5.943969, 4.096078, 63.88812),
    ],
)
def test_forktail(variance, fanout, probability, alpha, beta, expected):
    shape = fit(10, variance)
    assert (math.exp(shape.log_alpha), shape.beta) == pytest.approx((alpha, beta), abs=1e-6)
    assert tail(10, variance, fanout, probability) == pytest.approx(expected, abs=1e-5)


def test_at_a_fixed_variance_the_tail_is_not_monotone_in_the_mean():
    tails = [tail(mean, 100, 100, 0.99) for mean in (5, 10, 15, 20)]
    assert tails == pytest.approx([119.5, 92.1, 88.3, 90.0], abs=0.05)


def test_the_tail_falls_smoothly_to_the_mean_as_the_variance_vanishes():
    tails = [tail(1, 0.8**n, 100, 0.99) for n in range(150)]
    assert tails == sorted(tails, reverse=True) and tails[-1] == pytest.approx(1)
    assert tail(10, 0, 100, 0.99) == 10


def test_unlike_nodes_and_varying_fanout():
    x = tail_of_unlike([Tasks(10, 100, 90), Tasks(30, 900, 10)], 0.99)
    assert (1 - math.exp(-x / 10)) ** 90 * (1 - math.exp(-x / 30)) ** 10 == pytest.approx(0.99)
    assert tail_of_unlike([Tasks(5, 0), Tasks(7, 0)], 0.99) == pytest.approx(7)
    each = 1 - math.exp(-tail(10, 100, {1: 3, 100: 1}, 0.99) / 10)
    assert 0.75 * each + 0.25 * each**100 == pytest.approx(0.99)


@pytest.mark.parametrize(("cv", "mean_ms"), [(0.5, 22.21901), (1, 10.86322), (2, 4.18241)])
def test_task_budgets(cv, mean_ms):
    budget = admit(SLO, 100, Task(0.001, cv=cv))
    assert budget.task_mean_s * 1e3 == pytest.approx(mean_ms, abs=1e-5)
    assert budget.task_variance_s2 * 1e6 == pytest.approx((cv * mean_ms) ** 2, rel=1e-5)


def test_the_split_between_network_and_compute():
    task = Task(0.007, moved_bytes=3e6, link_bytes_per_s=1e9, cv=combined_cv(0.3, 1, 1))
    budget = admit(SLO, 100, task)
    network, compute = budget.network_s, budget.compute_s
    expected_s = (0.01481166, 0.00444350, 0.01036816)
    assert (budget.task_mean_s, network, compute) == pytest.approx(expected_s, abs=1e-8)
    assert budget.task_rates == pytest.approx((0.007 / compute, 3e6 / network))
    assert budget.stage_variances_s2(1, 1) == pytest.approx((network**2, compute**2))

    def exact(x):
        late = compute * math.exp(-x / compute) - network * math.exp(-x / network)
        return (1 - late / (compute - network)) ** 100

    assert crossing(lambda x: exact(x) >= 0.99, 0.05, 1) == pytest.approx(0.10124, abs=1e-5)


def test_idle_time_and_latency_come_off_the_top():
    task = Task(0.01, 0.05, 1e6, 1e8, link_latency_s=0.01, cv=0)
    budget = admit(SLO, 1, task)
    assert (budget.network_s, budget.compute_s) == pytest.approx((0.03, 0.02))
    assert budget.task_rates == pytest.approx((0.5, 5e7))
    assert budget.rates_for(task._replace(cpu_s=0.015)) == pytest.approx((0.75, 5e7))
    assert budget.rates_for(task._replace(cpu_s=1)).cores == 1


def test_a_fanout_above_the_cores_runs_in_waves():
    budget = admit(SLO, 16, Task(0.01, cv=0), Rates(4, 0))
    assert (budget.waves, budget.at_once) == (4, 4)
    assert budget.task_mean_s == pytest.approx(0.025)
    assert budget.job_rates.cores == pytest.approx(1.6)
    # Tasks that mostly wait need no waves, unless there are too few workers.
    assert admit(SLO, 16, Task(0.001, 0.02, cv=0), Rates(4, 0)).waves == 1
    assert admit(SLO, 16, Task(0.001, 0.02, cv=0), Rates(4, 0), slots=8).waves == 2


@pytest.mark.parametrize("cv", [0.2, 1])
def test_jobs_in_waves_meet_the_slo_at_their_minimum_rate(cv):
    budget = admit(SLO, 24, Task(0.002, cv=cv), Rates(4, 0))
    times = np.random.default_rng(0).gamma(cv**-2, 0.002 * cv**2, (24, 20_000))
    free = np.zeros((budget.at_once, 20_000))
    for task in times / budget.task_rates.cores:
        free[free.argmin(axis=0), np.arange(20_000)] += task
    # A shared queue evens the waves out, which the budget does not count on.
    assert 0.07 < np.quantile(free.max(axis=0), 0.99) <= 0.1


def test_refusals_say_what_is_lacking():
    task = Task(0.05, moved_bytes=2**20, link_bytes_per_s=2**30, cv=0)
    assert "at full speed the p99 is 200 ms" in str(admit(SLO, 1, Task(0.2, cv=0), Rates(64, 0)))
    assert isinstance(admit(SLO, 1, Task(0.2, cv=0, cores=4), Rates(64, 0)), Budget)
    short = admit(SLO, 1, task, Rates(2, 2**30), Rates(1.65, 0))
    assert str(short) == (
        "p99<100ms needs more CPU than the 0.25 of 2 cores that can still be reserved; "
        "p99<202ms would fit"
    )
    assert "bandwidth" in admit(SLO, 1, task, Rates(2, 10 * 2**20)).reason
    assert admit(SLO, 1, task, Rates(2, 2**30), Rates(2, 0)).would_fit is None


def amounts(least, most):
    return st.just(0.0) | st.floats(least, most)


@given(
    st.builds(Slo, st.floats(1, 99.9999), st.floats(1e-6, 100)),
    st.integers(1, 10**6) | st.dictionaries(st.integers(1, 1000), st.floats(0.1, 9), min_size=1),
    st.builds(
        Task, amounts(1e-6, 1), amounts(1e-6, 1), amounts(1, 1e8), st.floats(1e6, 1e10),
        amounts(1e-6, 0.1), amounts(1e-3, 10), st.floats(0.5, 8),
    ),
    st.builds(Rates, st.floats(1, 500), st.floats(1e6, 1e11)),
    st.floats(0, 0.9),
    st.floats(1, MAX_CORRECTION),
)  # fmt: skip
def test_what_is_granted_fits_and_the_target_offered_is_accepted(
    slo, fanout, task, capacity, used, correction
):
    def ask(target):
        granted = Rates(*(each * used for each in capacity))
        return admit(target, fanout, task, capacity, granted, correction=correction)

    found = ask(slo)
    if isinstance(found, Refusal) and found.would_fit:
        offered = parse_slo(str(found.would_fit))
        assert isinstance(ask(offered._replace(latency_s=offered.latency_s * 0.98)), Refusal)
        found = ask(offered)
        assert isinstance(found, Budget)
    if isinstance(found, Budget):
        assert found.task_rates.cores <= task.cores
        for rate, whole in zip(found.job_rates, capacity, strict=True):
            assert 0 <= rate <= (RESERVABLE - used) * whole * (1 + 1e-9)


@given(st.lists(st.floats(1e-3, 1e3), min_size=2, max_size=60))
def test_samples_are_of_the_latest_window(times):
    samples = Samples(window=10)
    for time in times:
        samples.add(time)
    kept = times[-10:]
    assert len(samples) == len(kept) and samples.mean == pytest.approx(statistics.mean(kept))
    assert samples.cv == pytest.approx(statistics.stdev(kept) / samples.mean, abs=0.02)


def test_measured_quantiles_catch_the_heavy_tail_that_forktail_misses():
    times = np.random.default_rng(0).lognormal(-(SIGMA**2) / 2, SIGMA, 400_000).tolist()
    true = 50.0
    few, some, many = (Samples(times[:n], n) for n in (50, 8000, 400_000))
    assert job_tail(0.99, 100, 2, few) == (pytest.approx(23.9, abs=0.1), "forktail")
    factor, basis = job_tail(0.99, 100, 2, some)
    assert 23.9 * 1.2 < factor < true and basis == "extrapolated"
    assert job_tail(0.99, 100, 2, many) == (pytest.approx(true, rel=0.1), "measured")


def test_the_correction_tightens_quickly_relaxes_slowly_and_is_bounded():
    correction = Correction()
    for latency_s, jobs, least, most in ((1, 1, 1.25, 1.25), (1, 20, 4, 4), (0, 200, 3, 3.5)):
        for _ in range(jobs):
            correction.observe(SLO, latency_s)
        assert least <= correction.factor <= most
    for _ in range(2000):
        correction.observe(SLO, 0)
    assert correction.factor == 1


def test_the_correction_makes_an_optimistic_budget_meet_the_slo():
    rng, correction, late = Random(0), Correction(), 0
    for _ in range(10_000):
        cores = admit(SLO, 1, Task(0.002, cv=0.5), correction=correction.factor).task_rates.cores
        latency_s = rng.expovariate(1 / 0.002) / cores
        correction.observe(SLO, latency_s)
        late += latency_s > SLO.latency_s
    assert 30 < late < 100


def test_tailguards_deadlines():
    tails = [job_tail(0.99, fanout, 1).factor for fanout in (1, 10, 100)]
    assert tails == pytest.approx([4.60517, 6.90324, 9.20537], abs=1e-5)
    deadlines = [start_by_s(100, Slo(99, 8), each, stretch=1) for each in tails]
    assert deadlines == pytest.approx([103.39483, 101.09676, 100], abs=1e-5)


def test_best_effort_gets_one_turn_a_second_against_endless_deadlines():
    last_turn_s, turns_s = 0.0, []
    for now_s in (n / 8 for n in range(40)):
        if queue_key(None, last_turn_s, now_s) < queue_key(-1000, now_s, now_s):
            turns_s.append(last_turn_s := now_s)
    assert turns_s == [1, 2, 3, 4]


def test_what_the_server_uses_loads_no_numpy():
    names = ", ".join(["budget", "deadlines", "hops", "law", "utility"])
    code = f"import sys; from roost.policy.shares import {names}; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
