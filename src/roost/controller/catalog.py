"""Apps and their versions: adding one, finding a function, and letting old ones go."""

import asyncio
import difflib
import hashlib
import hmac
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

from roost.bus.messages import Deployed, Load, Loaded, Retire
from roost.bus.transport import Bus
from roost.controller.cluster import Cluster
from roost.controller.settings import ControllerSettings
from roost.controller.variables import VariableStore
from roost.controller.vault import Vault
from roost.model.apps import Code, FunctionSpec, Manifest, Version
from roost.model.calls import DEFAULT_NAMESPACE, Failure
from roost.model.components import HOST_FUNCTION
from roost.model.errors import InvalidInput, LoadFailed, NotFound, Stopping, TooLarge, Unavailable
from roost.model.limits import MAX_FUNCTIONS_PER_APP
from roost.model.options import (
    FUNCTION_OPTIONS,
    check_function_name,
    check_image,
    check_labels,
    check_mounts,
    check_option,
    check_secret_names,
)
from roost.model.slo import check_utility
from roost.model.variables import Variables
from roost.store.records import Store

# Longer than a node's own limits on a build and an import, so reached only if its answer is lost.
LOAD_TIMEOUT_S = 2500
KEPT_DEPLOYS_PER_APP = 10
NODES_WAIT_S = 10.0


class Catalog:
    def __init__(
        self, settings: ControllerSettings, store: Store, bus: Bus, cluster: Cluster, secret: bytes
    ) -> None:
        self.versions: dict[str, Version] = {}
        self.current: dict[tuple[str, str], Version] = {}
        # When each version became current, if that was under this controller.
        self.released_at: dict[str, float] = {}
        self.variables = VariableStore(store)
        self.vault = Vault(store)
        self._settings = settings
        self._store = store
        self._bus = bus
        self._cluster = cluster
        self._secret = secret
        # Those being imported or warmed. They may not be stored yet, and must not be deleted.
        self._staged: set[str] = set()
        # By version: the node that was asked to import it, and its answer.
        self._replies: dict[str, tuple[str, asyncio.Future[Loaded]]] = {}
        # No longer wanted, but perhaps still loaded for calls that have not finished.
        self._superseded: set[str] = set()
        self._ended_runs: set[str] = set()

    async def restore(self) -> None:
        versions, current = await self._store.load_versions()
        self.versions = {version.id: version for version in versions}
        self.current = {(v.namespace, v.app): v for v in versions if v.id in current}
        self._ended_runs = {version.id for version in versions if version.embedded}
        await self.variables.restore()

    @asynccontextmanager
    async def staged(
        self, namespace: str, code: Code, variables: Variables, *, ephemeral: bool
    ) -> AsyncIterator[tuple[Version, bool]]:
        """Have a node import the code. The new version is dropped if the block fails.

        Gives the version, and whether its environment had to be built.
        """
        code = replace(code, version=os.urandom(6).hex())
        version = self.versions[code.version] = Version(
            namespace, code, time.time(), ephemeral=ephemeral
        )
        try:
            with self.revived(version):
                manifest, built = await self._describe(code, variables, ephemeral=ephemeral)
                functions = _checked_functions(manifest, code.app, allow_none=ephemeral)
                if ephemeral:
                    # A plan can make components of any of its classes.
                    functions.setdefault(HOST_FUNCTION, FunctionSpec(HOST_FUNCTION))
                version = replace(version, functions=functions, fork_hazard=manifest.fork_hazard)
                version = self.versions[version.id] = self.variables.take(version, variables)
                yield version, built
        except BaseException:
            del self.versions[version.id]
            self.variables.by_version.pop(version.id, None)
            raise

    @contextmanager
    def revived(self, version: Version) -> Iterator[None]:
        """Keep a version that is not current loaded, and unload it if the block fails."""
        self._staged.add(version.id)
        self._superseded.discard(version.id)
        try:
            yield
        except BaseException:
            self._superseded.add(version.id)
            raise
        finally:
            self._staged.discard(version.id)

    async def commit(self, version: Version) -> None:
        """Store it and, unless it is ephemeral, make it its app's current one."""
        await self.variables.save(version)
        await self._store.add_version(version)
        self.versions[version.id] = version
        if not version.ephemeral:
            if (old := self.current.get((version.namespace, version.app))) is not None:
                self.supersede(old.id)
            self.current[version.namespace, version.app] = version
            self.released_at[version.id] = self._settings.clock()

    async def withdraw(self, version: Version) -> None:
        await self._store.delete_app(version.namespace, version.app)
        del self.current[version.namespace, version.app]
        self.supersede(version.id)
        for name in self._cluster.by_name:
            self.tell_deployed(name)

    def tell_deployed(self, node: str) -> None:
        """Have a node delete the files of the apps that are no longer deployed."""
        staged = [self.versions[each] for each in self._staged if each in self.versions]
        coming = {(each.namespace, each.app) for each in staged if not each.ephemeral}
        self._bus.to_node(node, Deployed(frozenset(self.current.keys() | coming)))

    def on_loaded(self, message: Loaded) -> None:
        _, reply = self._replies.get(message.version, (None, None))
        if reply is not None and not reply.done():
            reply.set_result(message)

    def resolve(
        self, namespace: str, name: str, version_id: str | None = None
    ) -> tuple[Version, FunctionSpec]:
        app, _, function = name.partition(".")
        if version_id is None:
            version = self.current.get((namespace, app))
        else:
            version = self.versions.get(version_id)
            if version is None or (version.namespace, version.app) != (namespace, app):
                raise NotFound(f"the app {app!r:.80} has no version {version_id!r:.40}")
        if version is not None and function in version.functions:
            if version.has_variables and version.id not in self.variables.by_version:
                raise NotFound(_lacks_variables(version))
            spec = version.functions[function]
            if spec.secrets and (missing := self.vault.missing(version, spec)):
                raise InvalidInput(missing)
            return version, spec
        if version_id is not None:
            raise NotFound(
                f"importing {app} does not define a function {function!r:.140}, so its workers "
                "lack it. Define it at the top of a module that the app imports, and pass what it "
                "takes from around it as arguments"
            )
        known = [full_name for full_name, _, _ in self.deployed(namespace)]
        close = [each for each in known if each.endswith(f".{name}")]
        close = close or difflib.get_close_matches(name[:200], known, 1)
        hint = f"did you mean {close[0]}?" if close else "`roost functions` lists them"
        raise NotFound(f"no function {name!r:.200} is deployed; {hint}")

    def obstacle(self, version: Version, spec: FunctionSpec) -> str | None:
        """Why a function may not run: it would lack its environment variables, or a secret."""
        if version.has_variables and version.id not in self.variables.by_version:
            return _lacks_variables(version)
        return self.vault.missing(version, spec)

    def current_function(self, namespace: str, name: str) -> tuple[Version, FunctionSpec] | None:
        app, _, function = name.partition(".")
        version = self.current.get((namespace, app))
        spec = version.functions.get(function) if version else None
        return (version, spec) if version and spec else None

    def is_current(self, version: Version) -> bool:
        current = self.current.get((version.namespace, version.app))
        return current is not None and current.id == version.id

    def is_superseded(self, version: Version) -> bool:
        return version.id in self._superseded and not self.is_current(version)

    def staged_versions(self) -> set[str]:
        return set(self._staged)

    def deployed(self, namespace: str) -> Iterator[tuple[str, Version, FunctionSpec]]:
        for version in self.current.values():
            if version.namespace == namespace:
                for spec in version.functions.values():
                    yield f"{version.app}.{spec.name}", version, spec

    def credential(self, version_id: str) -> str:
        """The token of a version's workers, good only for its app."""
        signature = hmac.new(self._secret, version_id.encode(), hashlib.sha256).hexdigest()
        return f"worker.{version_id}.{signature}"

    def version_of(self, credential: str) -> Version | None:
        version_id = credential.removeprefix("worker.").partition(".")[0]
        version = self.versions.get(version_id)
        genuine = hmac.compare_digest(credential.encode(), self.credential(version_id).encode())
        return version if genuine else None

    def supersede(self, version_id: str) -> None:
        """Unload it once its calls have finished."""
        self._superseded.add(version_id)
        self.released_at.pop(version_id, None)

    def end_run(self, version_id: str) -> None:
        self.supersede(version_id)
        self._ended_runs.add(version_id)

    def has_ended(self, run: Version) -> bool:
        return run.id in self._ended_runs

    def finished_runs(self, created_before: float) -> set[str]:
        """The runs that have ended, and those so old that their command must have been killed."""
        return {
            version.id
            for version in self.versions.values()
            if version.ephemeral
            and (version.id in self._ended_runs or version.created_at < created_before)
        } - self._staged

    def retire_superseded(self, in_use: set[str]) -> None:
        for version_id in self._superseded - in_use:
            self._superseded.discard(version_id)
            self._retire(version_id)

    def expendable(self, created_before: float) -> set[str]:
        """The versions that may go once no record refers to them."""
        ids = self.finished_runs(created_before)
        newer: dict[tuple[str, str], int] = {}
        for version in reversed(self.versions.values()):
            if version.ephemeral:
                continue
            app = (version.namespace, version.app)
            newer[app] = newer.get(app, 0) + 1
            current = self.current.get(app)
            if current is None or (
                newer[app] > KEPT_DEPLOYS_PER_APP
                and version.id not in (current.id, current.previous)
            ):
                ids.add(version.id)
        return ids - self._staged

    async def delete(self, ids: set[str]) -> None:
        # Out of sight first, so that no call is accepted for one while the store works.
        for version_id in ids:
            del self.versions[version_id]
            self._ended_runs.discard(version_id)
            self._retire(version_id)
        await self._store.delete_versions(list(ids))
        await self.variables.delete(self.variables.by_version.keys() - self.versions.keys())

    def abandon_imports(self, error: Unavailable, node: str | None = None) -> None:
        for asked, reply in self._replies.values():
            if node in (None, asked) and not reply.done():
                reply.set_exception(error)

    async def _describe(
        self, code: Code, variables: Variables, *, ephemeral: bool
    ) -> tuple[Manifest, bool]:
        namespace = self.versions[code.version].namespace
        if self._settings.meeting is not None:
            # A controller that has just taken over has yet to hear from its nodes.
            await self._cluster.wait_for_a_node(NODES_WAIT_S)
        node = self._cluster.quietest(confined=namespace != DEFAULT_NAMESPACE)
        reply: asyncio.Future[Loaded] = asyncio.get_running_loop().create_future()
        self._replies[code.version] = (node.info.name, reply)
        keep_alive_s = self._settings.default_keep_alive_s(ephemeral=ephemeral)
        load = Load(
            code, self.credential(code.version), keep_alive_s, namespace, variables, not ephemeral
        )
        self._bus.to_node(node.info.name, load)
        try:
            loaded = await asyncio.wait_for(reply, LOAD_TIMEOUT_S)
        except TimeoutError:
            raise Unavailable(f"{node.info.name} did not answer when asked to import") from None
        finally:
            del self._replies[code.version]
        if loaded.failure is not None or loaded.manifest is None:
            failure = loaded.failure or Failure("crash", "its node described nothing")
            if failure.kind == "node_lost":
                raise Stopping(f"{node.info.name} was stopped while it imported {code.app}")
            raise LoadFailed(
                f"importing {code.app} failed:\n{describe_failure(failure)}{_hint(failure)}"
            )
        if node.has_zygotes and not loaded.manifest.fork_hazard:
            node.loaded.setdefault(code.version, 0)
        return loaded.manifest, loaded.built

    def _retire(self, version_id: str) -> None:
        for name in self._cluster.by_name:
            self._bus.to_node(name, Retire(version_id))


def describe_failure(failure: Failure) -> str:
    if failure.type is not None and failure.traceback is not None:
        return failure.traceback.rstrip()
    return "\n".join(filter(None, (failure.traceback, failure.message)))


def _lacks_variables(version: Version) -> str:
    if version.ephemeral:
        return f"that run of {version.app} has ended, and its environment is not kept"
    return (
        f"the environment variables or index settings of this version of {version.app} were lost "
        "with the store's key; deploy it again"
    )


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
        raise InvalidInput(f"{app} has no function; put @roost.function on one")
    if len(manifest.functions) > MAX_FUNCTIONS_PER_APP:
        raise TooLarge(
            f"{app} has {len(manifest.functions):,} functions, "
            f"over the limit of {MAX_FUNCTIONS_PER_APP:,}"
        )
    for spec in manifest.functions:
        check_function_name(spec.name)
        check_secret_names(spec.secrets)
        check_labels(spec.labels)
        check_labels([] if spec.input_at is None else [spec.input_at])
        check_image(spec.image)
        check_mounts(spec.mounts)
        check_utility(spec.utility)
        for option in FUNCTION_OPTIONS:
            check_option(option, getattr(spec, option))
    return {spec.name: spec for spec in manifest.functions}
