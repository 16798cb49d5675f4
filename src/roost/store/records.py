"""A call as it is stored, and the interface of a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from msgspec import Struct

from roost.model.apps import Version
from roost.model.calls import Encoding, Failure, LogChunk, Payload, Start, Status, Timing
from roost.model.nodes import Placement
from roost.model.usage import Usage
from roost.policy.nodes.profile import Profile

LISTED_RESULT_BYTES = 4096


class Record(Struct, omit_defaults=True):
    """Stored as MessagePack by field name: a new field needs a default, and no migration."""

    id: int
    namespace: str
    # APP.FUNCTION
    function: str
    version: str
    created_at: float
    # The encoding in which the caller wants the result.
    reply: Encoding
    # `running` from the moment a node is chosen, since from then on it may have begun.
    status: Status = "queued"
    job: str | None = None
    parent: int | None = None
    depth: int = 0
    memory_mb: int | None = None
    timeout_s: float | None = None
    retries: int = 0
    attempts: int = 0
    started_at: float | None = None
    finished_at: float | None = None
    failure: Failure | None = None
    # (node, kind, message) of the attempts that were retried.
    earlier: tuple[tuple[str | None, str, str], ...] = ()
    node: str | None = None
    start: Start | None = None
    start_reason: str | None = None
    timing: Timing | None = None
    usage: Usage | None = None
    placement: Placement | None = None
    # The last decision that kept it, or the call ahead of it, waiting.
    held: Placement | None = None

    @property
    def is_final(self) -> bool:
        return self.status not in ("queued", "running")


class StoredCall(Struct):
    """A record with its payloads. Queries leave out the arguments, which only a restart needs."""

    record: Record
    arguments: Payload | None = None
    # The result, or the pickled exception.
    value: Payload | None = None
    # The JSON view of a pickled result.
    view: bytes | None = None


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
class LogFilter:
    namespace: str
    call: int | None = None
    function: str | None = None
    version: str | None = None


class Batch(NamedTuple):
    """What one commit writes. Profiles are keyed by namespace and function."""

    calls: Sequence[StoredCall]
    logs: Sequence[LogChunk] = ()
    profiles: Sequence[tuple[tuple[str, str], Profile]] = ()


class Store(Protocol):
    """A failure to write raises Unavailable and writes nothing."""

    async def write(self, batch: Batch) -> None: ...

    async def last_id(self) -> int:
        """The highest id of any call or log chunk."""

    async def get_calls(self, ids: Sequence[int], max_bytes: int) -> list[StoredCall]:
        """Those that exist, in the order of their ids, until their values pass `max_bytes`."""

    async def list_calls(self, which: CallFilter, limit: int) -> list[StoredCall]:
        """Newest first, with only the results of at most LISTED_RESULT_BYTES."""

    async def unfinished_calls(self) -> list[StoredCall]:
        """Oldest first, with their arguments."""

    async def read_logs(self, which: LogFilter, after: int | None, limit: int) -> list[LogChunk]:
        """Oldest first: the first `limit` after the cursor, or without one the last `limit`."""

    async def load_profiles(self) -> dict[tuple[str, str], Profile]: ...

    async def add_version(self, version: Version) -> None:
        """Store it and, unless it is ephemeral, make it its app's current one."""

    async def load_versions(self) -> tuple[list[Version], set[str]]:
        """All of them, and the ids of the current ones."""

    async def versions_with_calls(self) -> set[str]:
        """Reads every record, so it is for occasional use."""

    async def delete_versions(self, ids: Sequence[str]) -> None: ...

    async def prune(self, finished_before: float, max_records: int, max_bytes: int) -> None:
        """Delete finished calls and their logs, oldest first, until all three limits hold."""

    async def referenced_blobs(self) -> set[str]: ...

    async def close(self) -> None: ...
