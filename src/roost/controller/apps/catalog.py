"""The catalog of apps and versions: storing them, finding functions, and deleting old ones."""

import difflib
import hashlib
import hmac
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import structs

from roost.bus.messages import Deployed, Retire, ToNode, WorkerSpec
from roost.controller.apps.variables import VariableStore
from roost.controller.apps.vault import Vault
from roost.controller.settings import ControllerSettings
from roost.model.apps import FunctionSpec, Version
from roost.model.errors import InvalidInput, NotFound
from roost.policy.nodes.request import WorkerKind
from roost.scheduler.apps import Apps
from roost.store.sql import Store

KEPT_DEPLOYS_PER_APP = 10


class Catalog(Apps):
    def __init__(
        self,
        settings: ControllerSettings,
        store: Store,
        broadcast: Callable[[ToNode], None],
        secret: bytes,
    ) -> None:
        """`broadcast` sends a message to every node."""
        super().__init__()
        self.variables = VariableStore(store)
        self.vault = Vault(store)
        self._settings = settings
        self._store = store
        self._broadcast = broadcast
        self._secret = secret
        self._ended_runs: set[str] = set()

    async def restore(self) -> None:
        versions, current = await self._store.load_versions()
        self.versions = {version.id: version for version in versions}
        self.current = {(v.namespace, v.app): v for v in versions if v.id in current}
        self._ended_runs = {version.id for version in versions if version.embedded}
        await self.variables.restore()

    @contextmanager
    def revived(self, version: Version) -> Iterator[None]:
        """Keep a version that is not current loaded during the block, and unload it on failure."""
        self.staged.add(version.id)
        self.superseded.discard(version.id)
        try:
            yield
        except BaseException:
            self.superseded.add(version.id)
            raise
        finally:
            self.staged.discard(version.id)

    async def commit(self, version: Version) -> None:
        """Store a version and, unless it is a run's, make it its app's current one."""
        await self.variables.save(version)
        await self._store.add_version(version)
        self.versions[version.id] = version
        if not version.ephemeral:
            if (old := self.current.get((version.namespace, version.app))) is not None:
                self.supersede(old.id)
            self.current[version.namespace, version.app] = version
            self.released_at[version.id] = self._settings.clock()

    async def add_function(self, version: Version, spec: FunctionSpec) -> None:
        if missing := self.vault.missing(version, spec):
            raise InvalidInput(missing)
        if version.has_variables and version.id not in self.variables.by_version:
            raise NotFound(_lacks_variables(version))
        version = self.variables.add(version, spec)
        if spec.env:
            await self.variables.save(version)
        await self._store.update_version(version)
        # It may have been deleted meanwhile.
        if version.id in self.versions:
            self.versions[version.id] = version
        if self.is_current(version):
            self.current[version.namespace, version.app] = version

    async def withdraw(self, version: Version) -> None:
        await self._store.delete_app(version.namespace, version.app)
        del self.current[version.namespace, version.app]
        self.supersede(version.id)
        self._broadcast(self.deployed_apps())

    def deployed_apps(self) -> Deployed:
        """The list of deployed apps, by which a node deletes the files of all others."""
        staged = [self.versions[each] for each in self.staged if each in self.versions]
        coming = {(each.namespace, each.app) for each in staged if not each.ephemeral}
        return Deployed(frozenset(self.current.keys() | coming))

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
        spec = version and version.functions.get(function)
        if version and spec and not (spec.by_value and version_id is None):
            if version.has_variables and version.id not in self.variables.by_version:
                raise NotFound(_lacks_variables(version))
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
        """Why a function cannot run for lack of its variables or a secret, or None if it can."""
        if version.has_variables and version.id not in self.variables.by_version:
            return _lacks_variables(version)
        return self.vault.missing(version, spec)

    def worker_spec(self, kind: WorkerKind, keep_alive_s: float | None) -> WorkerSpec:
        version, function = self.versions[kind.version], self.function(kind)
        return structs.replace(
            super().worker_spec(kind, keep_alive_s),
            credential=self.credential(version.id),
            secrets=self.vault.values(version.namespace, function),
            variables=self.variables.shared(version.id),
            env=self.variables.own(version.id, function.name),
            obstacle=self.obstacle(version, function),
        )

    def deployed(self, namespace: str) -> Iterator[tuple[str, Version, FunctionSpec]]:
        for version in self.current.values():
            if version.namespace == namespace:
                for spec in version.defined.values():
                    yield f"{version.app}.{spec.name}", version, spec

    def credential(self, version_id: str) -> str:
        """The token of a version's workers, good for its app and for its `called_apps`."""
        signature = hmac.new(self._secret, version_id.encode(), hashlib.sha256).hexdigest()
        return f"worker.{version_id}.{signature}"

    def version_of(self, token: str) -> Version | None:
        credential = token.partition("/")[0]
        version_id = credential.removeprefix("worker.").partition(".")[0]
        version = self.versions.get(version_id)
        genuine = hmac.compare_digest(credential.encode(), self.credential(version_id).encode())
        return version if genuine else None

    def called_apps(self, version: Version, token: str) -> tuple[str, ...]:
        """The `calls` of the function whose name a worker has added to its credential, in hex.

        That name needs no signature, since a worker can have any function of its app run a pickle.
        """
        try:
            spec = version.functions.get(bytes.fromhex(token.partition("/")[2]).decode())
        except ValueError:
            return ()
        return spec.calls if spec else ()

    def supersede(self, version_id: str) -> None:
        """Mark a version to be unloaded once its calls have finished."""
        self.superseded.add(version_id)
        self.released_at.pop(version_id, None)

    def retire_after_use(self, version: Version) -> None:
        """Have an old version unloaded again after a late call has loaded it."""
        if self.has_ended(version) if version.ephemeral else not self.is_current(version):
            self.supersede(version.id)

    def end_run(self, version_id: str) -> None:
        self.supersede(version_id)
        self._ended_runs.add(version_id)

    def has_ended(self, run: Version) -> bool:
        return run.id in self._ended_runs

    def finished_runs(self, created_before: float) -> set[str]:
        """The runs that have ended, or are so old that their command must have been killed."""
        return {
            version.id
            for version in self.versions.values()
            if version.ephemeral
            and (version.id in self._ended_runs or version.created_at < created_before)
        } - self.staged

    def retire_superseded(self, in_use: set[str]) -> None:
        for version_id in self.superseded - in_use:
            self.superseded.discard(version_id)
            self._broadcast(Retire(version_id))

    def expendable(self, created_before: float) -> set[str]:
        """The versions that may be deleted once no record refers to them."""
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
        return ids - self.staged

    async def delete(self, ids: set[str]) -> None:
        # Removed from memory first, so that no call is accepted for one while the store works.
        for version_id in ids:
            del self.versions[version_id]
            self._ended_runs.discard(version_id)
            self._broadcast(Retire(version_id))
        await self._store.delete_versions(list(ids))
        await self.variables.delete(self.variables.by_version.keys() - self.versions.keys())


def _lacks_variables(version: Version) -> str:
    if version.ephemeral:
        return f"that run of {version.app} has ended, and its environment is not kept"
    return (
        f"the environment variables or index settings of this version of {version.app} were lost "
        "with the store's key; deploy it again"
    )
