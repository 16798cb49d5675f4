"""Roost runs Python functions on your own Linux machines and places them by what they use."""

import sys

# `python -m roost` must not take the files in the working directory for modules that it needs.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] == "roost" and not sys.flags.safe_path:
    del sys.path[0]

import typing

from roost.components.classes import component
from roost.components.nodes import nodes
from roost.components.prefetching import prefetch
from roost.components.steering import free, move, named_components, where
from roost.model.components import Node
from roost.model.errors import (
    Cancelled,
    InvalidInput,
    NotFound,
    RemoteError,
    RoostError,
    SloRefused,
    Unauthorized,
    Unavailable,
)
from roost.model.release import __version__ as __version__
from roost.sdk.call import Call
from roost.sdk.current import current_call
from roost.sdk.decorator import function
from roost.sdk.function import Function
from roost.sdk.inline import inline
from roost.sdk.job import Job
from roost.sdk.ref import Ref, put
from roost.sdk.web import web

if typing.TYPE_CHECKING:
    from roost.sdk.executor import Executor
else:

    def __getattr__(name):
        # It needs `concurrent.futures` and the HTTP client, which most workers never load.
        if name != "Executor":
            raise AttributeError(f"module 'roost' has no attribute {name!r}", name=name)
        from roost.sdk.executor import Executor

        return Executor


__all__ = [
    "Call",
    "Cancelled",
    "Executor",
    "Function",
    "InvalidInput",
    "Job",
    "Node",
    "NotFound",
    "Ref",
    "RemoteError",
    "RoostError",
    "SloRefused",
    "Unauthorized",
    "Unavailable",
    "component",
    "current_call",
    "free",
    "function",
    "inline",
    "move",
    "named_components",
    "nodes",
    "prefetch",
    "put",
    "web",
    "where",
]
