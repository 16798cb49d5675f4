import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.model.limits import MB
from roost.policy.warmth.spare import IDLE_SHARE, Spare, Workers, Zygote, fit_to_spare

RARE = 0.001


def fit(room_mb, *apps, workers=1, in_use=0, loaded=()):
    """Each app is a name, a chance and a zygote's size. It has one function, of 10 MB a worker."""
    spare = Spare(
        round(room_mb * MB / IDLE_SHARE) + 1,
        {("ns", name): Zygote(mb * MB, 1.0, name in loaded) for name, _, mb in apps},
        {
            ("ns", f"{name}.f"): Workers(10 * MB, 0.005, False, in_use, ("ns", name))
            for name, *_ in apps
        },
    )
    kept, counts = fit_to_spare(
        spare,
        {("ns", name): chance for name, chance, _ in apps},
        {("ns", f"{name}.f"): (chance, workers) for name, chance, _ in apps},
    )
    return {name: counts.get(("ns", f"{name}.f"), 0) for _, name in kept}


def test_what_stays_follows_the_spare_memory_and_zygotes_come_before_workers():
    apps = ("likely", 10 * RARE, 100), ("rare", RARE, 100)
    assert fit(220, *apps) == {"likely": 1, "rare": 1}
    assert fit(200, *apps) == {"likely": 0, "rare": 0}
    assert fit(199, *apps) == {"likely": 1}
    assert fit(99, *apps) == {}


def test_a_small_app_comes_before_a_large_one_that_is_a_little_likelier():
    assert fit(500, ("large", 2 * RARE, 500), ("small", RARE, 20)) == {"small": 1}


def test_an_app_that_is_likely_to_be_called_stays_with_nothing_spare():
    assert fit(0, ("due", 0.5, 1000), ("rare", RARE, 1), workers=3) == {"due": 3}


def test_the_idle_share_is_of_what_the_needed_apps_leave():
    # Of 400 MB, they leave 100.
    assert fit(360, ("due", 0.5, 290), ("rare", RARE, 79)) == {"due": 1, "rare": 1}
    assert fit(360, ("due", 0.5, 290), ("rare", RARE, 91)) == {"due": 1}


@pytest.mark.parametrize(("chance", "stays"), [(0.5, False), (RARE, True)])
def test_room_is_left_for_a_call_to_grow_if_it_is_likely(chance, stays):
    growing, rare = ("ns", "app.growing"), ("ns", "rare")
    workers = {growing: Workers(10 * MB, 1.0, True, growth_bytes=300 * MB)}
    spare = Spare(400 * MB, {rare: Zygote(200 * MB, 1.0, True)}, workers)
    kept, _ = fit_to_spare(spare, {rare: RARE}, {growing: (chance, 1)})
    assert (rare in kept) == stays


def test_a_loaded_app_is_not_swapped_for_one_that_is_a_little_likelier():
    assert fit(100, ("here", RARE, 100), ("away", 2 * RARE, 100), loaded=["here"]) == {"here": 0}


def test_workers_are_as_many_as_fit_and_are_likely_enough_and_busy_ones_cost_nothing():
    assert fit(35, ("app", RARE, 10), workers=8) == {"app": 2}
    assert fit(35, ("app", RARE, 10), workers=8, in_use=3) == {"app": 5}
    assert fit(1000, ("app", RARE / 4, 10), workers=8) == {"app": 3}


def test_a_function_pays_for_a_zygote_of_its_own_and_one_with_no_size_is_left_alone():
    own, other = ("ns", "app.own"), ("ns", "app.other")
    workers = {own: Workers(10 * MB, 1.0, False, own_bytes=100 * MB)}
    wanted = {own: (RARE, 1), other: (RARE, 2)}
    assert fit_to_spare(Spare(200 * MB, {}, workers), {}, wanted) == (set(), {own: 1, other: 2})
    assert fit_to_spare(Spare(100 * MB, {}, workers), {}, wanted) == (set(), {other: 2})


@given(st.integers(0, 2000), st.lists(st.tuples(st.floats(1e-4, 0.01), st.integers(0, 500))))
def test_unlikely_apps_never_take_more_than_their_share(room_mb, apps):
    kept = fit(room_mb, *((str(number), *each) for number, each in enumerate(apps)), workers=4)
    assert sum(apps[int(name)][1] + 10 * count for name, count in kept.items()) <= room_mb
