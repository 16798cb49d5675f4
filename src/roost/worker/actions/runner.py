"""An action as a worker's one function: its loading, its variables and its calls."""

import os
import time
from typing import Any, Protocol

from roost.model.actions.code import APPLICATION_ERROR, ActionCode, activation_id
from roost.sdk.context import context
from roost.wire.workers.protocol import FAILED, JSON, PICKLE
from roost.wire.workers.reading import Reading
from roost.worker import failures
from roost.worker.actions import results
from roost.worker.actions.results import ActionFailed, ApplicationError
from roost.worker.runner import Ending, Runner

_NAMED = ("namespace", "action_name", "action_version", "transaction_id")


class Runtime(Protocol):
    def start(self, memory_mb: int | None) -> None:
        """Start the runtime in a new worker, before that is ready."""

    def run(self, value: object, variables: dict[str, str | None]) -> object:
        """Run the action once. A variable that is None is to be unset."""

    def complete(self, reading: Reading) -> Reading:
        """Add to a reading what the worker's meter cannot see of the last call."""


class Action:
    """An action's code in a worker. Making one does all that can be done before a fork."""

    def __init__(self, root: str, fields: dict[str, Any]) -> None:
        code = ActionCode(**fields)
        self._own = _settable(code.variables) | _platform_variables(code)
        self._changed: dict[str, str | None] = {}
        os.environ.update(self._own)
        self._before = dict(os.environ)
        self.runtime = _load(code, root)

    def start(self, memory_mb: int | None, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self.runtime.start(memory_mb)

    def __call__(self, *args: object, **call: Any) -> object:
        if args or call.keys() - {"variables"} != {"value", *_NAMED}:
            raise ActionFailed("this is an OpenWhisk action; invoke it through /api/v1")
        # The action's own outrank those of its packages, which last for one call.
        given = _settable(call.get("variables") or {})
        given = {name: text for name, text in given.items() if name not in self._own}
        variables = self._changed | given
        self._changed = {name: self._before.get(name) for name in given}
        variables |= {f"__OW_{name.upper()}": str(call[name]) for name in _NAMED}
        variables["__OW_ACTIVATION_ID"] = activation_id(context.call_id or 0)
        variables["__OW_DEADLINE"] = str(int((time.time() + self._timeout_s) * 1000))
        return self.runtime.run(call["value"], variables)


class ActionRunner(Runner):
    _takes_files = True

    @staticmethod
    def _encode(value: object, reply: int) -> tuple[int, bytes, bytes]:
        return JSON, results.encode(value), b""

    def _send(self, call_id: int, ending: Ending, reading: Reading, flags: int = 0) -> bool:
        assert isinstance(self.function, Action)
        return super()._send(call_id, ending, self.function.runtime.complete(reading), flags)

    def _failed(self, error: BaseException, reply: int) -> Ending:
        if isinstance(error, ApplicationError):
            note = failures.describe("exception", str(error), APPLICATION_ERROR, error.trace)
            return FAILED, JSON, error.payload, note
        if isinstance(error, ActionFailed):
            return FAILED, PICKLE, b"", failures.describe("crash", str(error), None, error.trace)
        return super()._failed(error, JSON)


def describe_failed_init(error: BaseException) -> bytes:
    if isinstance(error, MemoryError):
        return failures.describe("memory", "the action ran out of memory while it was initialised")
    trace = error.trace if isinstance(error, ActionFailed) else None
    return failures.describe("crash", f"the action could not be initialised: {error}", None, trace)


def _load(code: ActionCode, root: str) -> Runtime:
    if code.kind.startswith("nodejs"):
        from roost.worker.actions.node import NodeAction

        return NodeAction(code, root)
    from roost.worker.actions.python import PythonAction

    return PythonAction(code, root)


def _platform_variables(code: ActionCode) -> dict[str, str]:
    assert context.address is not None
    variables = {
        # The invoker has set it where the action must go through a relay.
        "__OW_API_HOST": os.environ.get("__OW_API_HOST") or context.address.url.partition(",")[0],
        "__OW_NAMESPACE": code.name.split("/")[1],
        "__OW_ACTION_NAME": code.name,
    }
    if code.provides_key:
        variables["__OW_API_KEY"] = f"{context.version}:{context.address.token}"
    return variables


def _settable(variables: dict[str, str]) -> dict[str, str]:
    for name, text in variables.items():
        if not name or "=" in name or "\0" in name + text:
            raise ActionFailed(f"the init parameter {name!r:.80} cannot be an environment variable")
    return variables
