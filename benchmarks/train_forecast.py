"""Fits the weights with which the forecast mixes an app's signals.

It learns from half of a trace's series, so that the other half can confirm the result. Samples of
real series favour apps that are called every day, so variants of them are added that start late,
stop, are thinned or merged, and made-up timers and rarely called apps.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from roost.formats.traces.read import read_trace
from roost.policy.warmth import signals as signals_module
from roost.policy.warmth.signals import DAY_MIN, SIGNALS, Signals

Series = NDArray[np.bool_]
Floats = NDArray[np.float32]

HIDDEN = (32, 16)
# A call weighs as much as this many idle minutes, which spends the fit on the small chances at
# which the decision to unload is made.
CALL_WEIGHT = 200
EPOCHS = 12
BATCH = 1024

WEIGHTS = Path(signals_module.__file__).with_name("weights.py")
HEADER = '''"""The forecast's network: a line for each unit, with its weights and then its bias.

benchmarks/train_forecast.py writes this file. It was fitted on series of the Azure Functions 2019
trace (Shahrad et al., "Serverless in the Wild", USENIX ATC 2020; CC BY 4.0).
"""

# ruff: noqa: E501
'''


def variants(real: Series, rng: Generator) -> Series:
    count, minutes = real.shape
    clock = np.arange(minutes)

    def shifted() -> Series:
        # Whole hours, since timers keep to the clock.
        late = rng.integers(0, minutes // 60, count) * 60
        begun = clock >= rng.integers(0, minutes // 2, (count, 1))
        return np.array([np.roll(row, by) for row, by in zip(real, late, strict=True)]) & begun

    def episodes(rows: Series, typical_min: float) -> Series:
        start = rng.integers(0, minutes, (count, 1))
        return (
            rows
            & (clock >= start)
            & (clock < start + typical_min * rng.lognormal(0, 1, (count, 1)))
        )

    sparse = rng.permutation(np.flatnonzero(real.mean(axis=1) < 0.25))
    merged = shifted()[sparse] | shifted()[rng.permutation(sparse)]
    thinned = shifted() & (rng.random(real.shape) < 10 ** rng.uniform(-3, -0.3, (count, 1)))
    rare = episodes(shifted(), 200) | episodes(shifted(), 20)
    ended = episodes(shifted(), 3000)
    made_up = [thinned[::3], rare[::3], ended[::3], timers(count // 3, minutes, rng)]
    return np.concatenate([real, shifted(), shifted(), shifted(), merged, *made_up])


def timers(count: int, minutes: int, rng: Generator) -> Series:
    """Of any period, with jitter, drift, and now and then a change of period."""
    rows = np.zeros((count, minutes), np.bool_)
    for row in rows:
        at, jitter = rng.uniform(0, minutes / 2), rng.choice([0, 0, 0.005, 0.03])
        while at < minutes:
            period = np.exp(rng.uniform(np.log(3), np.log(3 * DAY_MIN)))
            period = round(period) if rng.random() < 0.7 else period
            until = min(minutes, at + rng.exponential(minutes) + 5 * period)
            while at < until:
                row[int(at)] = True
                at += period * (1 + jitter * rng.normal())
    return rows


def sample(series: Series, rng: Generator) -> tuple[Floats, Floats, Floats]:
    """Signals, outcomes and weights. Dull minutes are drawn less often, and weigh more."""
    signals = Signals(len(series), 0)
    kept = []
    for called in np.ascontiguousarray(series.T):
        dull = signals.expected > 0.5
        young = signals.lifetime_min < DAY_MIN
        share = np.where(called, np.where(dull, 0.01, 0.3), np.where(dull, 0.2, 0.02))
        share = np.minimum(1, share * np.where(young | (signals.calls < 300), 3, 1))
        share = np.where(called & ~dull & (signals.silence_min > 2), 1, share)
        drawn = np.flatnonzero((rng.random(len(called)) < share) & (signals.lifetime_min > 0))
        weights = np.where(called[drawn], 1, 1 / CALL_WEIGHT) / share[drawn]
        kept.append((signals.read()[:, drawn].T, called[drawn], weights))
        signals.observe(called)
    inputs, outcomes, weights = (
        np.concatenate(each, dtype=np.float32) for each in zip(*kept, strict=True)
    )
    return inputs, outcomes, weights


def fit(inputs: Floats, outcomes: Floats, weights: Floats, rng: Generator) -> list[Floats]:
    """Adam on the weighted log loss. Each layer is a matrix whose last row is its bias."""
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0) + 1e-3
    inputs = (inputs - mean) / spread
    sizes = (SIGNALS, *HIDDEN, 1)
    layers = [
        (rng.normal(0, (1 / a) ** 0.5, (a + 1, b))).astype(np.float32) for a, b in pairwise(sizes)
    ]
    first, second = ([np.zeros_like(each) for each in layers] for _ in range(2))
    steps, step = EPOCHS * (len(inputs) // BATCH), 0
    for _ in range(EPOCHS):
        order = rng.permutation(len(inputs))
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            step += 1
            rate = 0.005 * min(step / 200, 1) * (1 - step / steps)
            slopes = gradients(layers, inputs[batch], outcomes[batch], weights[batch])
            for layer, slope, m, v in zip(layers, slopes, first, second, strict=True):
                m += 0.1 * (slope - m)
                v += 0.002 * (slope * slope - v)
                layer -= rate * (m / (np.sqrt(v / (1 - 0.998**step)) + 1e-8) + 0.05 * layer)
    layers[0][:-1] /= spread[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    layers[-1][-1] -= np.log(CALL_WEIGHT)
    return layers


def gradients(layers: list[Floats], x: Floats, outcomes: Floats, weights: Floats) -> list[Floats]:
    values = [x]
    for layer in layers[:-1]:
        values.append(np.maximum(values[-1] @ layer[:-1] + layer[-1], 0))
    logit = values[-1] @ layers[-1][:-1] + layers[-1][-1]
    error = (0.5 + 0.5 * np.tanh(logit / 2) - outcomes[:, None]) * weights[:, None]
    slopes = []
    for layer, value in zip(reversed(layers), reversed(values), strict=True):
        slopes.append(np.vstack([value.T @ error, error.sum(axis=0)]))
        error = (error @ layer[:-1].T) * (value > 0)
    return slopes[::-1]


def write_weights(layers: list[Floats], path: Path) -> None:
    texts = [
        "".join(" ".join(f"{value:.4g}" for value in unit) + "\n" for unit in layer.T)
        for layer in layers
    ]
    path.write_text(HEADER + "LAYERS = (\n" + "".join(f'    """{t}""",\n' for t in texts) + ")\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    args = parser.parse_args()
    trace = read_trace(args.trace)
    by_name = np.argsort(trace.functions)
    real = np.unpackbits(trace.active[by_name[::2]], axis=1, count=trace.minutes).astype(np.bool_)
    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        write_weights(fit(*sample(variants(real, rng), rng), rng), args.out)
    print(f"Fitted on every second series by name, {len(real)} of them. Wrote {args.out}")


if __name__ == "__main__":
    main()
