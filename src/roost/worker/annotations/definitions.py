"""The named schemas that others refer to, as the components of an OpenAPI document."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Container
from typing import Any

Schema = dict[str, Any]

REFERENCE_PREFIX = "#/components/schemas/"


class Definitions:
    def __init__(self, *, of_results: bool = False) -> None:
        self.schemas: dict[str, Schema] = {}
        # A class may be written in another way than it is read.
        self.of_results = of_results
        self._names: dict[object, str] = {}

    def refer(self, owner: object, name: str, describe: Callable[[], Schema]) -> Schema:
        """A reference to the schema of `owner`, which is described once and may refer to itself."""
        if owner not in self._names:
            name = self._names[owner] = _free_name(name, self.schemas)
            self.schemas[name] = {}
            self.schemas[name] = describe()
        return {"$ref": REFERENCE_PREFIX + self._names[owner]}

    def adopt(self, schema: Schema, named: dict[str, Schema]) -> Schema:
        """Add the `named` schemas to which `schema` refers, and return it as it must then be.

        Equal ones are shared, and one whose name is taken by another gets a number.
        """
        tried: dict[str, set[str]] = {name: set() for name in named}
        while True:
            names: dict[str, str] = {}
            for name in named:
                names[name] = _free_name(name, {*tried[name], *names.values()})
            renamed_schema, renamed = _with_names((schema, named), names)
            clashes = [
                name
                for name, each in renamed.items()
                if self.schemas.get(names[name], each) != each
            ]
            if not clashes:
                self.schemas |= {names[name]: each for name, each in renamed.items()}
                return dict(renamed_schema)
            for name in clashes:
                tried[name].add(names[name])


def _free_name(wanted: str, taken: Container[str]) -> str:
    name = base = re.sub(r"[^\w-]", "_", wanted, flags=re.ASCII) or "_"
    number = 1
    while name in taken:
        name = f"{base}{(number := number + 1)}"
    return name


def _with_names(schemas: object, names: dict[str, str]) -> Any:
    def rename(found: re.Match[str]) -> str:
        name = json.loads(found[0]).removeprefix(REFERENCE_PREFIX)
        return json.dumps(REFERENCE_PREFIX + names.get(name, name))

    text = json.dumps(schemas, allow_nan=False)
    return json.loads(re.sub(rf'(?<!\\)"{REFERENCE_PREFIX}[^"]*"', rename, text))
