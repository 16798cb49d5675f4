"""Writes the generated parts of the reference: the Python API and the commands.

Each of the two pages begins by hand. What follows `MARK` in it is replaced.
"""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

import roost
from roost.cli.main import build_app
from roost.model.settings.options import RANGES

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
MARK = "<!-- `make reference` writes the rest of this page from the code. -->"
# These come first, in this order. The other names follow by the alphabet, and the errors last.
MOST_USED = ("function", "Function", "Call", "Job", "put", "Ref", "web", "Executor")
# In a docstring, a paragraph of such lines describes parameters.
PARAMETER = re.compile(r"^(\w+(?:, \w+)*): (.*(?:\n    .*)*)", re.MULTILINE)


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def python_api() -> Iterator[str]:
    def order(name: str) -> tuple[int, bool, str]:
        rank = MOST_USED.index(name) if name in MOST_USED else len(MOST_USED)
        return rank, is_error(getattr(roost, name)), name.lower()

    for name in sorted(roost.__all__, key=order):
        value = getattr(roost, name)
        yield f"## roost.{name}"
        # Users make no other class themselves.
        is_called = inspect.isfunction(value) or value is roost.Executor
        yield from described(f"roost.{name}", value, with_signature=is_called)
        if inspect.isclass(value) and issubclass(value, tuple):
            yield f"Its fields are {', '.join(f'`{field}`' for field in value._fields)}."
        elif inspect.isclass(value):
            for member in (each for each in vars(value) if not each.startswith("_")):
                found = getattr(value, member)
                yield f"### {name}.{member}"
                yield from described(member, found, with_signature=inspect.isfunction(found))


def is_error(value: object) -> bool:
    return inspect.isclass(value) and issubclass(value, Exception)


def described(name: str, value: Any, *, with_signature: bool) -> Iterator[str]:
    if with_signature:
        yield f"```text\n{signature(name, value)}\n```"
    for paragraph in (inspect.getdoc(value) or "").split("\n\n"):
        if PARAMETER.match(paragraph):
            rows = [parameter_row(*each) for each in PARAMETER.findall(paragraph)]
            yield table(["Parameter", "Meaning"], rows)
        else:
            yield paragraph


def signature(name: str, value: Any) -> str:
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    text = f"{name}{inspect.Signature(bare)}"
    return textwrap.fill(text, 88, subsequent_indent="    ", break_on_hyphens=False)


def parameter_row(names: str, meaning: str) -> list[str]:
    if names in RANGES:
        _, least, most = RANGES[names]
        meaning += f" Range: {least:,.10g} to {most:,.10g}."
    return [", ".join(f"`{name}`" for name in names.split(", ")), meaning]


def commands() -> Iterator[str]:
    root: Any = typer.main.get_command(build_app())
    yield table(
        ["Command", "Does"],
        (
            [f"[`roost {name}`](#roost-{name})", inspect.cleandoc(each.help).partition("\n\n")[0]]
            for name, each in root.commands.items()
        ),
    )
    for name, each in root.commands.items():
        yield from command_help(each, f"roost {name}")


def command_help(command: Any, path: str) -> Iterator[str]:
    yield f"{'#' * len(path.split())} {path}"
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        if not paragraph.startswith("\b"):
            yield paragraph
        elif example := re.fullmatch(r"\x08\nExamples?:\n(.*)", paragraph, re.DOTALL):
            yield f"```sh\n{textwrap.dedent(example[1])}\n```"
        else:
            yield f"```text{paragraph[1:]}\n```"
    context = typer.Context(command)
    records = (each.get_help_record(context) for each in command.params if each.name != "as_json")
    if rows := [[f"`{words}`", meaning] for words, meaning in filter(None, records)]:
        yield table(["Argument or option", "Meaning"], rows)
    for name, each in getattr(command, "commands", {}).items():
        yield from command_help(each, f"{path} {name}")


def pages() -> dict[Path, str]:
    """The text that each page should have."""
    parts = {FOLDER / "sdk.md": python_api(), FOLDER / "commands.md": commands()}
    return {
        page: page.read_text().partition(MARK)[0] + "\n\n".join([MARK, *generated]) + "\n"
        for page, generated in parts.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
