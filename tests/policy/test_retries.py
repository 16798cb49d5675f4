from random import Random

from hypothesis import given
from hypothesis import strategies as st

from roost.policy.retries import MAX_BACKOFF_S, backoff_s


@given(st.floats(0.001, 3600), st.integers(1, 101), st.integers())
def test_a_rest_doubles_with_up_to_a_quarter_more_and_has_a_limit(first_s, failures, seed):
    least_s = first_s * 2 ** (failures - 1)
    rest_s = backoff_s(first_s, failures, Random(seed))
    assert min(least_s, MAX_BACKOFF_S) <= rest_s <= min(1.25 * least_s, MAX_BACKOFF_S)


def test_calls_that_failed_together_come_back_apart():
    rng = Random(0)
    assert len({backoff_s(1.0, 1, rng) for _ in range(100)}) == 100
