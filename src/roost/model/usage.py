"""Samples, and what the difference between two of them says. None always means unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

_Count = TypeVar("_Count", int, float)


@dataclass(frozen=True, slots=True)
class Sample:
    """Cumulative counters at one instant. The last two fields are levels, and may fall."""

    at_s: float
    cpu_s: float | None
    cpu_wait_s: float | None
    io_bytes: int | None
    net_bytes: int | None
    memory_bytes: int | None
    # Whether a thread of the running call was on a CPU, or waiting for one.
    is_runnable: bool = False

    @classmethod
    def zero(cls, at_s: float) -> "Sample":
        """The sample of a process at its creation, with which its first real one is compared."""
        return cls(at_s, 0.0, 0.0, 0, 0, 0)


@dataclass(frozen=True, slots=True)
class Rates:
    """Average use over an interval."""

    interval_s: float
    cpu_cores: float | None
    cpu_wait_cores: float | None
    io_bytes_per_s: float | None
    net_bytes_per_s: float | None


# Not frozen, which would make it take three times as long to build, for every call.
@dataclass(slots=True)
class Usage:
    """What one call used. `partial` names the fields that may fall short of the truth."""

    cpu_s: float | None
    cpu_wait_s: float | None
    io_bytes: int | None
    net_bytes: int | None
    peak_memory_bytes: int | None
    partial: tuple[str, ...] = ()
    # Other calls ran in the same worker meanwhile, and these figures are this one's equal share.
    shared: bool = False

    def scaled(self, factor: float) -> "Usage":
        """This usage with its counters multiplied and its peak unchanged."""
        cpu_s, wait_s, io, net = self.cpu_s, self.cpu_wait_s, self.io_bytes, self.net_bytes
        return Usage(
            cpu_s and cpu_s * factor, wait_s and wait_s * factor, io and round(io * factor),
            net and round(net * factor), self.peak_memory_bytes, self.partial, self.shared,
        )  # fmt: skip


def rates_between(old: Sample, new: Sample) -> Rates | None:
    """(new − old) / interval for each counter, or None if no time has passed."""
    interval_s = new.at_s - old.at_s
    if interval_s <= 0:
        return None

    def rate(before: float | None, after: float | None) -> float | None:
        growth = _growth(before, after)
        return None if growth is None else growth / interval_s

    return Rates(
        interval_s,
        rate(old.cpu_s, new.cpu_s),
        rate(old.cpu_wait_s, new.cpu_wait_s),
        rate(old.io_bytes, new.io_bytes),
        rate(old.net_bytes, new.net_bytes),
    )


def usage_between(
    old: Sample, new: Sample, peak_memory_bytes: int | None, partial: tuple[str, ...] = ()
) -> Usage:
    """new − old for each counter. A peak cannot be told from two samples, so it is given."""
    return Usage(
        _growth(old.cpu_s, new.cpu_s),
        _growth(old.cpu_wait_s, new.cpu_wait_s),
        _growth(old.io_bytes, new.io_bytes),
        _growth(old.net_bytes, new.net_bytes),
        peak_memory_bytes,
        tuple(partial),
    )


def total_usage(usages: Sequence[Usage]) -> Usage | None:
    """Add up the usage of calls that ran one after another."""
    if not usages:
        return None
    peaks = [each.peak_memory_bytes for each in usages if each.peak_memory_bytes is not None]
    return Usage(
        _sum([each.cpu_s for each in usages]),
        _sum([each.cpu_wait_s for each in usages]),
        _sum([each.io_bytes for each in usages]),
        _sum([each.net_bytes for each in usages]),
        max(peaks) if len(peaks) == len(usages) else None,
        tuple(sorted({name for each in usages for name in each.partial})),
    )


def _sum(counts: list[_Count | None]) -> _Count | None:
    known = [each for each in counts if each is not None]
    return sum(known) if len(known) == len(counts) else None


def _growth(before: _Count | None, after: _Count | None) -> _Count | None:
    # A counter that went backwards has lost something it held, so its growth cannot be told.
    if before is None or after is None or after < before:
        return None
    return after - before
