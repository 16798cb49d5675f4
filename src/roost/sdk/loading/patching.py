"""Patching a module when the app imports it, so that an app which never does pays nothing."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Patch = Callable[[Any], None]


def patch_on_import(patches: dict[str, Patch]) -> None:
    """Apply each patch to the module of that name, now if it is loaded and else when it is."""
    for name, patch in patches.items():
        if name in sys.modules:
            patch(sys.modules[name])
    sys.meta_path.insert(0, _Finder(patches))


class _Finder:
    def __init__(self, patches: dict[str, Patch]) -> None:
        self._patches = patches

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = _Loader(spec.loader, self._patches[name])  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, real: Any, patch: Patch) -> None:
        self._real = real
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        # An app may have a module of its own under the same name, with nothing in it to patch.
        try:  # noqa: SIM105 (contextlib is slow to import)
            self._patch(module)
        except AttributeError:
            pass
