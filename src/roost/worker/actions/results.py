"""How an action's call ends: with a result, an application error, or its developer's mistake."""

import json

from roost.model.actions.code import MAX_RESULT_BYTES
from roost.model.limits import over_limit
from roost.worker.results import BadResult

_SCALARS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
}


class ActionFailed(Exception):
    """The action could not start, or broke off."""

    def __init__(self, message: str, trace: str | None = None) -> None:
        super().__init__(message)
        self.trace = trace


class ApplicationError(Exception):
    """The action gave an `error`, which its caller gets as the result."""

    def __init__(self, error: object, trace: str | None = None) -> None:
        self.trace = trace
        self.payload = _dumps({"error": error})
        if len(self.payload) > MAX_RESULT_BYTES:
            error = _too_large(self.payload)
            self.payload = _dumps({"error": error})
        said = error.get("message") if isinstance(error, dict) else error
        super().__init__(said if said and isinstance(said, str) else _dumps(error).decode())


def encode(result: object) -> bytes:
    if not isinstance(result, dict | list | tuple):
        what = _SCALARS.get(type(result), f"a {type(result).__name__}")
        raise BadResult(f"the action did not return a dictionary or array, but {what}")
    if isinstance(result, dict) and "error" in result:
        raise ApplicationError(result["error"])
    data = _dumps(result)
    if len(data) > MAX_RESULT_BYTES:
        raise ApplicationError(_too_large(data))
    return data


def _too_large(data: bytes) -> str:
    return over_limit("the action's result takes", len(data), MAX_RESULT_BYTES)


def _dumps(value: object) -> bytes:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadResult(f"the action's result is not valid JSON: {error}") from None
    # Half of a surrogate pair has no UTF-8.
    return text.encode(errors="replace")
