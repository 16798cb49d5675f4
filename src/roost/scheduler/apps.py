"""Apps and their versions, which the scheduler reads and its shell keeps up to date.

The shell owns them because they change only after a write to the store, which the scheduler cannot
wait for.
"""

from roost.bus.messages import WorkerSpec
from roost.model.apps import FunctionSpec, Version, image_name
from roost.model.gpus import VISIBLE_DEVICES
from roost.model.limits import MB
from roost.model.settings.rate_limit import parse_rate_limit
from roost.policy.nodes.request import WorkerKind


class Apps:
    def __init__(self) -> None:
        self.versions: dict[str, Version] = {}
        # By namespace and app.
        self.current: dict[tuple[str, str], Version] = {}
        # When each version became current, if that happened under this controller.
        self.released_at: dict[str, float] = {}
        # Versions that are being imported or warmed. They may not be stored yet, and must not be
        # deleted.
        self.staged: set[str] = set()
        # Versions that have been replaced, but may still be loaded for unfinished calls.
        self.superseded: set[str] = set()

    def function(self, kind: WorkerKind) -> FunctionSpec:
        return self.versions[kind.version].functions[kind.function.partition(".")[2]]

    def current_function(self, namespace: str, name: str) -> tuple[Version, FunctionSpec] | None:
        app, _, function = name.partition(".")
        version = self.current.get((namespace, app))
        spec = version.functions.get(function) if version else None
        return (version, spec) if version and spec else None

    def is_current(self, version: Version) -> bool:
        current = self.current.get((version.namespace, version.app))
        return current is not None and current.id == version.id

    def is_superseded(self, version: Version) -> bool:
        return version.id in self.superseded and not self.is_current(version)

    def worker_spec(self, kind: WorkerKind, keep_alive_s: float | None) -> WorkerSpec:
        """What a node needs to start a worker. `Catalog` adds the secrets and variables."""
        version, function = self.versions[kind.version], self.function(kind)
        hazard = version.fork_hazard if function.fork else "it has fork=False"
        if function.gpus:
            # CUDA does not survive a fork, and reads its devices only once.
            hazard = "it has gpus="
        return WorkerSpec(
            version.code, "", function, kind.memory_mb, hazard, keep_alive_s=keep_alive_s,
            namespace=version.namespace, is_deployed=not version.ephemeral,
        )  # fmt: skip


def worker_kind(version: Version, spec: FunctionSpec, memory_mb: int | None) -> WorkerKind:
    variables = (*spec.secrets, *dict(spec.env), *([VISIBLE_DEVICES] if spec.gpus else []))
    return WorkerKind(
        version.id,
        f"{version.app}.{spec.name}",
        memory_mb,
        spec.cpu_cores,
        spec.fork and version.fork_hazard is None and not spec.gpus,
        image_name(version.id, variables, spec.setup and spec.name),
        spec.concurrency,
        spec.max_workers,
        spec.labels,
        bool(spec.image or spec.mounts),
        # Calls that overlap in a worker share its pools.
        follows_free_cores=spec.follows_free_cores and not spec.overlaps,
        input_at=spec.input_at,
        input_bytes=spec.input_mb and spec.input_mb * MB,
        rate_limit=parse_rate_limit(spec.rate_limit) if spec.rate_limit else None,
        gpus=spec.gpus,
        batch=spec.batch,
        streams=spec.streams,
        is_web=spec.web is not None,
    )


def shares_zygote(version: Version, spec: FunctionSpec) -> bool:
    """Whether the function forks from its app's zygote. Secrets, `env=` or a setup prevent that."""
    kind = worker_kind(version, spec, None)
    return kind.forks and kind.image == version.id
