"""Writes the generated parts of the manual from the code.

A page marks each such part with `<!-- generated: NAME -->` and `<!-- end -->`, where NAME is a
function in `PARTS`. What lies between the two is replaced.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import json
import re
import string
import textwrap
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import typer
from prometheus_client.parser import text_string_to_metric_families

import roost
from roost.cli.main import build_app

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src" / "roost"
PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# These come first, in this order. The other names follow by the alphabet, and the errors last.
MOST_USED = ("function", "Function", "Call", "Job", "put", "Ref", "web", "Executor")
# In a docstring, a paragraph of such lines describes parameters.
PARAMETER = re.compile(r"^(\w+(?:, \w+)*): (.*(?:\n    .*)*)", re.MULTILINE)


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


@functools.cache
def sources() -> dict[Path, str]:
    return {file.relative_to(SOURCE): file.read_text() for file in sorted(SOURCE.rglob("*.py"))}


@functools.cache
def find(query: str) -> Any:
    """The constant, class or function that a module of Roost defines under this name.

    It is found wherever it has moved. If several modules have the name, put folders or the module
    before it, as in `formats/usage/MAX_JSON_BYTES`.
    """
    *within, name = query.split("/")
    defines = re.compile(rf"^(?:def |class |(?:\w+(?:,| =) )*){name}(?:[:(,]| =)", re.MULTILINE)
    paths = (
        file.with_suffix("").parts
        for file, text in sources().items()
        if name in text and defines.search(text)
    )
    modules = [".".join(("roost", *path)) for path in paths if set(within) <= set(path)]
    if len(modules) != 1:
        raise LookupError(
            f"{query} is defined in {', '.join(modules) or 'no module'}, and must be in exactly "
            "one. Mend that name in tools/limits.md or tools/reference.py"
        )
    return getattr(importlib.import_module(modules[0]), name)


def code(words: Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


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
            yield f"Its fields are {code(value._fields)}."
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
    if limits := find("options/RANGES").get(names):
        _, least, most = limits
        meaning += f" Range: {least:,.10g} to {most:,.10g}."
    return [code(names.split(", ")), meaning]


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


class Constants(string.Formatter):
    """Fills in `{MAX_VALUE_BYTES}` with that constant's value, in the unit that its name has.

    `{Quota.memory_mb}` is the default of a dataclass's field.
    """

    def get_value(self, key: Any, args: Any, kwargs: Any) -> Any:
        found = find(key)
        if dataclasses.is_dataclass(found):
            return SimpleNamespace(**{f.name: f.default for f in dataclasses.fields(found)})
        return found

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[str, Any]:
        value, key = super().get_field(field_name, args, kwargs)
        if "_BYTES" in field_name:
            units = {"GB": 2**30, "MB": 2**20, "KB": 2**10, "bytes": 1}
        elif field_name.endswith("_S"):
            units = {"days": 86_400, "s": 1}
        elif field_name.endswith(("_MIN", "_MINUTES")):
            units = {"days": 1440, "minutes": 1}
        else:
            units = {"million": 10**6, "": 1}
        unit = next((unit for unit, size in units.items() if value % size == 0), [*units][-1])
        return f"{value / units[unit]:,.15g} {unit}".rstrip(), key


def limits() -> Iterator[str]:
    yield Constants().format((ROOT / "tools" / "limits.md").read_text().strip())


@functools.cache
def openapi() -> dict[str, Any]:
    return json.loads(find("own_document")())


def resolved(item: dict[str, Any]) -> dict[str, Any]:
    """An object of the OpenAPI document, with what its `$ref` stands for."""
    if "$ref" not in item:
        return item
    *_, kind, name = item["$ref"].split("/")
    return openapi()["components"][kind][name] | item


def operations() -> Iterator[tuple[str, dict[str, Any]]]:
    for path, methods in openapi()["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}", operation


def parameters(operation: dict[str, Any], place: str) -> list[dict[str, Any]]:
    return [each for each in map(resolved, operation.get("parameters", ())) if each["in"] == place]


def routes() -> Iterator[str]:
    yield table(
        ["Route", "Does", "Query"],
        (
            [f"`{route}`", each["summary"], code(one["name"] for one in parameters(each, "query"))]
            for route, each in operations()
        ),
    )


def request_headers() -> Iterator[str]:
    headers = (each for _, operation in operations() for each in parameters(operation, "header"))
    rows = {f"`{each['name']}`": each["description"] for each in headers}
    yield table(["Header", "Meaning"], sorted(rows.items()))


def call_statuses() -> Iterator[str]:
    rows = []
    for route in ("calls", "invoke"):
        replies = openapi()["paths"][f"/v1/functions/{{name}}/{route}"]["post"]["responses"]
        own = {status: each for status, each in replies.items() if "$ref" not in each}
        rows += [[f"`/{route}`", status, each["description"]] for status, each in own.items()]
    yield table(["Route", "Status", "Meaning"], rows)


def refusals() -> Iterator[str]:
    replies = (each for _, operation in operations() for each in operation["responses"].items())
    rows = {(status, resolved(each)["description"]) for status, each in replies if "$ref" in each}
    yield table(["Status", "Meaning"], sorted(rows))


def record() -> Iterator[str]:
    rows = key_rows(openapi()["components"]["schemas"]["Record"])
    yield table(["Key", "Type", "Meaning"], rows)


def key_rows(schema: dict[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for key, value in schema.get("properties", {}).items():
        forms = [resolved(each) for each in value.get("anyOf", [value])]
        types = " or ".join(name for form in forms for name in type_names(form))
        yield [f"`{prefix}{key}`", types, value.get("description", forms[0].get("description", ""))]
        yield from key_rows(forms[0], f"{prefix}{key}.")


def type_names(schema: dict[str, Any]) -> list[str]:
    if "enum" in schema:
        return [code(schema["enum"])]
    types = schema.get("type", "any")
    names = [types] if isinstance(types, str) else types
    return [schema.get("format", name) if name == "string" else name for name in names]


def metrics() -> Iterator[str]:
    rows = [
        row
        for file, text in sources().items()
        if file.parent.name == "metrics"
        for function in ast.walk(ast.parse(text))
        if isinstance(function, ast.FunctionDef)
        for row in metric_rows(function)
    ]
    gauges = find("metrics/_GAUGES").items()
    rows += [[f"`node_{name}`", "`node`", meaning] for name, (_, meaning, _) in gauges]
    for each in text_string_to_metric_families(find("process_metrics")().decode()):
        rows.append([f"`{each.samples[0].name.removeprefix('roost_')}`", "", each.documentation])
    yield table(["Metric", "Labels", "Meaning"], sorted(rows))


def metric_rows(function: ast.FunctionDef) -> Iterator[list[str]]:
    """A row for each call of `family` or `histogram`. The tests compare them with a server's."""
    variables = {
        ast.unparse(each.targets[0]): each.value
        for each in ast.walk(function)
        if isinstance(each, ast.Assign)
    }
    for call in ast.walk(function):
        match call:
            case ast.Call(
                ast.Name("family" | "histogram" as kind),
                [ast.Constant(name), ast.Constant(meaning), *_, samples],
            ):
                used = [each.id for each in ast.walk(samples) if isinstance(each, ast.Name)]
                labels = label_names([*(variables[n] for n in used if n in variables), samples])
                note = " A histogram." if kind == "histogram" else ""
                yield [f"`{name}`", code(dict.fromkeys(labels)), meaning + note]


def label_names(expressions: Iterable[ast.expr]) -> Iterator[str]:
    for node in (node for each in expressions for node in ast.walk(each)):
        match node:
            case ast.Call(ast.Name("labels"), _, keywords):
                yield from (each.arg for each in keywords)
            case ast.Call(ast.Name("by" | "_split"), [ast.Constant(label), *_]):
                yield label


def wait_causes() -> Iterator[str]:
    causes = find("api/_LIMITS") | {
        each.name: (each.what, each.remedy) for each in (find("api/BACKOFF"), find("api/PAUSE"))
    }
    rows = ([f"`{name}`", *words] for name, words in sorted(causes.items()))
    yield table(["Cause", "The call waits for", "Advice"], rows)


def hybrid_settings() -> Iterator[str]:
    rows = (
        [f"`{each.name}`", f"{each.default}", "{:,} to {:,}".format(*each.metadata["range"])]
        for each in dataclasses.fields(find("warmth/Hybrid"))
    )
    yield table(["Setting", "Default", "Range"], rows)


def packages() -> Iterator[str]:
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = next(each["layers"] for each in contracts["contracts"] if each["type"] == "layers")
    names = [name.strip() for layer in layers for name in layer.split("|")]
    texts = (sources().get(Path(n, "__init__.py")) or sources()[Path(f"{n}.py")] for n in names)
    jobs = (ast.get_docstring(ast.parse(text)).partition("\n\n")[0] for text in texts)
    yield table(["Package", "Job"], zip((f"`{name}`" for name in names), jobs, strict=True))


def call_states() -> Iterator[str]:
    yield f"```mermaid\n{find('scheduler/diagram')()}\n```"


PARTS = {
    part.__name__: part
    for part in (
        *(python_api, commands, limits, metrics, wait_causes, hybrid_settings),
        *(routes, request_headers, call_statuses, refusals, record, packages, call_states),
    )
}


def pages() -> dict[Path, str]:
    """The text that each page should have."""

    def filled(part: re.Match[str]) -> str:
        return "\n\n".join([part[1].rstrip(), *PARTS[part[2]](), part[3]])

    return {page: PART.sub(filled, page.read_text()) for page in (ROOT / "docs").rglob("*.md")}


if __name__ == "__main__":
    for page, text in pages().items():
        if text != page.read_text():
            page.write_text(text)
