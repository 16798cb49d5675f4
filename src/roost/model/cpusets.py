"""Sets of CPUs or memory nodes in the kernel's list syntax, such as `0-3,8`."""

import re
from collections.abc import Iterable

from roost.model.errors import InvalidInput

# The kernel's own largest NR_CPUS is 8,192.
MAX_CPUS = 16_384
# The kernel's own largest MAX_NUMNODES.
MAX_NODES = 1024

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def parse_cpuset(text: str) -> tuple[int, ...]:
    """Parse a list into sorted numbers without repeats. An empty text is the empty set."""
    mask = 0
    for word in re.sub(" ?- ?", "-", " ".join(text.split())).replace(",", " ").split():
        if (match := _RANGE.fullmatch(word)) is None:
            raise InvalidInput(f"{text[:80]!r} is not a list of numbers and ranges, such as 0-3,8")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise InvalidInput(f"the range {word} runs backwards")
        if last >= MAX_CPUS:
            raise InvalidInput(f"{last:,} is over the limit of {MAX_CPUS - 1:,} for a CPU's number")
        mask |= (2 << last) - (1 << first)
    return _bits(mask)


def parse_mask(text: str) -> tuple[int, ...]:
    """Parse a mask of 32-bit words in hexadecimal, highest first, as in `ff,00000001`."""
    words = [word.strip().lower().removeprefix("0x") for word in text.split(",")]
    if not re.fullmatch(r"[0-9a-f]*", digits := "".join(word.zfill(8) for word in words)):
        raise InvalidInput(f"{text[:80]!r} is not a mask in hexadecimal, such as ff,00000001")
    if (mask := int(digits, 16)).bit_length() > MAX_CPUS:
        raise InvalidInput(f"a mask is over the limit of {MAX_CPUS:,} CPUs")
    return _bits(mask)


def _bits(mask: int) -> tuple[int, ...]:
    return tuple(bit.start() for bit in re.finditer("1", f"{mask:b}"[::-1]))


def format_cpuset(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
