"""Rounds in which several contenders take turns, and the rows of their table."""

import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Figures = dict[str, float]
Turn = Callable[[], Figures]

HEADER = f"| Measure | Roost | Beside | Its figure | Ratio | Target |\n{'|---' * 6}|"


@dataclass(frozen=True)
class Settings:
    rounds: int
    # Of the arrays' sizes. Below 1 it only shows that the benchmark works.
    scale: float


def take_turns(turns: dict[str, Turn], rounds: int, warm_ups: int) -> dict[str, list[Figures]]:
    """Each contender's figures, by round. Each round begins with the next contender."""
    names = list(turns)
    taken: dict[str, list[Figures]] = {name: [] for name in names}
    for number in range(warm_ups + rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            # One contender's unwritten pages must not slow the next one.
            os.sync()
            taken[name].append(turns[name]())
    return {name: figures[warm_ups:] for name, figures in taken.items()}


def column(rounds: Sequence[Figures], name: str) -> list[float]:
    return [figures[name] for figures in rounds]


def print_alone(label: str, ours: Sequence[float], target: str = "") -> None:
    print(f"| {label} | {_spread(ours)} | | | | {target} |", flush=True)


def print_paired(
    label: str, ours: Sequence[float], peer: str, theirs: Sequence[float], target: str = ""
) -> None:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    medians = [_shown(statistics.median(side)) for side in (ours, theirs)]
    cells = [label, medians[0], peer, medians[1], _spread(ratios), target]
    print(f"| {' | '.join(cells)} |", flush=True)


def _spread(figures: Sequence[float]) -> str:
    median = _shown(statistics.median(figures))
    if len(figures) == 1:
        return median
    return f"{median} ({_shown(min(figures))}–{_shown(max(figures))})"


def _shown(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
