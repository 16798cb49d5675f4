"""Adds to a version the functions whose code comes with their calls, as a script's does.

Such a function joins the version by name only, so a redefinition or a new closure needs no import
and no new worker. Importing the modules that it needs counts as its setup, so its workers are
forked with them and its profile leaves the import out.

A worker may add only functions without options. Otherwise it could give itself mounts or secrets
that its app was not deployed with.
"""

import asyncio
from dataclasses import replace
from itertools import count

from roost.controller.apps.catalog import Catalog
from roost.controller.apps.imports import check_function
from roost.model.apps import FunctionSpec, Version
from roost.model.components import HOST_FUNCTION
from roost.model.errors import Forbidden, InvalidInput, NotFound, TooLarge
from roost.model.limits import MAX_FUNCTIONS_PER_APP, MAX_IMPORT_CHARS, MAX_IMPORTS
from roost.model.settings.options import MAX_NAME_CHARS
from roost.model.settings.variables import decoded

# The options that a function inherits from the one that submits it, as a pool's processes would.
_SURROUNDINGS = ("secrets", "env", "labels", "image", "mounts", "calls")


class SentFunctions:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._adding = asyncio.Lock()

    async def add(
        self, version_id: str, spec: FunctionSpec, like: str | None, *, may_choose_options: bool
    ) -> str:
        """Add a function, and return its name. That gets a number if another function has it.

        With `like`, the function has no options but the `_SURROUNDINGS` of that function.
        """
        async with self._adding:
            if (version := self._catalog.versions.get(version_id)) is None:
                raise NotFound(f"no version {version_id!r:.40}")
            if like is not None:
                if like not in version.functions:
                    raise NotFound(f"{version.app} has no function {like!r:.140}")
                model = self._with_values(version, like)
                own = FunctionSpec(spec.name, follows_free_cores=True, imports=spec.imports)
                spec = replace(own, fuse=False, **{n: getattr(model, n) for n in _SURROUNDINGS})
            check_function(spec)
            if spec.name == HOST_FUNCTION and like is None and may_choose_options:
                # A script's components are in `__main__`, which no import has shown.
                if version.ephemeral and version.functions.get(HOST_FUNCTION) != spec:
                    await self._catalog.add_function(version, spec)
                return spec.name
            if spec.web or spec.setup or spec.name in (HOST_FUNCTION, "__main__"):
                raise InvalidInput(f"{spec.name} cannot be sent by value; use `roost deploy`")
            asked, spec = spec.name, replace(spec, by_value=True, schedule=None, min_warm=0)
            imports = [each for each in spec.imports if len(each) <= MAX_IMPORT_CHARS][:MAX_IMPORTS]
            spec, numbers = replace(spec, imports=()), count(2)
            while spec.name in version.functions:
                if replace(self._with_values(version, spec.name), imports=(), setup=None) == spec:
                    return spec.name
                spec = replace(spec, name=f"{asked[: MAX_NAME_CHARS - 5]}_{next(numbers)}")
            if like is None and not may_choose_options:
                raise Forbidden(
                    f"{asked} was made in a worker, which cannot add functions with options. "
                    "Submit a plain function to a roost.Executor instead"
                )
            if len(version.functions) >= MAX_FUNCTIONS_PER_APP:
                raise TooLarge(f"{version.app} has {MAX_FUNCTIONS_PER_APP:,} functions, the limit")
            spec = replace(spec, imports=tuple(imports), setup="imports" if imports else None)
            await self._catalog.add_function(version, spec)
            return spec.name

    def _with_values(self, version: Version, name: str) -> FunctionSpec:
        values = decoded(self._catalog.variables.own(version.id, name))
        return replace(version.functions[name], env=tuple(sorted(values.items())))
