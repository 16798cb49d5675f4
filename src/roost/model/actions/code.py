"""An OpenWhisk action as a node sees it: an app with one function, which Roost itself supplies."""

from dataclasses import dataclass, field
from typing import Literal

from roost.model.limits import MB

# Begins the name of each action's app. A deployed app's name cannot have a colon.
APP_PREFIX = "wsk:"
ACTION_FUNCTION = "main"
# The `type` of the failure of an action that gave an `error`. The call's value is then the JSON
# object with that key.
APPLICATION_ERROR = "ApplicationError"
# The one file of an archive that Roost made itself.
CODE_FILE = "code"
MAX_RESULT_BYTES = MB

Packing = Literal["zip", "text", "bytes", "none"]


@dataclass(frozen=True, slots=True)
class ActionCode:
    """What the app's archive holds, and how to start it."""

    # /NAMESPACE/[PACKAGE/]NAME
    name: str
    # As `python:3.11`, `nodejs:20` or `blackbox`.
    kind: str
    # The archive is the user's own zip, or else has CODE_FILE with text or bytes, or nothing.
    packing: Packing
    main: str = "main"
    # Its `init` parameters.
    variables: dict[str, str] = field(default_factory=dict)
    provides_key: bool = False
    log_bytes: int = 10 * MB


def activation_id(call_id: int) -> str:
    return f"{call_id:032x}"
