"""The filters of a store's queries."""

from dataclasses import dataclass

from roost.model.calls import Status


@dataclass(frozen=True, slots=True)
class CallFilter:
    namespace: str
    # APP.FUNCTION, or APP for all its functions.
    function: str | None = None
    status: Status | None = None
    job: str | None = None
    parent: int | None = None
    before: int | None = None


@dataclass(frozen=True, slots=True)
class ActivationFilter:
    """Finished calls of OpenWhisk's actions and triggers."""

    namespace: str
    app: str | None = None
    first_id: int | None = None
    last_id: int | None = None
    finished_since: float | None = None


@dataclass(frozen=True, slots=True)
class LogFilter:
    namespace: str
    call: int | None = None
    function: str | None = None
    version: str | None = None
