"""Which calls are paused or killed when they outgrow their charge of memory."""

from random import Random

import pytest

from roost.model.limits import MB
from roost.policy.nodes.memory_pressure import DEADLOCKED_S, Relief, Use, relieve

BUDGET = 1600 * MB


def use(worker, mb, *, charged_mb=50, expected_mb=None, growing=True, **more):
    expected_mb = expected_mb or charged_mb
    return Use(worker, mb * MB, charged_mb * MB, expected_mb * MB, growing, worker, **more)


def paused(*uses):
    relief = relieve(BUDGET, 0, 0, uses)
    assert relief.victim is None
    return set(relief.paused)


def test_calls_grow_together_until_they_have_taken_a_quarter_of_the_room():
    assert paused(*(use(n, 130) for n in range(4))) == set()
    assert paused(*(use(n, 145) for n in range(4))) == {1, 2, 3}


def test_a_call_within_its_charge_is_never_paused():
    assert paused(use(0, 1200), use(1, 390, charged_mb=400)) <= {0}


def test_when_the_oldest_has_settled_the_next_grows_into_what_is_left():
    assert paused(use(0, 500, growing=False), use(1, 300), use(2, 110)) == {2}
    assert paused(use(0, 500, growing=False), use(1, 600, function="other")) == set()
    assert paused(use(0, 1000, growing=False), use(1, 200), use(2, 100)) == {1, 2}


def test_small_overruns_go_on_beside_a_large_one_while_they_are_few_and_fit():
    assert paused(use(0, 700), use(1, 70), use(2, 70)) == set()
    assert paused(use(0, 700), use(1, 70), use(2, 70), use(3, 70)) == {3}
    assert paused(use(0, 1550), use(1, 70)) >= {1}


def test_room_is_kept_for_the_next_step_of_a_functions_first_call():
    assert paused(use(0, 250, growing=False), use(1, 250, growing=False), use(2, 300)) == {2}
    assert paused(use(0, 250, growing=False, expected_mb=1400), use(1, 300)) == {1}


def test_once_their_size_is_known_as_many_go_on_as_fit():
    assert paused(*(use(n, 150, expected_mb=450) for n in range(5))) == {2, 3, 4}


def test_an_older_call_waits_for_a_younger_one_that_has_its_memory():
    assert paused(use(0, 700), use(1, 950, growing=False)) == {0}


@pytest.mark.parametrize(
    ("holder", "grower"),
    [
        ({}, {"paused_at_s": -1.0}),
        ({}, {"may_pause": False}),
        ({"will_end": False}, {}),
        ({"stalled_s": DEADLOCKED_S}, {}),
    ],
)
def test_a_call_does_not_wait_in_vain(holder, grower):
    assert paused(use(0, 1000, growing=False), use(1, 650)) == {1}
    assert paused(use(0, 1000, growing=False, **holder), use(1, 650, **grower)) == set()


def test_idle_workers_go_before_a_call_is_killed():
    assert relieve(BUDGET, 0, 500 * MB, [use(0, 1500)]) == Relief(frozenset({0}), 400 * MB)
    assert relieve(BUDGET, 500 * MB, 0, [use(0, 1500)]).victim == 0
    assert relieve(BUDGET, 500 * MB, 0, [use(0, 1500, may_kill=False)]) == Relief()


@pytest.mark.parametrize("seed", range(100))
def test_calls_that_each_fit_all_end_near_the_budget(seed):
    """Each grows at its own pace to its own size, and holds that for a while."""
    rng = Random(seed)
    sizes = {n: rng.choice([20, 200, 600, 1100]) for n in range(rng.randint(2, 8))}
    paces = {n: rng.randint(3, 10) for n in sizes}
    holds = {n: rng.randint(1, 200) for n in sizes}
    held = dict.fromkeys(sizes, 0)
    while held:
        stopped = paused(*(use(n, mb, growing=mb < sizes[n]) for n, mb in held.items()))
        assert stopped < held.keys()
        for n in held.keys() - stopped:
            holds[n] -= held[n] == sizes[n]
            held[n] = min(sizes[n], held[n] + paces[n])
            if not holds[n]:
                del held[n]
        assert sum(held.values()) * MB <= 1.15 * BUDGET
