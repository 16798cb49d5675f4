"""Search the files of three storage nodes for a regular expression, much as grep would.

    roost run examples/search.py PATTERN [FOLDER] [--glob '*.log'] [--ignore-case] [--count]

It uses up to three nodes with the label `storage`, or else any nodes. Each has its own files in
FOLDER, which by default is Python's standard library. A file that several have is searched once.
FOLDER may also be one file.

Unlike grep, it takes Python's patterns and tests each piece of 256 KiB for being binary, so it
silently skips only the pieces with a NUL byte. Bytes that are not UTF-8 become U+FFFD. The exit
status is 0 even if no line matches, and 1 for a bad pattern or if there is no file to search.

The shelves are anchored at the data and the matchers are not. They start at the client, and Roost
moves each to its shelf if that pays, as it does for a rare pattern.
"""

import os
import re
import sysconfig
from collections import deque
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import zip_longest
from typing import Any

import roost

NODES = 3
# A component moves between two calls, so no call should take long.
BATCH_BYTES = 256 * 1024
BATCHES_AHEAD = 4

# A file's name, and the range of bytes in which this piece's lines begin.
Piece = tuple[str, int, int]
# The matching lines of a piece with their numbers in it, and how many lines it has.
Found = tuple[list[tuple[int, str]], int]


@roost.component
class Shelf:
    """One node's files."""

    def __init__(self, folder: str) -> None:
        self.folder = folder or sysconfig.get_path("stdlib")
        self.only_file = ""
        if os.path.isfile(self.folder):
            self.folder, self.only_file = os.path.split(self.folder)

    def sizes(self, glob: str) -> dict[str, int]:
        found = {}
        tree = [(self.folder, [], [self.only_file])] if self.only_file else os.walk(self.folder)
        for parent, _, names in tree:
            for path in (os.path.join(parent, name) for name in names if fnmatch(name, glob)):
                if os.path.isfile(path) and os.access(path, os.R_OK):
                    found[os.path.relpath(path, self.folder)] = os.path.getsize(path)
        return found

    def read(self, name: str, start: int, end: int) -> bytes:
        with open(os.path.join(self.folder, name), "rb") as file:
            if start:
                file.seek(start - 1)
                file.readline()
            data = file.read(max(0, end - file.tell()))
            return data + file.readline() if data and not data.endswith(b"\n") else data

    def read_all(self, batch: list[Piece]) -> tuple[bytes, ...]:
        return tuple(self.read(*piece) for piece in batch)


@roost.component
class Matcher:
    def __init__(self, shelf: Shelf, pattern: re.Pattern[str]) -> None:
        self.shelf = shelf
        self.pattern = pattern

    def search(self, batch: list[Piece]) -> list[Found]:
        return [self._lines(data) for data in self.shelf.read_all(batch)]

    def _lines(self, data: bytes) -> Found:
        text = "" if b"\0" in data else data.decode("utf-8-sig", "replace")
        text = text.replace("\r\n", "\n") if "\r" in text else text
        lines, number, counted, start = [], 1, 0, 0
        while start < len(text) and (match := self.pattern.search(text, start)):
            start = text.rfind("\n", 0, match.start()) + 1
            end = text.find("\n", start) % (len(text) + 1)
            number, counted = number + text.count("\n", counted, start), start
            # The match may have run over the end of the line.
            if start < len(text) and self.pattern.search(text[start:end]):
                lines.append((number, text[start:end]))
            start = end + 1
        return lines, data.count(b"\n")


def share_out(listings: list[dict[str, int]]) -> list[list[list[Piece]]]:
    """Each shelf's batches. A file goes to the least busy of the shelves that have it."""
    shares: list[list[list[Piece]]] = [[] for _ in listings]
    totals, room = [0] * len(listings), [0] * len(listings)
    for name, size in sorted({file for listing in listings for file in listing.items()}):
        holders = (n for n, listing in enumerate(listings) if listing.get(name) == size)
        shelf = min(holders, key=totals.__getitem__)
        totals[shelf] += size
        for start in range(0, size, BATCH_BYTES):
            if room[shelf] <= 0:
                shares[shelf].append([])
                room[shelf] = BATCH_BYTES
            end = min(size, start + BATCH_BYTES)
            shares[shelf][-1].append((name, start, end))
            room[shelf] -= end - start
    return shares


def search(
    matchers: list[Any], shares: list[list[list[Piece]]]
) -> Iterator[tuple[int, list[Piece], list[Found]]]:
    """Keeps all matchers busy, and gives each one's batches in their order."""
    pending: deque[tuple[int, list[Piece], Any]] = deque()
    for batches in zip_longest(*shares):
        for shelf, batch in enumerate(batches):
            if batch is not None:
                pending.append((shelf, batch, matchers[shelf].search.spawn(batch)))
        while len(pending) > BATCHES_AHEAD * len(matchers):
            shelf, batch, call = pending.popleft()
            yield shelf, batch, call.result()
    for shelf, batch, call in pending:
        yield shelf, batch, call.result()


def main(
    pattern: str, folder: str = "", glob: str = "*", ignore_case: bool = False, count: bool = False
) -> None:
    """Print the lines that match PATTERN as FILE:LINE:TEXT, or only their number."""
    try:
        compiled = re.compile(pattern, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))
    except re.error as error:
        raise SystemExit(f"{pattern!r} is no regular expression: {error}") from None
    nodes = (roost.nodes(label="storage") or roost.nodes())[:NODES]
    shelves = [Shelf.options(anchor=node)(folder and os.path.abspath(folder)) for node in nodes]
    listings = [call.result() for call in [shelf.sizes.spawn(glob) for shelf in shelves]]
    if not any(listings):
        raise SystemExit(f"no node has a file like {glob!r} in {folder or 'the standard library'}")
    matchers = [Matcher(shelf, compiled) for shelf in shelves]
    total, lines_before = 0, [0] * len(shelves)
    for shelf, batch, results in search(matchers, share_out(listings)):
        for (name, start, _), (lines, length) in zip(batch, results, strict=True):
            before = lines_before[shelf] if start else 0
            lines_before[shelf], total = before + length, total + len(lines)
            for number, line in () if count else lines:
                print(f"{name}:{before + number}:{line}")
    if count:
        print(total)
