"""Turns the words after `roost run APP` into the arguments of the app's `main`."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from enum import Enum
from inspect import Parameter
from pathlib import Path
from typing import Any

from roost.model.errors import InvalidInput
from roost.sdk.signatures import signature_of

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_CONVERTERS: dict[str, Callable[[str], object]] = {
    "int": int,
    "float": float,
    "bool": lambda word: _TRUTH[word.lower()],
    "str": str,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "Path": Path,
    "PosixPath": Path,
}
_UNTYPED = ("Any", "object", "NoneType", "type", "PathLike")
_LIST = re.compile(r"(?:\w+\.)*(?:[lL]ist|Sequence)\[(.*)\]")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def bind_arguments(main: Callable[..., Any], words: list[str]) -> inspect.BoundArguments:
    """Fill main's parameters in order, or by `--name VALUE`. A `main()` has only `sys.argv`."""
    signature = signature_of(main)
    parameters = [_evaluated(each, main) for each in signature.parameters.values()]
    if not parameters:
        return signature.bind()
    if len(parameters) == 1 and parameters[0].name == "argv":
        return signature.bind(*(words if parameters[0].kind in _VARIADIC else [words]))
    if words in (["--help"], ["-h"]):
        print(f"main{signature}\n\n{inspect.getdoc(main) or ''}".rstrip())
        raise SystemExit(0)
    try:
        positional, named = _split(parameters, words)
        slots = [each for each in parameters if each.kind <= Parameter.VAR_POSITIONAL]
        if slots and slots[-1].kind is Parameter.VAR_POSITIONAL:
            slots += slots[-1:] * len(positional)
        converted = [_convert(slot, word) for slot, word in zip(slots, positional, strict=False)]
        return signature.bind(*converted, *positional[len(slots) :], **named)
    except TypeError as error:
        raise InvalidInput(f"main{signature}: {error}") from None


def _evaluated(parameter: Parameter, main: Callable[..., Any]) -> Parameter:
    """Evaluate an annotation that is text, unless it names what only a type checker sees."""
    if isinstance(parameter.annotation, str):
        with suppress(Exception):
            names = inspect.unwrap(main).__globals__
            return parameter.replace(annotation=eval(parameter.annotation, names))
    return parameter


def _split(parameters: list[Parameter], words: list[str]) -> tuple[list[str], dict[str, object]]:
    by_name = {each.name: each for each in parameters if each.kind not in _VARIADIC}
    takes_rest = any(each.kind is Parameter.VAR_POSITIONAL for each in parameters)
    positional: list[str] = []
    named: dict[str, object] = {}
    remaining = iter(words)
    for word in remaining:
        option, has_value, value = word.partition("=")
        name = option.removeprefix("--").replace("-", "_")
        flag = by_name.get(name) or by_name.get(name.removeprefix("no_"))
        if word == "--":
            positional += remaining
        elif not word.startswith("--") or (flag is None and takes_rest):
            positional.append(word)
        elif flag is not None and _type_name(flag) == "bool" and not has_value:
            named[flag.name] = flag.name == name
        elif name not in by_name:
            raise TypeError(f"no parameter for {option}; Roost's own options go before APP")
        elif (given := value if has_value else next(remaining, None)) is None:
            raise TypeError(f"{option} needs a value")
        else:
            converted, earlier = _convert(by_name[name], given), named.get(name)
            both_lists = isinstance(earlier, list) and isinstance(converted, list)
            named[name] = earlier + converted if both_lists else converted  # type: ignore[operator]
    return positional, named


def _type_name(parameter: Parameter) -> str:
    """Name a parameter's type, so that an annotation that is only text serves too."""
    annotation = parameter.annotation
    if annotation is Parameter.empty:
        annotation = type(parameter.default)
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    if "Optional[" in text:
        text = text.partition("Optional[")[2].removesuffix("]")
    text = text.replace("| None", "").strip()
    if listed := _LIST.fullmatch(text):
        return f"list[{listed[1].rpartition('.')[2]}]"
    return text.rpartition(".")[2]


def _convert(parameter: Parameter, word: str) -> object:
    kind, annotation = _type_name(parameter), parameter.annotation
    listed = _LIST.fullmatch(kind)
    name = listed[1] if listed else kind
    convert = _CONVERTERS.get(name)
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        convert = {str(each.value): each for each in annotation}.__getitem__
    if convert is None and name.isidentifier() and name not in _UNTYPED:
        # Passing the word as it is would be a wrong value that nothing complains of.
        raise TypeError(f"a word cannot be made a {name}; give {parameter.name} the type str")
    try:
        value = (convert or str)(word)
    except (ValueError, KeyError):
        raise TypeError(f"{parameter.name} must be of type {kind}, not {word!r:.60}") from None
    return [value] if listed else value
