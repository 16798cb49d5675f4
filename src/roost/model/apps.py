"""An app's versions and their functions. All are stored by field name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from roost.model.actions.code import ACTION_FUNCTION, ActionCode

# In an app's archive: the folder of the files that Roost adds, and the lock in it.
GENERATED_FOLDER = ".roost"
LOCK_FILE = "pylock.toml"


@dataclass(frozen=True, slots=True)
class FunctionSpec:
    name: str
    signature: str = ""
    summary: str = ""
    memory_mb: int | None = None
    timeout_s: float | None = None
    retries: int = 0
    retry_backoff_s: float = 0.0
    cpu_cores: int = 1
    # Its `cpu_cores` was not given, so its threads follow the free cores.
    follows_free_cores: bool = False
    fork: bool = True
    secrets: tuple[str, ...] = ()
    # Names and values. A stored version has only the names: the values are kept as secrets are.
    env: tuple[tuple[str, str], ...] = ()
    schedule: str | None = None
    timezone: str = "UTC"
    # The name of its setup function, and whether that is `async def`.
    setup: str | None = None
    setup_is_async: bool = False
    min_warm: int = 0
    keep_alive_s: float | None = None
    max_workers: int | None = None
    concurrency: int = 1
    keep_payloads: bool = True
    # It runs only on nodes that have all of these.
    labels: tuple[str, ...] = ()
    # Either makes it need the Docker sandbox. A mount is HOST:CONTAINER, with :rw if writable.
    image: str | None = None
    mounts: tuple[str, ...] = ()
    fuse: bool = True
    slo: str | None = None
    # The name of a class of service, or the points of a curve.
    utility: str | tuple[tuple[float, float], ...] = "elastic"
    min_cores: float | None = None
    min_mb_per_s: float | None = None
    # The label of the nodes where its input lives.
    input_at: str | None = None
    input_mb: float | None = None
    # A job that would miss its SLO is refused, rather than served late.
    refuse_late: bool = False
    # The names of the exception classes that are retried, or None for all. Its workers decide.
    retry_on: tuple[str, ...] | None = None
    rate_limit: str | None = None
    # Whole devices for each worker, or a fraction of one.
    gpus: float = 0
    # The most items that it is given at once, and the longest that one may wait for others.
    batch: int | None = None
    batch_wait_s: float | None = None
    # Its calls can send streams. A generator's must, where one under a decorator need not.
    streams: bool = False
    generator: bool = False
    # The interface of a web app, and whether it serves requests that have no token.
    web: Literal["asgi", "wsgi"] | None = None
    public: bool = False
    # The other apps of its namespace that it may call.
    calls: tuple[str, ...] = ()
    # Importing the app does not define it. It was added later, and each call brings its code.
    by_value: bool = False
    # For such a function: the modules that its code needs. Importing them is its node's setup.
    imports: tuple[str, ...] = ()

    @property
    def overlaps(self) -> bool:
        """Whether the function's calls are tasks in one event loop, and are stopped one by one."""
        return self.concurrency > 1 or self.web is not None


def image_name(version: str, variables: Iterable[str], setup_of: str | None) -> str:
    """Name what a zygote has loaded: a version, a function's own variables, and its setup."""
    return ":".join((version, ",".join(sorted(set(variables))), setup_of or "")).rstrip(":")


@dataclass(frozen=True, slots=True)
class Manifest:
    """What importing an app revealed."""

    functions: tuple[FunctionSpec, ...] = ()
    fork_hazard: str | None = None
    # The JSON Schemas of the functions, as JSON. Not in their specs, which go to every worker.
    schemas: str = ""


@dataclass(frozen=True, slots=True)
class Requirements:
    """What an app's environment is built from."""

    # In the syntax of requirements.txt. Its paths are relative to `folder`.
    lines: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    python: str | None = None
    # Of the app's own files that the build reads: local packages, and the lock.
    local_digest: str = ""
    # The user's index settings, as uv's variables. They may hold passwords, so are never shown.
    index: dict[str, str] = field(default_factory=dict, repr=False)
    # The text of the user's own uv.toml, which may too.
    uv_config: str | None = field(default=None, repr=False)
    # The folder within the archive in which uv runs.
    folder: str = ""
    # That folder's pylock.toml is installed as it is, and must turn out to meet the lines.
    locked: bool = False


@dataclass(frozen=True, slots=True)
class CallersPython:
    """The interpreter of a script or a notebook, for workers on its own machine."""

    python: str
    # Its `sys.path`.
    search_path: tuple[str, ...]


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
    # None to run in the server's own environment.
    requirements: Requirements | None = None
    # For a detached run: the module whose `main` is to be callable.
    entry: str | None = None
    # For an OpenWhisk action, which has no modules.
    action: ActionCode | None = None
    # Within the archive: the app's own folder, and those that modules are imported from.
    folder: str = ""
    import_paths: tuple[str, ...] = ("",)
    interpreter: CallersPython | None = None


@dataclass(frozen=True, slots=True)
class Naming:
    """How to recognise a project among the apps of other names."""

    # A digest of the deploying machine's name and the project's path there.
    place: str
    # The names of its folders, which are an app's name where there is no project. Empty if its
    # user has chosen a name.
    former_names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Version:
    namespace: str
    code: Code
    created_at: float
    functions: dict[str, FunctionSpec] = field(default_factory=dict)
    fork_hazard: str | None = None
    ephemeral: bool = False
    # Its functions get environment variables, which are stored apart.
    has_variables: bool = False
    # Made on an embedded server, so its calls have nobody to return to after a restart.
    embedded: bool = False
    # The version that it replaced, to which a rollback returns.
    previous: str | None = None
    # That of its `Naming`, if it is a project.
    place: str | None = None
    # Those of its `Manifest`.
    schemas: str = ""

    @property
    def id(self) -> str:
        return self.code.version

    @property
    def app(self) -> str:
        return self.code.app

    @property
    def defined(self) -> dict[str, FunctionSpec]:
        """The functions that importing it defines, which alone can be called without their code."""
        return {name: spec for name, spec in self.functions.items() if not spec.by_value}


def action_function(action: ActionCode, memory_mb: int, timeout_s: float) -> FunctionSpec:
    summary = f"The OpenWhisk action {action.name} ({action.kind})."
    return FunctionSpec(ACTION_FUNCTION, "(value)", summary, memory_mb, timeout_s, fuse=False)
