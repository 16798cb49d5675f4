"""Reading the signature of a user's function, whatever its annotations name."""

import inspect
import sys
from collections.abc import Callable


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """As `inspect.signature`, but annotations that cannot be evaluated are given as text.

    From Python 3.14 they are evaluated only when asked for, so a program that works may well name
    what it imports only under `TYPE_CHECKING`.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        try:
            return inspect.signature(function)
        except Exception:
            return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)
