"""Predicting a call's memory and time from its input."""

from random import Random

import msgspec
import pytest

from roost.model.limits import MB
from roost.model.usage import Usage
from roost.policy.nodes.by_input import MAX_SAMPLES, find_tail
from roost.policy.nodes.profile import Profile, learn, learn_input, predict
from roost.policy.nodes.request import WorkerKind

KIND = WorkerKind("v", "app.f")


def learned(calls):
    """From features, each with its call's MB and seconds."""
    profile, rng = Profile(), Random(0)
    for features, mb, run_s in calls:
        usage = Usage(run_s, 0.0, 0, 0, int(mb * MB))
        learn(profile, usage, run_s, rng)
        learn_input(profile, features, usage, run_s)
    return profile


def predicted(profile, **features):
    request = predict(KIND, profile, None, Random(0), nested=False, features=features)
    return request.memory_bytes / MB, request.run_s


def test_a_few_large_calls_are_remembered_and_do_not_slow_the_small_ones():
    small, large = ({"mb": 20}, 20, 0.1), ({"mb": 1000}, 1000, 1.0)
    for later in (0, 1000):
        profile = learned([small] * 96 + [large] * 4 + [small] * later)
        assert predicted(profile, mb=20) == pytest.approx((26.5, 0.1))
        assert predicted(profile, mb=1000) == pytest.approx((1129, 1.0))
        assert predicted(profile, mb=500)[0] == pytest.approx(566, abs=1)


def test_the_noise_of_small_calls_does_not_widen_a_large_calls_margin():
    small = [({"mb": mb}, mb + extra, 0.1) for mb in (10, 20, 40) for extra in (0, 0, 0, 10)]
    profile = learned(small + [({"mb": mb}, mb, 0.1) for mb in (100, 200, 400, 800) * 2])
    assert predicted(profile, mb=800)[0] < 1.2 * 800


def test_only_a_feature_with_values_far_above_its_median_has_a_tail():
    inputs = [{"index": n, "rows": 1000 if n == 4 else 10 + n} for n in range(9)]
    assert find_tail(inputs) == ("rows", 45)
    assert find_tail(inputs[:7]) is None
    assert find_tail([{"index": n, "flag": n == 4} for n in range(100)]) is None


def test_one_large_call_that_nothing_explains_is_not_expected_again():
    profile = learned([({"n": n}, 1000 if n == 30 else 20, 0.1) for n in range(31)])
    assert predicted(profile, n=15)[0] == 29
    profile = learned([({"n": 1}, 1000 if n == 30 else 20, 0.1) for n in range(31)])
    assert predicted(profile, n=1)[0] == 29


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("seed", range(20))
def test_the_feature_that_matters_is_found_among_others(seed, power):
    rng = Random(seed)

    def call(index):
        n = rng.lognormvariate(1, 1.2 / power)
        mb = (30 + 10 * n**power) * rng.uniform(0.9, 1.1) * (5 if rng.random() < 0.02 else 1)
        return {"index": index, "seed": rng.random(), "n": n}, mb, 0.1

    profile = learned(map(call, range(300)))
    assert profile.memory_fit.feature == "n" and profile.time_fit is None
    assert len(profile.samples) <= MAX_SAMPLES
    later = [(predicted(profile, **each)[0], mb) for each, mb, _ in map(call, range(200))]
    assert sum(mb <= charged_mb for charged_mb, mb in later) >= 180
    assert sum(charged_mb for charged_mb, _ in later) < 6 * sum(mb for _, mb in later)


@pytest.mark.parametrize("seed", range(20))
def test_noise_is_not_taken_for_a_cause(seed):
    rng = Random(seed)
    calls = [({"a": rng.random(), "b": n}, 20 * rng.lognormvariate(1, 1), 0.1) for n in range(200)]
    assert learned(calls).memory_fit is None


@pytest.mark.parametrize("seed", range(20))
def test_extreme_features_give_a_prediction_in_range_and_a_profile_that_can_be_stored(seed):
    rng = Random(seed)
    values = sorted(rng.choice([0, 1e-9, 2e-9, 1, 1e18]) for _ in range(12))
    profile = learned([({"x": x}, 10 * 2**n, 0.01 * 2**n) for n, x in enumerate(values)])
    assert msgspec.json.decode(msgspec.json.encode(profile), type=Profile) == profile
    for x in (0, 1e-9, 1e18):
        mb, run_s = predicted(profile, x=x)
        assert 0 < mb < 2**25 and 0 < run_s < 2**12
