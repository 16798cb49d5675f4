"""The description of an app's functions that a deploy stores."""

import inspect
import json
from collections.abc import Callable, Collection
from typing import Any

from roost.model.components import describe_host
from roost.model.errors import InvalidInput
from roost.sdk.context import context
from roost.sdk.decorator import is_async
from roost.sdk.definitions import check_is_outermost
from roost.sdk.function import Function
from roost.sdk.signatures import signature_of
from roost.worker.starting.schemas import describe_schemas

MAX_TEXT_CHARS = 300


def describe_app(
    functions: Collection[Function[..., Any]], fork_hazard: str | None, *, with_schemas: bool
) -> bytes:
    described = [describe_function(each) for each in functions]
    if context.components:
        described.append(describe_host(context.components))
    schemas = describe_schemas(functions) if with_schemas else ""
    manifest = {"functions": described, "fork_hazard": fork_hazard, "schemas": schemas}
    return json.dumps(manifest).encode()


def describe_function(function: Function[..., Any]) -> dict[str, Any]:
    check_is_outermost(function)
    try:
        signature = str(signature_of(function))
    except Exception:
        signature = "(...)"
    setup = function._setup
    if function._settings.get("schedule"):
        _check_needs_no_arguments(function, f"{function._name} has a schedule")
    for option, hook in (("setup", setup), ("teardown", function._teardown)):
        if hook is not None:
            _check_needs_no_arguments(
                hook, f"{function._name}'s {option} is called with no arguments"
            )
    summary = (inspect.getdoc(function._local) or "").partition("\n")[0]
    if interface := function._settings.get("web"):
        signature, summary = "", f"A web app ({interface.upper()})."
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
        signature_of(function).bind()
    except TypeError as error:
        raise InvalidInput(f"{why}, so its parameters need defaults: {error}") from None
    except ValueError:
        # It has no signature to check.
        pass


def _printable(text: str) -> str:
    return text[:MAX_TEXT_CHARS].encode(errors="backslashreplace").decode()
