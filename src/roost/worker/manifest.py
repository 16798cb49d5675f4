"""The description of an app's functions that a deploy stores."""

import inspect
from typing import Any

from roost.sdk.function import Function

MAX_TEXT_CHARS = 300


def describe_function(function: Function[..., Any]) -> dict[str, Any]:
    try:
        signature = str(inspect.signature(function))
    except Exception:
        signature = "(...)"
    summary = (inspect.getdoc(function._local) or "").partition("\n")[0]
    return {
        "name": function._name,
        "signature": _printable(signature),
        "summary": _printable(summary),
        **function._settings,
    }


def _printable(text: str) -> str:
    return text[:MAX_TEXT_CHARS].encode(errors="backslashreplace").decode()
