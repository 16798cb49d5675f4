"""Drives the real scheduler through seeded histories of calls and faults, and shrinks a failure.

`make simulate` runs it. `model/` has the made-up clock, bus, store and nodes.
"""

import argparse
import itertools
import sys
import time
from unittest import mock

from roost.policy.cores import fusion
from roost.policy.nodes import shortlist
from scheduler.model.scenario import Scenario
from scheduler.model.trace import Trace
from scheduler.model.witness import BrokenPromise
from scheduler.model.world import World

SELF_CHECK = "scheduler.check()"
COMMAND = "PYTHONPATH=tests .venv/bin/python -m scheduler.simulate"


def run(scenario, history, trace=None):
    """The first promise that the history breaks, if any."""
    # So that a few calls are enough for workers to be fused, and for only some lanes to be tried.
    with (
        mock.patch.multiple(fusion, FUSE_ABOVE_CALLS=0.9, PART_BELOW_CALLS=0.3),
        mock.patch.multiple(shortlist, ALWAYS_ALL_UP_TO=3, TRIED_AT_FRONT=2),
    ):
        try:
            world = World(scenario, trace)
            for action, choices in history:
                if trace is not None:
                    trace.lines.append(f"{action}:{choices}")
                world.do(action, choices)
            if trace is not None:
                trace.lines.append("The faults stop.")
            world.settle()
        except BrokenPromise as broken:
            return broken
        except AssertionError as error:
            return BrokenPromise(SELF_CHECK, error)
    return None


def first_failure(seeds):
    """The first of the seeds that breaks a promise, and that promise."""
    for seed in seeds:
        scenario = Scenario(seed)
        if (broken := run(scenario, scenario.history)) is not None:
            return seed, broken
    return None


def shrink(scenario, history, promise):
    """Leave out ever smaller runs of actions, for as long as the same promise is broken."""
    size = max(1, len(history) // 2)
    while True:
        before, start = len(history), 0
        while start < len(history):
            shorter = history[:start] + history[start + size :]
            if (broken := run(scenario, shorter)) and broken.promise == promise:
                history = shorter
            else:
                start += size
        if size == 1 and len(history) == before:
            return history
        size = max(1, size // 2)


def parse_history(text):
    return [(word.partition(":")[0], int(word.partition(":")[2])) for word in text.split()]


def explain(seed, broken):
    """A failure's shrunk history, and the command that replays it."""
    scenario = Scenario(seed)
    history = shrink(scenario, scenario.history, broken.promise)
    words = " ".join(f"{action}:{choices}" for action, choices in history)
    return (
        f"Seed {seed} breaks a promise. {run(scenario, history)}\n"
        f"Its {len(scenario.history)} actions shrink to {len(history)}. To see each event:\n"
        f"{COMMAND} --seed {seed} --replay '{words}'"
    )


def replay(scenario, history):
    """The history in words, and the promise that it breaks."""
    trace = Trace()
    broken = run(scenario, history, trace)
    return trace.text(str(broken or "All promises are kept.")), broken


def seeds_for(seconds, first):
    until_s = time.monotonic() + seconds
    return itertools.takewhile(lambda _: time.monotonic() < until_s, itertools.count(first))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--replay", metavar="HISTORY", help="print what this history does")
    options = parser.parse_args()
    if options.replay is not None:
        text, broken = replay(Scenario(options.seed), parse_history(options.replay))
        print(text)
        sys.exit(broken is not None)
    count = 0
    for seed in seeds_for(60 * options.minutes, options.seed):
        if (failure := first_failure([seed])) is not None:
            sys.exit(explain(*failure))
        count += 1
    print(f"{count:,} histories from seed {options.seed} on kept every promise.")


if __name__ == "__main__":
    main()
