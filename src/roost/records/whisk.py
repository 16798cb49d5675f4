"""OpenWhisk's entities as they are stored: JSON by field name."""

from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from roost.model.actions.code import Packing


class Pair(Struct, omit_defaults=True):
    """A parameter or an annotation."""

    key: str
    value: Any = None
    # The parameter is an environment variable, and no argument.
    init: bool = False


class ActionLimits(Struct, frozen=True):
    timeout_ms: int = 60_000
    memory_mb: int = 256
    logs_mb: int = 10
    concurrency: int = 1


@dataclass(frozen=True, slots=True)
class Quota:
    """What a namespace's OpenWhisk actions and triggers may use."""

    calls_per_minute: int = 5000
    calls_in_flight: int = 1000
    fires_per_minute: int = 5000
    memory_mb: int = 512
    timeout_s: int = 300


@dataclass(frozen=True, slots=True)
class Exec:
    kind: str
    main: str | None = None
    image: str | None = None
    # The digest of the blob with its code.
    archive: str | None = None
    packing: Packing = "none"
    # A sequence's, each as /NAMESPACE/[PACKAGE/]NAME.
    components: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Named:
    namespace: str
    # An action's is [PACKAGE/]NAME.
    name: str
    version: str = "0.0.1"
    publish: bool = False
    updated_ms: int = 0
    annotations: tuple[Pair, ...] = ()
    parameters: tuple[Pair, ...] = ()

    def annotation(self, key: str) -> Any:
        return next((each.value for each in self.annotations if each.key == key), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Action(Named):
    exec: Exec
    limits: ActionLimits = field(default_factory=ActionLimits)
    # The id of the app's version that runs it. A sequence has none.
    runs_as: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Package(Named):
    # The namespace and name of the package that it stands for.
    binding: tuple[str, str] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Trigger(Named):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule(Named):
    # In the rule's own namespace.
    trigger: str
    # /NAMESPACE/[PACKAGE/]NAME
    action: str
    active: bool = True


@dataclass(slots=True)
class Alarm:
    namespace: str
    # Its trigger's.
    name: str
    feed: Literal["alarm", "interval", "once"]
    # The feed's parameters, as they were given.
    settings: dict[str, Any]
    created_at: float
    # Every firing up to this instant has been dealt with.
    through: float
    paused: bool = False
    fired: int = 0
    last_call: int | None = None


class Activation(Struct, omit_defaults=True):
    """What a call's record holds for OpenWhisk alone."""

    # NAMESPACE/[PACKAGE/]NAME of the action or trigger.
    path: str
    version: str
    # An action's kind, or `trigger`.
    kind: str
    limits: ActionLimits | None = None
    # NAMESPACE/NAME of the binding through which it was called.
    binding: str | None = None
    in_sequence: bool = False
    # Of a sequence, the ids of its steps; of a trigger, what came of its rules.
    logs: tuple[str, ...] = ()
