"""Fits the prior: the weights that the forecast has before it has seen a call.

    python benchmarks/train_forecast.py

It learns from made-up workloads only, so every real trace is one that it was not fitted on.
"""

import argparse
import textwrap
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.random import Generator
from threadpoolctl import threadpool_limits

from made_up_calls import DAY_MIN, log_uniform, workload
from roost.policy.warmth.forecast import signals as signals_module
from roost.policy.warmth.forecast.crowd import CROWD_SIGNALS, Crowd, crowd_cells
from roost.policy.warmth.forecast.network import CALL_WEIGHT, Network
from roost.policy.warmth.forecast.signals import SIGNALS, Signals
from roost.policy.warmth.keeper import Floats

SIZES = (SIGNALS + CROWD_SIGNALS, 32, 16, 1)
# How many workloads of each length. Every user has a first day, so those are the most.
WORKLOADS_BY_DAYS = {1: 150, 4: 50, 21: 24}
MOST_APPS = 500
EPOCHS = 12
BATCH = 1024

PRIOR = Path(signals_module.__file__).with_name("prior.py")
HEADER = '''"""The forecast's network before it has seen a call, and the scales of its inputs.

benchmarks/train_forecast.py writes this file, from made-up workloads only.
"""

'''

Examples = tuple[Floats, Floats, Floats]


def sample(count: int, days: int, rng: Generator) -> Examples:
    """Inputs, outcomes and importance. Dull minutes are drawn less often, and weigh more."""
    sizes = [int(log_uniform(rng, 2, MOST_APPS)) for _ in range(count)]
    start = int(rng.integers(DAY_MIN))
    series = np.concatenate([workload(rng, size, start + days * DAY_MIN) for size in sizes])
    crowds = [(Crowd(), slice(*ends)) for ends in pairwise([0, *np.cumsum(sizes)])]
    signals, kept = Signals(len(series), start), []
    inputs = np.empty((SIZES[0], len(series)), np.float32)
    for called in np.ascontiguousarray(series.T[start:]):
        cells, unexpected = crowd_cells(signals.log_bin, signals.calls), signals.unexpected()
        signals.read(inputs[:SIGNALS])
        for crowd, apps in crowds:
            crowd.read(signals.minute, cells[apps], inputs[SIGNALS:, apps])
            crowd.observe(signals.minute, cells[apps], unexpected[apps], called[apps])
        woken = unexpected & (signals.silence_min > 2)
        share = np.where(called, np.where(woken, 0.5, 0.02), np.where(unexpected, 0.01, 0.03))
        share *= np.where(signals.calls < 30, 2, 1)
        drawn = np.flatnonzero((rng.random(len(called)) < share) & (signals.lifetime_min > 0))
        importance = np.where(called[drawn], 1, 1 / CALL_WEIGHT) / share[drawn]
        kept.append((inputs[:, drawn].T, called[drawn], importance))
        signals.observe(called)
    return joined(kept)


def joined(parts: list[Examples]) -> Examples:
    return tuple(np.concatenate(each, dtype=np.float32) for each in zip(*parts, strict=True))


def fit(inputs: Floats, outcomes: Floats, importance: Floats, rng: Generator) -> Floats:
    """The network's weights, for inputs that have been standardised."""
    first = [rng.normal(0, a**-0.5, (a + 1) * b) for a, b in pairwise(SIZES)]
    network = Network(SIZES, np.concatenate(first, dtype=np.float32))
    steps, step = EPOCHS * (len(inputs) // BATCH), 0
    for _ in range(EPOCHS):
        order = rng.permutation(len(inputs))
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            step += 1
            rate = 0.005 * min(step / 200, 1) * (1 - step / steps)
            network.train(inputs[batch].T, outcomes[batch], importance[batch], rate)
            network.weights *= 1 - 0.05 * rate
    return network.weights


def write_prior(examples: Examples, rng: Generator, path: Path) -> None:
    inputs, outcomes, importance = examples
    means, spreads = inputs.mean(axis=0, dtype=np.float64), inputs.std(axis=0, dtype=np.float64)
    inputs -= means
    inputs /= spreads
    arrays = {"MEANS": means, "SPREADS": spreads, "WEIGHTS": fit(inputs, outcomes, importance, rng)}
    text = f"{HEADER}SIZES = {SIZES}\n"
    for name, values in arrays.items():
        numbers = textwrap.fill(" ".join(f"{value:.4f}" for value in values), 100)
        text += f'{name} = """\n{numbers}\n"""\n'
    path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=PRIOR)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    with threadpool_limits(1):
        examples = joined([sample(count, days, rng) for days, count in WORKLOADS_BY_DAYS.items()])
        write_prior(examples, rng, options.out)
    print(f"Fitted on {len(examples[0]):,} minutes of made-up apps. Wrote {options.out}")


if __name__ == "__main__":
    main()
