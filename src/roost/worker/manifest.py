"""The description of an app's functions that a deploy stores."""

import inspect
import json
from collections.abc import Callable, Iterable
from typing import Any

from roost.model.errors import InvalidInput
from roost.sdk.decorator import is_async
from roost.sdk.function import Function

MAX_TEXT_CHARS = 300


def describe_app(functions: Iterable[Function[..., Any]], fork_hazard: str | None) -> bytes:
    described = [describe_function(each) for each in functions]
    return json.dumps({"functions": described, "fork_hazard": fork_hazard}).encode()


def describe_function(function: Function[..., Any]) -> dict[str, Any]:
    try:
        signature = str(inspect.signature(function))
    except Exception:
        signature = "(...)"
    setup = function._setup
    if function._settings.get("schedule"):
        _check_needs_no_arguments(function, f"{function._name} has a schedule")
    if setup is not None:
        _check_needs_no_arguments(setup, f"{function._name}'s setup is called with no arguments")
    summary = (inspect.getdoc(function._local) or "").partition("\n")[0]
    return {
        "name": function._name,
        "signature": _printable(signature),
        "summary": _printable(summary),
        "setup": setup and _printable(getattr(setup, "__name__", "setup")),
        "setup_is_async": is_async(setup),
        **function._settings,
    }


def _check_needs_no_arguments(function: Callable[..., Any], why: str) -> None:
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise InvalidInput(f"{why}, so its parameters need defaults: {error}") from None
    except ValueError:
        # It has no signature to check.
        pass


def _printable(text: str) -> str:
    return text[:MAX_TEXT_CHARS].encode(errors="backslashreplace").decode()
