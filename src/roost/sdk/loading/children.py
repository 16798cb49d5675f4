"""Lets the processes that `multiprocessing` starts call the app's functions.

A fork inherits the context. With `spawn`, and with `forkserver`, which is the default from Python
3.14, a child is a new interpreter that has only what is pickled for it.
"""

from __future__ import annotations

from typing import Any

from roost.sdk.context import context
from roost.sdk.inline import InlineCalls
from roost.sdk.loading.patching import patch_on_import
from roost.sdk.loading.shadowing import aliased_paths, install_aliases


def share_context_with_children() -> None:
    patch_on_import({"multiprocessing.process": _attach})


def _attach(process: Any) -> None:
    # Each new Process copies this dict from its parent, and takes it along in its pickle. No public
    # hook does so, and a variable would hand the credential to every program that the app runs.
    process.current_process()._config["roost"] = _Inheritance()


class _Inheritance:
    """Pickles as the context is at that moment."""

    def __reduce__(self) -> tuple[object, ...]:
        address = context.address
        fields = {
            "app": context.app,
            "version": context.version,
            "is_script": context.is_script,
            "function": context.function,
            "address": address and address._replace(url=context.urls() or address.url),
            "call_id": context.task_call_id.get() or context.call_id,
            "attempt": context.task_attempt.get() or context.attempt,
            "relay": context.relay,
            "await_output": context.await_output,
        }
        return _inherit, (fields, InlineCalls.current is not None, aliased_paths)


def _inherit(fields: dict[str, object], is_inline: bool, aliased: list[str]) -> _Inheritance:
    if aliased:
        install_aliases(aliased)
    vars(context).update(fields)
    if is_inline:
        InlineCalls.current = InlineCalls()
    return _Inheritance()
