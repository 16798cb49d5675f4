"""The search example gives what grep would."""

import os
import re
from pathlib import Path

SEARCH = Path(__file__).resolve().parents[2] / "examples" / "search.py"


def test_it_finds_each_line_once_also_where_a_file_is_cut_into_pieces(user):
    lines = [f"{n} {'é' * (n % 50)}{' Needle' * (n % 7 == 0)}" for n in range(1, 20_000)]
    user.write("texts/large.txt", "\n".join(lines))
    user.write("texts/sub/dos.txt", "").write_bytes(b"\xef\xbb\xbfneedle\r\nhay\r\nlast needle")
    user.write("texts/binary.txt", "needle\0")
    user.write("texts/other.log", "needle")
    nodes = min(2, len(os.sched_getaffinity(0)))
    words = ("needle$", "texts", "--glob", "*.txt", "--ignore-case")

    found = user.roost("run", "--nodes", nodes, SEARCH, *words).stdout.splitlines()

    wanted = [f"large.txt:{n}:{x}" for n, x in enumerate(lines, 1) if re.search("Needle$", x)]
    assert sorted(found) == sorted([*wanted, "sub/dos.txt:1:needle", "sub/dos.txt:3:last needle"])


def test_a_file_in_place_of_the_folder_is_searched_alone(user):
    user.write("texts/one.txt", "hay\nneedle")
    user.write("texts/other.txt", "needle")

    assert user.roost("run", SEARCH, "needle", "texts/one.txt").stdout == "one.txt:2:needle\n"
