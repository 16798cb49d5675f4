"""Roost runs Python functions on your own Linux machines and places them by what they use."""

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
from roost.sdk.call import Call
from roost.sdk.decorator import function
from roost.sdk.function import Function
from roost.sdk.inline import inline

__version__ = "0.1.0"

__all__ = [
    "Call",
    "Cancelled",
    "Function",
    "InvalidInput",
    "NotFound",
    "RemoteError",
    "RoostError",
    "SloRefused",
    "Unauthorized",
    "Unavailable",
    "function",
    "inline",
]
