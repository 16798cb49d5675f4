"""Writes a made-up trace with the size, layout and oddities of Azure Functions 2019.

    python benchmarks/azure_like.py FOLDER [--days 14] [--functions 46000] [--seed 0]

Calls per app follow the real trace. The patterns in time are assumptions, so the result is good
for measuring speed and memory, and says little about how well a policy forecasts.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DAY_MIN = 1440
FUNCTIONS_AN_APP = 46_000 / 17_500
# The share of apps with at most so many calls a day, in the real trace.
DAILY_CALLS = {
    0.0: 0.6, 0.139: 1.5, 0.233: 2.5, 0.43: 24, 0.6: 251, 0.735: 505, 0.795: 1111, 0.83: 1440,
    0.897: 4305, 0.954: 25_324, 0.985: 191_181, 0.996: 1.13e6, 0.9995: 2e7, 1.0: 1.3e8,
}  # fmt: skip
TRIGGERS = {
    "http": 0.42, "timer": 0.29, "queue": 0.15, "orchestration": 0.06, "storage": 0.03,
    "event": 0.025, "others": 0.025,
}  # fmt: skip
TIMER = list(TRIGGERS).index("timer")
PERIODS_MIN = np.array([1, 2, 5, 10, 15, 30, 60, 120, 240, 360, 720, 1440])
# A quarter of the apps live for only some of the days, which is about half of them on average.
TRANSIENT = 0.25
LAST_DAY_WITH_MEMORY = 12
BLOCK_ROWS = 2000

COUNTS_HEADER = "HashOwner,HashApp,HashFunction,Trigger," + ",".join(map(str, range(1, 1441)))
DURATIONS_HEADER = "HashOwner,HashApp,HashFunction,Average,Count,Minimum,Maximum," + ",".join(
    f"percentile_Average_{p}" for p in (0, 1, 25, 50, 75, 99, 100)
)
MEMORY_HEADER = "HashOwner,HashApp,SampleCount,AverageAllocatedMb," + ",".join(
    f"AverageAllocatedMb_pct{p}" for p in (1, 5, 25, 50, 75, 95, 99, 100)
)


@dataclass
class Population:
    # For each app.
    app_keys: list[str]
    born: np.ndarray
    life_days: np.ndarray
    peak_min: np.ndarray
    memory_mb: np.ndarray
    # For each function.
    keys: list[str]
    app_of: np.ndarray
    daily_calls: np.ndarray
    trigger: np.ndarray
    # 0 unless it fires like a clock.
    period_min: np.ndarray
    phase_min: np.ndarray
    bursty: np.ndarray
    median_ms: np.ndarray


def hashes(random: np.random.Generator, count: int) -> list[str]:
    text = random.bytes(32 * count).hex()
    return [text[i : i + 64] for i in range(0, len(text), 64)]


def populate(random: np.random.Generator, functions_a_day: int, days: int) -> Population:
    alive_share = 1 - TRANSIENT * (1 - (days + 1) / (2 * days))
    functions = max(1, round(functions_a_day / alive_share))
    apps = max(1, round(functions / FUNCTIONS_AN_APP))
    quantiles = random.permutation((np.arange(apps) + 0.5) / apps)
    app_calls = np.exp(np.interp(quantiles, list(DAILY_CALLS), np.log(list(DAILY_CALLS.values()))))
    # Every function of a day's file was called that day, so a quiet app has few.
    room = np.minimum(np.minimum(app_calls / 8, 2) * random.lognormal(0, 1.1, apps), app_calls / 3)
    room[app_calls < 3] = 1e-9
    extra = random.multinomial(functions - apps, room / room.sum())
    app_of = np.repeat(np.arange(apps), 1 + extra)
    share = random.lognormal(0, 1.5, functions)
    share /= np.bincount(app_of, share)[app_of]
    daily_calls = 1 + np.maximum(app_calls - 1 - extra, 0)[app_of] * share
    trigger = random.choice(len(TRIGGERS), functions, p=list(TRIGGERS.values()))
    nearest = np.abs(np.log(daily_calls[:, None] * PERIODS_MIN / DAY_MIN)).argmin(axis=1)
    period_min = np.where((trigger == TIMER) & (daily_calls < 2000), PERIODS_MIN[nearest], 0)
    owners = hashes(random, max(1, apps * 4 // 5))
    app_keys = [f"{owners[random.integers(len(owners))]},{app}" for app in hashes(random, apps)]
    names = hashes(random, functions)
    return Population(
        app_keys=app_keys,
        born=random.integers(0, days, apps),
        life_days=np.where(
            random.random(apps) < TRANSIENT, random.integers(1, days + 1, apps), days
        ),
        peak_min=random.normal(14 * 60, 240, apps),
        memory_mb=random.lognormal(np.log(140), 0.45, apps),
        keys=[f"{app_keys[app]},{name}" for app, name in zip(app_of, names, strict=True)],
        app_of=app_of,
        daily_calls=daily_calls,
        trigger=trigger,
        period_min=period_min,
        # Most timers fire on the hour.
        phase_min=np.where(random.random(functions) < 0.6, 0, random.integers(0, 1440, functions)),
        bursty=random.random(functions) < 0.4,
        median_ms=np.minimum(random.lognormal(np.log(600), 2.2, functions), 300_000),
    )


def day_counts(random: np.random.Generator, who: Population, rows: np.ndarray, day: int):
    minute = np.arange(DAY_MIN)
    counts = np.zeros((len(rows), DAY_MIN), np.int64)
    period = who.period_min[rows]
    timers = period > 0
    counts[timers] = (minute - who.phase_min[rows[timers], None]) % period[timers, None] == 0

    weekend = 0.75 if day % 7 in (5, 6) else 1.1
    expected = who.daily_calls[rows] * weekend * random.lognormal(0, 0.2, len(rows))
    peak = who.peak_min[who.app_of[rows]]
    busy = ~timers & (expected > 3000)
    wave = 1 + 0.6 * np.cos((minute - peak[busy, None]) * (2 * np.pi / DAY_MIN))
    surges = np.repeat(random.gamma(0.5, 2, (busy.sum(), DAY_MIN // 10)), 10, axis=1)
    wave *= np.where(who.bursty[rows[busy], None], surges, 1)
    counts[busy] = random.poisson(wave * expected[busy, None] / DAY_MIN)

    # The quiet majority is quicker to draw call by call than minute by minute.
    quiet = np.flatnonzero(~timers & ~busy)
    calls = 1 + random.poisson(np.maximum(expected[quiet] - 1, 0))
    bursts = np.where(who.bursty[rows[quiet]], np.sqrt(calls / 2).astype(int) + 1, calls)
    centres = np.repeat(peak[quiet], bursts) + random.vonmises(0, 0.7, bursts.sum()) * 720 / np.pi
    burst = np.repeat(np.cumsum(bursts) - bursts, calls)
    burst += np.arange(calls.sum()) % np.repeat(bursts, calls)
    at_min = np.floor(centres[burst] + random.exponential(3, len(burst))).astype(int) % DAY_MIN
    np.add.at(counts.reshape(-1), np.repeat(quiet, calls) * DAY_MIN + at_min, 1)
    return counts


def counts_text(counts: np.ndarray) -> list[bytes]:
    """Each row's cells, each with a comma before it."""
    pairs = (counts.astype("<u2") << 8) + np.uint16(ord("0") << 8 | ord(","))
    return [
        pair.tobytes() if top < 10 else (b",%d" * DAY_MIN) % tuple(row.tolist())
        for pair, row, top in zip(pairs, counts, counts.max(axis=1), strict=True)
    ]


def with_repeats(random: np.random.Generator, rows: np.ndarray, share: float) -> np.ndarray:
    repeats = random.choice(rows, int(np.ceil(len(rows) * share)))
    return random.permutation(np.concatenate([rows, repeats]))


def without_some(random: np.random.Generator, rows: np.ndarray, share: float) -> np.ndarray:
    """Half of those left out are the same every day."""
    return rows[(rows % round(2 / share) != 1) & (random.random(len(rows)) > share / 2)]


def write_counts(path: Path, random, who: Population, alive: np.ndarray, day: int) -> np.ndarray:
    names = list(TRIGGERS)
    changing = random.choice(alive, int(np.ceil(len(alive) / 5000)))
    who.trigger[changing] = random.integers(0, len(names), len(changing))
    rows = with_repeats(random, alive, 0.0005)
    calls = np.zeros(len(who.keys), np.int64)
    with path.open("wb") as file:
        file.write(f"{COUNTS_HEADER}\n".encode())
        for start in range(0, len(rows), BLOCK_ROWS):
            block = rows[start : start + BLOCK_ROWS]
            counts = day_counts(random, who, block, day)
            np.add.at(calls, block, counts.sum(axis=1))
            for row, text in zip(block.tolist(), counts_text(counts), strict=True):
                file.write(f"{who.keys[row]},{names[who.trigger[row]]}".encode() + text + b"\n")
    return calls


def write_durations(path: Path, random, who: Population, alive: np.ndarray, calls) -> None:
    rows = with_repeats(random, without_some(random, alive, 600 / 46_000), 0.0005)
    z = np.array([0.3, -3, -2.3, -0.67, 0, 0.67, 2.3, 3.5])
    spread = random.uniform(0.05, 0.9, (len(rows), 1))
    values = (who.median_ms[rows, None] * np.exp(spread * z)).astype(np.int64)
    values[::1500, :2] = -values[::1500, :2] - 1
    lines = [DURATIONS_HEADER]
    for i, (row, (mean, *ms)) in enumerate(zip(rows.tolist(), values.tolist(), strict=True)):
        extremes = "," if i % 400 == 1 else f"{ms[0]}.0,{ms[-1]}.0"
        lines.append(f"{who.keys[row]},{mean},{calls[row]},{extremes},{','.join(map(str, ms))}")
    path.write_text("\n".join(lines) + "\n")


def write_memory(path: Path, random, who: Population, apps: np.ndarray) -> None:
    rows = with_repeats(random, without_some(random, apps, 420 / 17_500), 10 / 17_500)
    z = np.array([0, -2.3, -1.6, -0.67, 0, 0.67, 1.6, 2.3, 3])
    spread = random.uniform(0.01, 0.25, (len(rows), 1))
    values = (who.memory_mb[rows, None] * np.exp(spread * z)).astype(np.int64)
    samples = random.integers(12, 17_280, len(rows))
    lines = [MEMORY_HEADER]
    for row, count, mb in zip(rows.tolist(), samples.tolist(), values.tolist(), strict=True):
        lines.append(f"{who.app_keys[row]},{count},{','.join(map(str, mb))}")
    path.write_text("\n".join(lines) + "\n")


def write_trace(folder: Path, days: int = 14, functions: int = 46_000, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    who = populate(random, functions, days)
    folder.mkdir(parents=True, exist_ok=True)
    for day in range(days):
        # Lives wrap around the trace's end, which keeps the days equally large.
        lives = (day - who.born) % days < who.life_days
        lives[0] = True
        alive = np.flatnonzero(lives[who.app_of])
        end = f"anon.d{day + 1:02}.csv"
        calls = write_counts(folder / f"invocations_per_function_md.{end}", random, who, alive, day)
        write_durations(folder / f"function_durations_percentiles.{end}", random, who, alive, calls)
        if day < LAST_DAY_WITH_MEMORY:
            apps = np.flatnonzero(lives)
            write_memory(folder / f"app_memory_percentiles.{end}", random, who, apps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=int, default=14)
    parser.add_argument("--functions", type=int, default=46_000, help="in each day's file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.days < 1 or options.functions < 10 or options.seed < 0:
        parser.error("give at least 1 day, at least 10 functions and a seed of 0 or more")
    write_trace(options.folder, options.days, options.functions, options.seed)


if __name__ == "__main__":
    main()
