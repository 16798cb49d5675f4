import pickle
from itertools import compress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.policy.warmth.choice import parse_warmth
from roost.policy.warmth.keeper import Columns
from roost.policy.warmth.keepers import make_keepers
from roost.policy.warmth.plan import Planner, expected_workers


def run(called, *policies, first_minute=0):
    """For each policy, whether each app was loaded in each minute."""
    keepers = make_keepers(list(map(parse_warmth, policies)), len(called), first_minute)
    loaded = np.zeros((len(policies), *called.T.shape), bool)
    for minute, mask in enumerate(np.ascontiguousarray(called.T)):
        loaded[:, minute] = [keeper.decide() for keeper in keepers]
        for keeper in keepers:
            keeper.observe(mask)
    return loaded.transpose(0, 2, 1)


def timers(minutes, *schedules):
    called = np.zeros((len(schedules), minutes), bool)
    for row, schedule in zip(called, schedules, strict=True):
        row[list(schedule)] = True
    return called


def test_timers_of_any_period_are_learned_and_unloaded_between_firings():
    periods = (5, 11, 47, 60, 200)
    called = timers(3000, *(range(3, 3000, period) for period in periods))
    (loaded,) = run(called, "forecast:100")
    assert not (called & ~loaded)[:, 1500:].any()
    assert ((loaded & ~called)[:, 1500:].mean(axis=1) < 0.1).all()


def test_a_change_of_habit_is_followed_and_an_app_that_stops_is_let_go():
    changed = [*range(0, 600, 10), *range(600, 1400, 17)]
    called = timers(1400, changed, range(600))
    (loaded,) = run(called, "forecast:100")
    assert not (called & ~loaded)[0, 750:].any()
    assert loaded[:, 1000:].mean(axis=1).max() < 0.35


def test_a_higher_worth_buys_fewer_cold_starts_with_more_memory():
    rng = np.random.default_rng(0)
    called = rng.random((60, 600)) < 10 ** rng.uniform(-2.7, -0.3, (60, 1))
    loaded = run(called, "forecast:1", "forecast:10", "forecast:100", "forecast:10000")
    cold, wasted = (called & ~loaded).sum(axis=(1, 2)), (loaded & ~called).sum(axis=(1, 2))
    assert (np.diff(cold) < 0).all() and (np.diff(wasted) > 0).all()


@settings(max_examples=6)
@given(st.integers(0, 1000), st.integers(1, 60), st.floats(-2.7, -0.5))
def test_at_no_minute_has_the_default_wasted_more_than_hybrid_even_on_noise(seed, apps, log_rate):
    called = np.random.default_rng(seed).random((apps, 400)) < 10**log_rate
    default, hybrid = (run(called, "forecast", "hybrid") & ~called).sum(axis=1).cumsum(axis=1)
    assert (default <= hybrid).all()


def timers_and_rare_apps(rng, minutes):
    periods = rng.choice([5, 15, 30, 60, 120, 360], 60)
    regular = timers(minutes, *(range(rng.integers(each), minutes, each) for each in periods))
    rare = rng.random((90, minutes)) < 10 ** rng.uniform(-3.3, -1, (90, 1))
    return np.concatenate([regular, rare])


def visits_by_day(rng, minutes):
    """People who come in office hours, and make a few calls each time."""
    is_open = np.arange(minutes) % 1440 // 60 >= 12
    visits = rng.random((60, minutes)) < is_open * 10 ** rng.uniform(-3.3, -1.8, (60, 1))
    called = visits.copy()
    for later_min in (1, 3, 8, 20):
        called[:, later_min:] |= visits[:, :-later_min] & (rng.random((60, 1)) < 0.6)
    return called


def all_busy(rng, minutes):
    """Called at random, so often that `hybrid` leaves nothing that is plainly worth unloading."""
    return rng.random((60, minutes)) < 10 ** rng.uniform(-1.5, -0.3, (60, 1))


def costs(called, first_minute, *policies):
    """For each policy, its avoidable cold starts and its wasted minutes."""
    loaded = run(called, *policies, first_minute=first_minute)
    cold = (called & ~loaded).sum(axis=(1, 2)) - called.any(axis=1).sum()
    return list(zip(cold.tolist(), (loaded & ~called).sum(axis=(1, 2)).tolist(), strict=True))


def gain_over_hybrid(called, first_minute=0):
    """Having checked that the default takes no more memory, and that no keep-alive beats it."""
    keep_alives = [f"fixed:{minutes}" for minutes in (10, 30, 60, 120, 180, 240, 480, 1440)]
    (cold, wasted), hybrid, *fixed = costs(called, first_minute, "forecast", "hybrid", *keep_alives)
    assert wasted <= hybrid[1]
    assert not [each for each in fixed if each[0] <= cold and each[1] <= wasted]
    return hybrid[0] / max(cold, 1)


@pytest.mark.parametrize(
    ("shape", "minutes"), [(timers_and_rare_apps, 2000), (visits_by_day, 4000), (all_busy, 2000)]
)
def test_the_default_has_fewer_cold_starts_than_hybrid_and_no_keep_alive_beats_it(shape, minutes):
    assert gain_over_hybrid(shape(np.random.default_rng(0), minutes)) > 1.2


def test_what_other_apps_did_is_expected_of_one_that_has_been_called_once():
    def chance_of_a_second_call(others_return_after_min):
        """97 minutes after the last app's first call."""
        starts = [range(at, 1000, others_return_after_min)[:2] for at in range(0, 600, 2)]
        (keeper,) = make_keepers([parse_warmth("forecast:100")], len(starts) + 1, 0)
        for mask in timers(897, *starts, [800]).T:
            keeper.observe(mask.copy())
        return keeper.chance()[-1]

    assert chance_of_a_second_call(97) > 10 * chance_of_a_second_call(23)


def size_bytes(state):
    return sum(
        value.nbytes if isinstance(value, np.ndarray) else size_bytes(value)
        for value in vars(state).values()
        if isinstance(value, np.ndarray | Columns)
    )


def test_a_selection_has_the_originals_forecast_and_an_apps_state_does_not_grow():
    called = np.random.default_rng(2).random((300, 3)) < 0.15
    (whole,) = make_keepers([parse_warmth("forecast:10")], 3, 1000)
    empty_bytes = size_bytes(whole)
    for mask in called[:200]:
        whole.observe(mask)
    part = whole.select([2, None, 0])
    part.stop_learning()
    for mask in called[200:]:
        assert part.chance()[[0, 2]] == pytest.approx(whole.chance()[[2, 0]], rel=1e-3)
        assert not part.decide()[1]
        whole.observe(mask)
        part.observe(np.array([mask[2], False, mask[0]]))
    assert size_bytes(whole) == empty_bytes < 3 * 8192


def test_looking_ahead_teaches_nothing_and_relearning_or_a_copy_gives_the_same_forecast():
    keys = [("default", f"app{number}.f") for number in range(30)]
    called = np.random.default_rng(3).random((150, len(keys))) < 0.05
    live, restarted = (Planner(parse_warmth("forecast"), 0) for _ in range(2))
    for planner in (live, restarted):
        planner.follow(keys)
    copies = []
    for minute, mask in enumerate(called):
        if minute % 50 == 0:
            live.wants_ahead(3)
            live.next_calls(keys, [], 30)
            copies += [live.fork(), pickle.loads(pickle.dumps(live))]
        for planner in (live, restarted, *copies):
            planner.observe(dict.fromkeys(compress(keys, mask), 1))
    chances = [[want.chance for want in each.wants().values()] for each in (live, *copies)]
    assert chances == [[want.chance for want in restarted.wants().values()]] * len(chances)


@pytest.mark.parametrize(
    ("peaks", "workers"), [([], 1), ([4], 4), ([1] * 7 + [50], 1), ([2, 9], 9)]
)
def test_workers_follow_the_upper_quartile_of_recent_peaks(peaks, workers):
    assert expected_workers(peaks) == workers


def test_the_next_call_of_a_timer_is_predicted_without_disturbing_the_plan():
    key = ("default", "app.f")
    planner = Planner(parse_warmth("forecast:100"), 0)
    for minute in range(200):
        planner.observe({key: 1} if minute % 13 == 0 else {})
    before = planner.wants()
    assert planner.next_calls([key], [], 100) == {key: 208}
    assert planner.next_calls([key], [], 5) == {key: None}
    assert (planner.minute, planner.wants()) == (200, before)
    assert "a chance of" in planner.reasons()[key]
