"""Whether arguments that were pickled apart have an object in common.

Within one pickle such an object stays one object. Apart, a function that changed it through one
argument would not see the change in the other.
"""

import sys
from enum import Enum
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, NoneType

from roost.wire import large_values
from roost.wire.inputs import Input

SCALARS = frozenset({NoneType, bool, int, float, complex})
_IMMUTABLE = SCALARS | {str, bytes, tuple, frozenset, range, slice, Input}
_IMMUTABLE_PACKAGES = frozenset({"datetime", "decimal", "pyarrow", "re", "zoneinfo"})
_IMMUTABLE_CLASSES = (
    ("numpy", "bool_"),
    ("numpy", "dtype"),
    ("numpy", "number"),
    ("pandas", "Timestamp"),
    ("pandas.api.typing", "NaTType"),
    ("torch", "Size"),
    ("torch", "device"),
    ("torch", "layout"),
)
_PICKLED_BY_NAME = (type, FunctionType, BuiltinFunctionType, Enum)


class Contents:
    """The objects that a pickler has met."""

    def __init__(self) -> None:
        # They are kept, so that their ids stay theirs.
        self.objects: list[object] = []

    def overlaps(self, other: "Contents") -> bool:
        """Whether both have an object that can be changed."""
        if common := self._mutable.keys() & other._mutable.keys():
            common -= self._label_ids & other._label_ids
        return not all(_is_singleton(self._mutable[each]) for each in common)

    @cached_property
    def _mutable(self) -> dict[int, object]:
        kinds = {kind for kind in set(map(type, self.objects)) if _is_mutable(kind)}
        self.objects = [each for each in self.objects if type(each) in kinds]
        return {id(each): each for each in self.objects}

    @cached_property
    def _label_ids(self) -> frozenset[int]:
        """What pandas shares between frames by itself, and never changes."""
        if (pandas := sys.modules.get("pandas")) is None:
            return frozenset()
        fixed = (pandas.Index, pandas.api.extensions.ExtensionDtype)
        labels = [each for each in self.objects if isinstance(each, fixed)]
        met: list[object] = []
        large_values.dumps([labels, pandas.DataFrame(), pandas.Series()], met.append)
        return frozenset(map(id, met))


def _is_singleton(value: object) -> bool:
    """Whether a value is pickled as the name of a global, as compiled functions are."""
    try:
        return isinstance(value.__reduce_ex__(5), str)
    except Exception:
        return False


def _is_mutable(kind: type) -> bool:
    return not (
        kind in _IMMUTABLE
        or issubclass(kind, _PICKLED_BY_NAME)
        or any(
            issubclass(kind, getattr(sys.modules.get(module), name, ()))
            for module, name in _IMMUTABLE_CLASSES
        )
        or str(kind.__module__).partition(".")[0] in _IMMUTABLE_PACKAGES
    )
