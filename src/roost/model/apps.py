"""An app's versions and their functions."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class FunctionSpec:
    name: str
    signature: str = ""
    summary: str = ""
    memory_mb: int | None = None
    timeout_s: float | None = None
    retries: int = 0
    cpu_cores: int = 1
    fork: bool = True


@dataclass(frozen=True, slots=True)
class Manifest:
    """What importing an app revealed."""

    functions: tuple[FunctionSpec, ...] = ()
    fork_hazard: str | None = None


@dataclass(frozen=True, slots=True)
class Code:
    """What a node needs to import one version."""

    version: str
    app: str
    archive: str
    modules: tuple[str, ...]
    # `roost run` sets these two, so that relative paths and tracebacks mean what they do locally.
    cwd: str | None = None
    origin: str | None = None


@dataclass(frozen=True, slots=True)
class Version:
    namespace: str
    code: Code
    created_at: float
    functions: dict[str, FunctionSpec] = field(default_factory=dict)
    fork_hazard: str | None = None
    ephemeral: bool = False
    # Made on an embedded server, so its calls have nobody to return to after a restart.
    embedded: bool = False

    @property
    def id(self) -> str:
        return self.code.version

    @property
    def app(self) -> str:
        return self.code.app
