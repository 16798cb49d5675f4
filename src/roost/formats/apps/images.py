"""The images that an app's functions name, read from its syntax without running it."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from roost.formats.apps.pysource import parse_or_empty
from roost.model.errors import InvalidInput
from roost.model.limits import MB
from roost.model.settings.options import check_image

# Larger files are generated, and parsing one takes a hundred times its size in memory.
MAX_SOURCE_BYTES = MB


def named_images(root: Path) -> list[str]:
    """List the images that the app's functions name by a string or a module's constant."""
    files = sorted(file for file in root.rglob("*.py") if file.is_file())
    sources = [file.read_bytes() for file in files if file.stat().st_size <= MAX_SOURCE_BYTES]
    values = [value for each in sources if b"image" in each for value in _image_values(each)]
    images = []
    for value in values:
        found: list[object]
        if isinstance(value, ast.Constant):
            found = [value.value]
        elif name := _last_name(value):
            found = [v for each in sources if name.encode() in each for v in _constants(each, name)]
        else:
            found = []
        for image in found:
            with suppress(InvalidInput):
                images.append(check_image(image))
    return list(dict.fromkeys(filter(None, images)))


def _image_values(source: bytes) -> Iterator[ast.expr]:
    for node in ast.walk(parse_or_empty(source)):
        # As the first argument, it is being given to `functools.partial`.
        if isinstance(node, ast.Call) and "function" in map(_last_name, [node.func, *node.args]):
            yield from (each.value for each in node.keywords if each.arg == "image")


def _constants(source: bytes, name: str) -> Iterator[object]:
    for node in parse_or_empty(source).body:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=target)], value=ast.Constant(value=value))
                | ast.AnnAssign(target=ast.Name(id=target), value=ast.Constant(value=value))
            ) if target == name:
                yield value


def _last_name(node: ast.expr) -> str | None:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)
