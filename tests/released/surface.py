"""Everything that a user's program can rely on, one line an item, as `surface.txt` holds it.

A program written against a release works in every later one. So a line that has been released is
never changed or removed, and the snapshot is only ever added to:

    PYTHONPATH=tests .venv/bin/python -m released.surface

With `--afresh` it also drops lines, which is only for those that no release has had.

Each parameter, flag and key has a line of its own, so that a new one changes no other. What must
be given is on one line, so that a new demand does change it.
"""

import argparse
import inspect
import json
import re
from enum import Enum
from pathlib import Path
from unittest.mock import Mock

import typer

import roost
from monitoring.reading import documented
from roost.api.openapi.own import own_document
from roost.cli.main import build_app
from roost.components.calls.spawning import Spawned
from roost.openwhisk.routes.app import route_table
from roost.sdk.calls.inputs import Inputs
from roost.sdk.calls.mapping import Mapper, MapResults
from roost.sdk.function import MapOptions
from roost.worker.actions.runner import _NAMED

SNAPSHOT = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).parents[2]
SOURCE = Path(roost.__file__).parent


def present():
    parts = python_lines(), command_lines(), variable_lines(), route_lines(), monitoring_lines()
    return {line for part in parts for line in part}


def released():
    return set(SNAPSHOT.read_text("utf-8").splitlines())


def python_lines():
    """Submodules are private, and so are the constructors of `Call` and `Function`."""
    for name, item in {**vars(roost), "Executor": roost.Executor}.items():
        if name.startswith("_") or inspect.ismodule(item):
            continue
        yield f"python roost.{name}" + ("" if name in roost.__all__ else " is not in __all__")
        if isinstance(item, type):
            yield from _class_lines(f"roost.{name}", item)
        else:
            yield from _signature_lines(f"roost.{name}", item)
    yield f"python roost.__version__ is a {type(roost.__version__).__name__}"

    # What users are handed, though `roost` has no name for it.
    yield from _signature_lines("roost.Function.map(...).close", MapResults.close)
    yield from _signature_lines("COMPONENT.METHOD.spawn(...).result", Spawned.result)
    options = roost.component(type("Sample", (), {})).options
    yield from _signature_lines("COMPONENT_CLASS.options", options)
    defaults = {**inspect.signature(Mapper).parameters, **inspect.signature(Inputs).parameters}
    for name in ("return_exceptions", *MapOptions.__annotations__):
        yield f"python roost.Function.map and its kin take {name} = {defaults[name].default!r}"


def _class_lines(name, cls):
    for base in cls.__mro__[1:-1]:
        if base.__module__ == "builtins" or base.__name__ in roost.__all__:
            yield f"python {name} derives from {base.__name__}"
    if issubclass(cls, tuple):
        yield f"python {name} unpacks as {', '.join(cls._fields)}"
        instance = None
    elif issubclass(cls, Exception):
        if "__init__" in vars(cls):
            yield from _signature_lines(name, cls)
        instance = cls("message")
    elif cls is roost.Executor:
        yield from _signature_lines(name, cls)
        instance = cls()
    else:
        instance = roost.function(lambda: 0, name="f") if cls is roost.Function else cls("0")
    members = dict(getattr(instance, "__dict__", {}))
    for base in cls.__mro__:
        if base.__module__.startswith("roost"):
            members |= {member: getattr(cls, member) for member in vars(base) if member[0] != "_"}
    if "__call__" in vars(cls):
        yield from _signature_lines(f"{name}.__call__", cls.__call__)
    for member, value in members.items():
        if not member.startswith("_"):
            yield f"python {name}.{member}"
            if inspect.isfunction(value):
                yield from _signature_lines(f"{name}.{member}", value)


def _signature_lines(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = []
    for place, each in enumerate(parameters, 1):
        # A name that no caller can write is free to change.
        said = {
            each.POSITIONAL_ONLY: f"argument {place}",
            each.POSITIONAL_OR_KEYWORD: f"argument {place} or keyword {each.name}",
            each.KEYWORD_ONLY: f"keyword {each.name}",
            each.VAR_POSITIONAL: "further arguments",
            each.VAR_KEYWORD: "further keywords",
        }[each.kind]
        if each.default is not each.empty:
            said += f" = {each.default!r}"
        elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.append(said)
        yield f"python {name}() takes {said}"
    yield f"python {name}() needs {', '.join(required) or 'nothing'}"
    if inspect.iscoroutinefunction(function):
        yield f"python {name}() is awaited"


def command_lines(command=None, name="roost"):
    command = command or typer.main.get_command(build_app())
    required, place = [], 0
    for each in command.params:
        if each.hidden:
            continue
        if each.opts[0].startswith("-"):
            spellings = [*each.opts, *each.secondary_opts]
            value = "" if each.is_flag else " VALUE..." if each.multiple else " VALUE"
        else:
            place += 1
            spellings, value = [f"argument {place}"], "..." if each.nargs == -1 else ""
        default = each.default.value if isinstance(each.default, Enum) else each.default
        is_unset = default is None or default is False
        said = "" if is_unset else f" = {json.dumps(default, default=str)}"
        yield from (f"command {name}: {spelling}{value}{said}" for spelling in spellings)
        if each.envvar:
            yield f"command {name}: {spellings[0]} reads ${each.envvar}"
        if each.required:
            required.append(spellings[0])
    yield f"command {name}: needs {', '.join(required) or 'nothing'}"
    for word, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from command_lines(inner, f"{name} {word}")


def variable_lines():
    names = re.compile(r'"((?:ROOST|__OW|XDG|DOCKER)_[A-Z_]+)"').findall
    for file in SOURCE.rglob("*.py"):
        yield from (f"variable {name}" for name in names(file.read_text("utf-8")))
    yield from (f"variable __OW_{name.upper()}" for name in _NAMED)
    for file in [ROOT / "deploy/compose.yaml", *ROOT.glob("deploy/systemd/*.service")]:
        for name in re.findall(r"(?<!\$)\$\{?([A-Z][A-Z_0-9]+)", file.read_text("utf-8")):
            yield f"variable {name} in deploy/{file.relative_to(ROOT / 'deploy')}"


def route_lines():
    api = _Api(json.loads(own_document()))
    for path, operations in api.document["paths"].items():
        for method, operation in operations.items():
            name = f"route {re.sub(r'{[a-z_]+}', '*', path)} {method.upper()}"
            yield from (f"{name} {line}" for line in api.request_lines(operation))
            yield from (f"{name} {line}" for line in api.reply_lines(operation))
    for refusal in api.document["components"]["responses"].values():
        yield from (f"route refusal {line}" for line in api.content_lines(refusal))
    # OpenWhisk defines their bodies. The stored homes hold Roost to its replies.
    for path, handlers in route_table(Mock(), Mock()).items():
        yield from (f"route /api/v1/namespaces/*/{path} {method}" for method in handlers)


class _Api:
    def __init__(self, document):
        self.document = document

    def request_lines(self, operation):
        required = []
        for each in map(self._resolved, operation.get("parameters", ())):
            if each["in"] != "path":
                said = f"{each['in']} {each['name']}"
                yield from (f"takes {line}" for line in self._given(said, each["schema"]))
                required += [said] * each.get("required", False)
        body = self._resolved(operation.get("requestBody", {}))
        required += ["a body"] * body.get("required", False)
        for media_type, content in body.get("content", {}).items():
            yield f"takes {media_type}"
            yield from (f"takes {line}" for line in self._given("body", content.get("schema", {})))
            keys = self._resolved(content.get("schema", {})).get("required", ())
            required += [f"body.{key}" for key in keys]
        if operation.get("security") != []:
            required.append("a token")
        yield f"needs {', '.join(sorted(required)) or 'nothing'}"

    def reply_lines(self, operation):
        for status, reply in operation["responses"].items():
            yield f"gives {status}"
            if "$ref" not in reply:
                yield from (f"gives {status} {line}" for line in self.content_lines(reply))

    def content_lines(self, reply):
        yield from (f"header {name}" for name in reply.get("headers", ()))
        for media_type, content in reply.get("content", {}).items():
            yield media_type
            for key, forms in self._keys("body", content.get("schema", {})):
                types = {kind for form in forms for kind in _listed(form.get("type", ()))}
                yield f"{key}: {' or '.join(sorted(types)) or 'any'}"
                yield from (f"{key} may be {value}" for value in _values(forms))

    def _given(self, name, schema):
        for key, forms in self._keys(name, schema):
            defaults = [json.dumps(form["default"]) for form in forms if "default" in form]
            yield " = ".join([key, *defaults])
            yield from (f"{key} as {value}" for value in _values(forms))

    def _keys(self, name, schema):
        """The value and all within it, each with the forms that it can have."""
        forms = list(self._forms(schema))
        yield name, forms
        if any(form.get("x-unstable") for form in forms):
            return
        for form in forms:
            for key, inner in form.get("properties", {}).items():
                yield from self._keys(f"{name}.{key}", inner)
            for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
                if isinstance(form.get(keyword), dict):
                    yield from self._keys(name + step, form[keyword])

    def _forms(self, schema):
        yield (schema := self._resolved(schema))
        for keyword in ("anyOf", "oneOf", "allOf"):
            for inner in schema.get(keyword, ()):
                yield from self._forms(inner)

    def _resolved(self, item):
        if "$ref" not in item:
            return item
        _, _, kind, name = item["$ref"].split("/")
        beside = {key: value for key, value in item.items() if key != "$ref"}
        return self._resolved(self.document["components"][kind][name]) | beside


def _listed(value):
    return [value] if isinstance(value, str) else value


def _values(forms):
    return [json.dumps(value) for form in forms for value in form.get("enum", ())]


def monitoring_lines():
    """From the manual's tables, to which tests/monitoring holds the server."""
    for name, labels in documented("Metrics", column=1).items():
        yield f"metric roost_{name}"
        yield from (f"metric roost_{name} has the label {label}" for label in labels)
    for event, fields in documented("The log", column=2).items():
        yield f"log event {event}"
        yield from (f"log event {event} has the field {field}" for field in fields)


def main():
    parser = argparse.ArgumentParser(description="Add what is new to surface.txt.")
    parser.add_argument("--afresh", action="store_true", help="also drop what is gone")
    lines = present() | (set() if parser.parse_args().afresh else released())
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")


if __name__ == "__main__":
    main()
