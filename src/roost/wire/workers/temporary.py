"""The file in which a worker notes the temporary files that are to go if it is killed.

Each record is a letter, a text and a zero byte. `M` has a call's id or 0, a space, and a path that
was made. `K` has a name in the children's folder that stays. `F` has that folder, and comes after
those, so that a file which was cut short condemns none of them.
"""

from __future__ import annotations

import os
from typing import NamedTuple

# Of the name of the children's folder.
PREFIX = "roost-"
# Of the name of the file.
SUFFIX = ".temporary"


class Notes(NamedTuple):
    # Empty if there is none.
    folder: str
    kept: list[str]
    made: list[tuple[int, str]]


def file_name(worker: int) -> str:
    """The name of a worker's notes in the node's spool."""
    return f"{worker:x}{SUFFIX}"


def write(notes: Notes) -> bytes:
    records = [f"K{name}" for name in notes.kept] + [f"F{notes.folder}"]
    records += (f"M{call} {path}" for call, path in notes.made)
    return os.fsencode("\0".join(records) + "\0")


def read(data: bytes) -> Notes:
    folder, kept, made = "", [], []
    for record in os.fsdecode(data).split("\0")[:-1]:
        letter, text = record[:1], record[1:]
        call, _, path = text.partition(" ")
        if letter == "F":
            folder = text
        elif letter == "K":
            kept.append(text)
        elif letter == "M" and call.isdecimal():
            made.append((int(call), path))
    return Notes(folder, kept, made)
