from random import Random

import pytest

from roost.model.apps import FunctionSpec
from roost.policy.cores.fusion import RecentCalls, why_apart


def heated(calls_per_s, run_s, seconds=20):
    heat = RecentCalls(0.0)
    for n in range(int(calls_per_s * seconds)):
        heat.add(run_s, n / calls_per_s)
    return heat


@pytest.mark.parametrize(
    ("calls_per_s", "run_s", "pays", "stopped"),
    [(100, 0.001, True, False), (5, 0.001, False, False), (0.3, 0.001, False, True),
     (20, 0.04, False, False), (15, 0.06, False, True)],
)  # fmt: skip
def test_fusing_pays_for_frequent_short_calls(calls_per_s, run_s, pays, stopped):
    heat = heated(calls_per_s, run_s)
    assert (heat.pays(20), heat.has_stopped_paying(20)) == (pays, stopped)


def test_the_busiest_pair_is_parted_soon_after_its_last_call():
    heat = heated(1000, 0.0001)
    assert not heat.has_stopped_paying(25) and heat.has_stopped_paying(33)


@pytest.mark.parametrize("seed", range(5))
def test_random_calls_near_the_threshold_are_fused_once(seed):
    rng, heat, now_s, fused = Random(seed), RecentCalls(0.0), 0.0, False
    while now_s < 600:
        now_s += rng.expovariate(11)
        assert not (fused and heat.has_stopped_paying(now_s))
        heat.add(rng.expovariate(1 / 0.02), now_s)
        fused |= heat.pays(now_s)
    assert fused


@pytest.mark.parametrize(
    ("caller", "callee", "reason"),
    [({}, {}, None), ({"fuse": False}, {}, "a has fuse=False"), ({"max_workers": 1}, {}, None),
     ({}, {"max_workers": 1}, "b has max_workers"), ({}, {"concurrency": 2}, "a worker of b")],
)  # fmt: skip
def test_what_keeps_a_pair_apart(caller, callee, reason):
    found = why_apart(FunctionSpec("a", **caller), FunctionSpec("b", **callee))
    assert found is None if reason is None else found.startswith(reason)
