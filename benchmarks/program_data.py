"""The data of benchmarks/programs.py: `python program_data.py FOLDER`, with Whoosh installed.

The scenario that is profiled reads `seen/`, and the one that is measured the larger `new/`.
"""

import random
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

MB = 1_000_000


def sources() -> Iterator[tuple[str, str]]:
    """The standard library's modules, in an order that is the same for each run."""
    root = Path(sysconfig.get_path("stdlib"))
    files = [
        path
        for path in sorted(root.glob("*.py")) + sorted(root.glob("*/*.py"))
        if "test" not in path.parent.name and 5000 < path.stat().st_size < 80_000
    ]
    random.Random(1).shuffle(files)
    for path in files:
        yield "_".join(path.relative_to(root).parts), path.read_text(errors="replace")


def take(texts: Iterator[tuple[str, str]], size_bytes: float) -> list[tuple[str, str]]:
    taken = []
    while size_bytes > 0:
        taken.append(next(texts))
        size_bytes -= len(taken[-1][1])
    return taken


def write(folder: Path, files: list[tuple[str, str]]) -> None:
    folder.mkdir(parents=True)
    for name, text in files:
        (folder / name).write_text(text)


def write_index(folder: Path, files: list[tuple[str, str]]) -> None:
    from whoosh import fields, index

    folder.mkdir()
    schema = fields.Schema(name=fields.STORED, text=fields.TEXT(stored=True, phrase=False))
    with index.create_in(str(folder), schema).writer() as writer:
        for name, text in files:
            writer.add_document(name=name, text=text)


def orders(rng: random.Random, count: int) -> str:
    return "".join(
        f"{rng.randrange(10**8)},region-{rng.randrange(40)},2026-03-{rng.randint(1, 31):02},"
        f"article-{rng.randrange(5000)},{rng.randint(1, 20)},{rng.randrange(10**5) / 100}\n"
        for _ in range(count)
    )


def main(root: Path) -> None:
    texts, rng = sources(), random.Random(1)
    for folder, scale in ((root / "seen", 0.2), (root / "new", 1)):
        files = take(texts, 5 * MB * scale)
        write(folder / "tree", files)
        write(folder / "project", take(iter(files), 0.5 * MB * scale))
        write_index(folder / "index", files)
        write(
            folder / "orders", [(f"{n}.csv", orders(rng, int(10_000 * scale))) for n in range(10)]
        )
        comments = (re.findall(r"^ *# (.*)", text, re.MULTILINE) for _, text in files)
        sections = (
            f"## {name}\n\n" + "\n".join(lines)
            for (name, _), lines in zip(files, comments, strict=True)
        )
        (folder / "notes.md").write_text("\n\n".join(sections))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
