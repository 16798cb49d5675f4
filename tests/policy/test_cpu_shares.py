from random import Random

import pytest

from roost.model.settings.slo import Slo
from roost.model.shares import Claim
from roost.policy.shares.admission import Headroom, judge, reserved_against
from roost.policy.shares.budget import NOTHING, Rates
from roost.policy.shares.cpu import CpuShares, demand_of
from roost.policy.shares.measured import TRUSTED_FOR_S, Attainment, TaskLog, TaskSample


def rates(shares, capacity_cores, *claims):
    demands = [demand_of(claim, 1.0) for claim in claims]
    shares.update(demands, capacity_cores, 0.2)
    return [shares.rates_cores()[each] for each in demands]


def test_a_minimum_holds_at_once_and_batch_work_shares_the_rest():
    found = rates(CpuShares(), 2, *[Claim(min_cores=0.6)] * 2, *[Claim()] * 8)
    assert found == pytest.approx([0.6] * 2 + [0.1] * 8, rel=0.1)


def test_a_tenant_gains_nothing_by_more_workers():
    found = rates(CpuShares(), 1, Claim("a", 3), *[Claim("b")] * 5)
    assert found == pytest.approx([0.75] + [0.05] * 5, rel=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_after_any_change_the_rates_fit_and_nobody_starves(seed):
    rng, shares = Random(seed), CpuShares()
    for _ in range(20):
        claims = [
            Claim(rng.choice("ab"), 1, rng.choice([1, 2, 4]), rng.choice([0, 0, 0.3, 0.9]))
            for _ in range(rng.randrange(3, 12))
        ]
        found = rates(shares, 2, *claims)
        assert 1.8 < sum(found) < 2.15 and min(found) > 0.001
        if sum(claim.min_cores for claim in claims) < 1.8:
            assert all(r >= 0.95 * c.min_cores for r, c in zip(found, claims, strict=True))


def log_of(*tasks):
    log = TaskLog()
    for cpu_s, warm in tasks:
        log.add(TaskSample(cpu_s, 0.0, 0.0, 1e9), 1.0, "node", warm=warm, now_s=0.0)
    return log


@pytest.mark.parametrize(
    ("tasks", "now_s", "refused"),
    [
        ([], 0, False),
        ([(2.0, False)] * 4, 0, False),
        ([(2.0, True)], 0, False),
        ([(2.0, True), (0.01, True)], 0, False),
        ([(2.0, False), (2.0, True)], 0, True),
        ([(2.0, True)] * 50, TRUSTED_FOR_S + 1, False),
    ],
)
def test_slow_first_calls_or_old_ones_get_nobody_refused(tasks, now_s, refused):
    assert log_of(*tasks).justifies_refusal(Slo(99, 0.1), now_s, for_lack_of_room=False) == refused


def test_the_budget_is_for_the_slowest_node():
    log = TaskLog()
    log.samples()
    for node, cpu_s in [("quick", 0.01), ("slow", 0.03)] * 20:
        log.add(TaskSample(cpu_s, 0.0, 0.0, 1e9), 1.0, node, warm=True, now_s=0.0)
    task = log.task(None)
    assert (task.cpu_s, log.on("quick", task).cpu_s) == pytest.approx((0.03, 0.01))


def test_attainment_is_the_latency_at_the_percentile():
    attainment = Attainment(Slo(90, 0.085))
    for n in range(1, 101):
        attainment.add(n / 1000)
    assert (attainment.latency_s, attainment.percent_in_time) == (0.09, 85)


def test_an_slos_minimum_comes_before_those_that_were_not_admitted():
    found = rates(CpuShares(), 2, Claim(min_cores=0.8, is_reserved=True), *[Claim(min_cores=1)] * 4)
    assert found[0] >= 0.8


def verdict(log, slo_s=0.1, minimum=NOTHING, reserved=NOTHING, slots=256, calls_ahead=0):
    headroom = Headroom(Rates(2, 1e9), reserved, slots, calls_ahead)
    return judge(Slo(99, slo_s), 1, minimum, headroom, log, None, 1.5, 0.0)


@pytest.mark.parametrize("usual_calls", [12, 400])
def test_one_stall_gets_nobody_refused_but_a_lasting_change_does(usual_calls):
    usual = [(0.005, True)] * usual_calls
    assert verdict(log_of(*usual, (2.0, True))).refusal is None
    assert "cannot be met" in verdict(log_of(*usual, *[(2.0, True)] * 20)).refusal.reason


def test_one_quick_task_ends_the_refusals_and_a_slow_one_brings_them_back():
    slow, quick = (0.3, True), (0.005, True)
    assert verdict(log_of(*[slow] * 100, quick)).refusal is None
    assert verdict(log_of(*[slow] * 100, quick, slow)).refusal is not None


@pytest.mark.parametrize(
    ("crowd", "reason"),
    [
        ({"reserved": Rates(1.85, 0)}, "needs more CPU"),
        ({"slots": 1, "calls_ahead": 10}, "behind the 10 calls"),
    ],
)
def test_a_job_that_others_leave_no_room_is_told_what_would_fit(crowd, reason):
    log = log_of(*[(0.02, True)] * 20)
    assert verdict(log).refusal is None
    refusal = verdict(log, **crowd).refusal
    assert reason in refusal.reason
    assert verdict(log, refusal.would_fit.latency_s, **crowd).refusal is None


@pytest.mark.parametrize(
    ("own", "other", "weight", "taken"),
    [(0, 19, 1, 9.5), (0, 19, 3, 4.75), (0, 2, 1, 2), (17, 2, 1, 19), (19, 5, 1, 24)],
)
def test_others_reservations_count_only_up_to_their_parts(own, other, weight, taken):
    reserved = {"own": Rates(own, 0), "other": Rates(other, 0)}
    found = reserved_against("own", reserved, {"own": weight}, Rates(20, 0))
    assert found == pytest.approx((taken, 0), abs=1e-3)


def test_a_functions_own_minimum_must_fit_too():
    refusal = verdict(log_of(), minimum=Rates(1, 0), reserved=Rates(1, 0)).refusal
    assert "min_cores" in refusal.reason
