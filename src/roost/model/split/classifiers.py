"""Coign's instance classifiers: what makes an instance of this run the same as one of an earlier.

A classifier describes an instance by the stack at its creation, and equal descriptors form one
classification. The planner and the running program share this code, and so agree on the names.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple, get_args

Classifier = Literal["incremental", "pcb", "st", "stcb", "ifcb", "epcb", "ib"]
CLASSIFIERS: tuple[Classifier, ...] = get_args(Classifier)
DEFAULT_CLASSIFIER: Classifier = "ifcb"
# Accuracy stops improving at about three, and each frame more lets a new scenario differ.
DEFAULT_DEPTH = 4
# The innermost frames that are ever looked at.
MAX_DEPTH = 64

Descriptor = tuple[str | int | tuple[str, str], ...]


class Frame(NamedTuple):
    """A function on the stack, and the instance in whose call it runs."""

    # Only tells instances of one run apart.
    instance: str
    kind: str
    classification: str
    function: str


def describe(
    classifier: Classifier, depth: int, kind: str, order: int, stack: Sequence[Frame]
) -> Descriptor:
    """Describe a new instance of class `kind`. `order` counts from 1; the stack is inner first.

    PCB has the class too, or one procedure that makes two classes would have them confused.
    """
    match classifier:
        case "incremental":
            return (order,)
        case "st":
            return (kind,)
        case "ib":
            return (kind, *(frame.classification for frame in stack[:1]))
        case "pcb":
            return (kind, *(frame.function for frame in stack[:depth]))
        case "ifcb":
            return (kind, *((f.classification, f.function) for f in stack[:depth]))
        case "stcb":
            return (kind, *(frame.kind for frame in _entries(stack)[:depth]))
        case "epcb":
            return (kind, *((f.classification, f.function) for f in _entries(stack)[:depth]))


def classification_of(descriptor: Descriptor, anchor: str | None) -> str:
    """Name a classification, alike in every process. Instances with other anchors differ."""
    return hashlib.blake2b(ascii((descriptor, anchor)).encode(), digest_size=6).hexdigest()


def needed_of(classifier: Classifier, depth: int, stack: Sequence[Frame]) -> Sequence[Frame]:
    """As much of a caller's stack as can matter to what its callee creates."""
    if classifier in ("pcb", "ifcb"):
        return stack[: depth - 1]
    return _entries(stack)[:depth] if classifier in ("stcb", "epcb") else ()


def _entries(stack: Sequence[Frame]) -> list[Frame]:
    """Of consecutive frames of one instance, the one through which it was entered."""
    return [list(frames)[-1] for _, frames in groupby(stack, lambda frame: frame.instance)]
