"""Has a node import new code and describe it, which makes the code a version."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from roost.bus.messages import Load, Loaded
from roost.bus.supervision import report
from roost.bus.transport import Bus
from roost.controller.apps.catalog import Catalog
from roost.controller.settings import ControllerSettings
from roost.controller.shell import Shell
from roost.model.apps import Code, FunctionSpec, Manifest, Version
from roost.model.calls import DEFAULT_NAMESPACE, Failure, describe_failure
from roost.model.components import HOST_FUNCTION
from roost.model.errors import InvalidInput, LoadFailed, Stopping, TooLarge, Unavailable
from roost.model.limits import MAX_FUNCTIONS_PER_APP, MAX_SCHEMAS_BYTES
from roost.model.settings.options import (
    FUNCTION_OPTIONS,
    check_called_apps,
    check_function_name,
    check_image,
    check_labels,
    check_mounts,
    check_option,
    check_secret_names,
)
from roost.model.settings.slo import check_utility
from roost.model.settings.variables import Variables
from roost.policy.nodes.admission import SILENT_AFTER_S
from roost.policy.nodes.state import NodeState
from roost.scheduler.events import Imported

# Longer than a node's own limits on a build and an import, so reached only if its answer is lost.
LOAD_TIMEOUT_S = 2500
NODES_WAIT_S = 10.0


class Imports:
    def __init__(
        self, settings: ControllerSettings, shell: Shell, catalog: Catalog, bus: Bus
    ) -> None:
        self._settings = settings
        self._shell = shell
        self._catalog = catalog
        self._bus = bus
        # By version: the node that was asked to import it, and its answer.
        self._replies: dict[str, tuple[str, asyncio.Future[Loaded]]] = {}
        shell.message_handlers[Loaded] = self._on_loaded

    @asynccontextmanager
    async def staged(
        self, namespace: str, code: Code, variables: Variables, *, ephemeral: bool
    ) -> AsyncIterator[tuple[Version, bool]]:
        """Have a node import the code. The new version is dropped if the block fails.

        Gives the version, and whether its environment had to be built.
        """
        catalog = self._catalog
        code = replace(code, version=os.urandom(6).hex())
        version = catalog.versions[code.version] = Version(
            namespace, code, time.time(), ephemeral=ephemeral
        )
        try:
            with catalog.revived(version):
                manifest, built = await self._describe(code, variables, ephemeral=ephemeral)
                functions = _checked_functions(manifest, code.app, allow_none=ephemeral)
                if ephemeral:
                    # A plan can make components of any of its classes.
                    functions.setdefault(HOST_FUNCTION, FunctionSpec(HOST_FUNCTION))
                version = replace(version, functions=functions, fork_hazard=manifest.fork_hazard)
                if not ephemeral and len(manifest.schemas.encode()) <= MAX_SCHEMAS_BYTES:
                    version = replace(version, schemas=manifest.schemas)
                version = catalog.versions[version.id] = catalog.variables.take(version, variables)
                yield version, built
        except BaseException:
            del catalog.versions[version.id]
            catalog.variables.by_version.pop(version.id, None)
            raise

    def abandon(self, error: Unavailable, node: str | None = None) -> None:
        """Fail the imports that are under way on one node, or on all."""
        for asked, reply in self._replies.values():
            if node in (None, asked) and not reply.done():
                reply.set_exception(error)

    def _on_loaded(self, message: Loaded) -> None:
        node, reply = self._replies.get(message.version, ("", None))
        if reply is None or reply.done():
            return
        try:
            if message.manifest is not None:
                self._shell.ask(Imported(node, message.version, message.manifest, message.import_s))
        except Exception as error:
            message = Loaded(message.version, failure=report("controller", error))
        reply.set_result(message)

    async def _describe(
        self, code: Code, variables: Variables, *, ephemeral: bool
    ) -> tuple[Manifest, bool]:
        namespace = self._catalog.versions[code.version].namespace
        # A controller that has just taken over has yet to hear from its nodes.
        until_s = time.monotonic() + (0.0 if self._settings.meeting is None else NODES_WAIT_S)
        while not self._heard() and time.monotonic() < until_s:
            await asyncio.sleep(0.05)
        node = self._quietest(confined=namespace != DEFAULT_NAMESPACE).info.name
        reply: asyncio.Future[Loaded] = asyncio.get_running_loop().create_future()
        self._replies[code.version] = (node, reply)
        keep_alive_s = self._settings.default_keep_alive_s(ephemeral=ephemeral)
        credential = self._catalog.credential(code.version)
        load = Load(code, credential, keep_alive_s, namespace, variables, not ephemeral)
        self._bus.to_node(node, load)
        try:
            loaded = await asyncio.wait_for(reply, LOAD_TIMEOUT_S)
        except TimeoutError:
            raise Unavailable(f"{node} did not answer when asked to import") from None
        finally:
            del self._replies[code.version]
        if loaded.failure is not None or loaded.manifest is None:
            failure = loaded.failure or Failure("crash", "its node described nothing")
            if failure.kind == "node_lost":
                raise Stopping(f"{node} was stopped while it imported {code.app}")
            raise LoadFailed(
                f"importing {code.app} failed:\n{describe_failure(failure)}{_hint(failure)}"
            )
        return loaded.manifest, loaded.built

    def _quietest(self, *, confined: bool) -> NodeState:
        """The least busy node. With `confined`, nodes with the Docker sandbox are preferred."""
        if not (heard := self._heard()):
            raise Unavailable("the server has no node to import the app on; see `roost nodes`")
        if confined and any(node.info.sandbox == "docker" for node in heard):
            heard = [node for node in heard if node.info.sandbox == "docker"]
        heard = [node for node in heard if not node.report.disk_full] or heard
        return min(heard, key=lambda node: (node.draining, len(node.busy), len(node.loaded)))

    def _heard(self) -> list[NodeState]:
        since_s = time.monotonic() - SILENT_AFTER_S
        return [node for node in self._shell.view.nodes if node.heard_at_s >= since_s]


def _hint(failure: Failure) -> str:
    if failure.type == "ModuleNotFoundError":
        return "\nIf that is a package, list it in a requirements.txt beside the app."
    if failure.type == "KeyError" and "environ" in (failure.traceback or ""):
        return (
            "\nGive the whole app a variable with --env. A secret or an env= is there only for "
            "its own function: read it in that, or in its setup."
        )
    return ""


def _checked_functions(
    manifest: Manifest, app: str, *, allow_none: bool
) -> dict[str, FunctionSpec]:
    if not manifest.functions and not allow_none:
        raise InvalidInput(f"{app} has no function; put @roost.function on one, or use roost.web")
    if len(manifest.functions) > MAX_FUNCTIONS_PER_APP:
        raise TooLarge(
            f"{app} has {len(manifest.functions):,} functions, "
            f"over the limit of {MAX_FUNCTIONS_PER_APP:,}"
        )
    for spec in manifest.functions:
        check_function(spec)
    return {spec.name: spec for spec in manifest.functions}


def check_function(spec: FunctionSpec) -> None:
    check_function_name(spec.name)
    check_secret_names(spec.secrets)
    check_labels(spec.labels)
    check_called_apps(spec.calls)
    check_labels([] if spec.input_at is None else [spec.input_at])
    check_image(spec.image)
    check_mounts(spec.mounts)
    check_utility(spec.utility)
    for option in FUNCTION_OPTIONS:
        check_option(option, getattr(spec, option))
