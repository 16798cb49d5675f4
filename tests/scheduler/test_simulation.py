"""The scheduler keeps its promises through seeded histories, and planted faults are found."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import TRANSITIONS
from roost.scheduler.scheduler import Scheduler
from scheduler.model.scenario import Scenario
from scheduler.planted import FOUND_BY_CHECK, FOUND_FROM_OUTSIDE, planted
from scheduler.simulate import (
    SELF_CHECK,
    explain,
    first_failure,
    parse_history,
    replay,
    seeds_for,
)

QUICK_SEEDS = range(200)
PLANTED_SEEDS = range(2000)


def test_histories_keep_every_promise():
    failure = first_failure(QUICK_SEEDS)
    assert failure is None, explain(*failure)


@pytest.mark.long
def test_histories_with_gpus_keep_every_promise():
    failure = first_failure(range(-150, 0))
    assert failure is None, explain(*failure)


@pytest.mark.long
@pytest.mark.timeout(300)
def test_a_minute_of_histories_keeps_every_promise():
    failure = first_failure(seeds_for(60, first=QUICK_SEEDS.stop))
    assert failure is None, explain(*failure)


@pytest.mark.long
@pytest.mark.timeout(300)
def test_histories_take_every_transition(monkeypatch):
    untaken = {(state, to) for state, following in TRANSITIONS.items() for to in following}
    move = LiveCall.move

    def note(call, to):
        untaken.discard((call.state, to))
        move(call, to)

    monkeypatch.setattr(LiveCall, "move", note)
    # The rarest need a pipeline among faults, which every eighth seed has.
    first_failure(seed for seed in (*range(600), *range(601, 20_000, 8)) if untaken)
    assert not untaken


@pytest.mark.long
@pytest.mark.parametrize("name", FOUND_FROM_OUTSIDE)
def test_a_planted_fault_breaks_a_promise(name, monkeypatch):
    monkeypatch.setattr(Scheduler, "check", lambda _: None)
    with planted(*FOUND_FROM_OUTSIDE[name]):
        seed, _ = first_failure(PLANTED_SEEDS) or pytest.fail("it was not found")
    assert first_failure([seed]) is None


@pytest.mark.parametrize("name", FOUND_BY_CHECK)
def test_a_planted_fault_fails_the_schedulers_own_check(name):
    with planted(*FOUND_BY_CHECK[name]):
        failures = filter(None, (first_failure([seed]) for seed in QUICK_SEEDS))
        assert any(broken.promise == SELF_CHECK for _, broken in failures)


def test_the_planted_faults_still_fit_the_source():
    for source, replacement in FOUND_FROM_OUTSIDE.values():
        with planted(source, replacement) as changed:
            assert changed, source


def test_a_failure_is_shrunk_and_can_be_replayed():
    with planted(*FOUND_FROM_OUTSIDE["a node is not told of an eviction"]):
        seed, broken = first_failure(QUICK_SEEDS)
        said = explain(seed, broken)
        history = parse_history(said.split("'")[-2])
        text, again = replay(Scenario(seed), history)
    assert f"--seed {seed} " in said
    assert len(history) <= 5
    assert again.promise == broken.promise
    assert "Dispatch(" in text
    assert replay(Scenario(seed), history)[1] is None


def test_a_seed_gives_the_same_history_in_any_process():
    program = (
        "from scheduler.simulate import Scenario, replay\n"
        "for each in map(Scenario, range(15)): print(replay(each, each.history)[0])"
    )
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=env | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first.count(b"Settle(") > 15
    assert first == second
