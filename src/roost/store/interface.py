"""The interface of a store."""

from collections import Counter
from collections.abc import Awaitable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from roost.model.apps import Version
from roost.model.calls import LogChunk, Payload
from roost.policy.nodes.profile import Profile
from roost.records.calls import Batch, Record, StoredCall
from roost.records.entities import Entity, Identity, Job
from roost.store.census import Census
from roost.store.delayed import DelayedCalls
from roost.store.filters import ActivationFilter, CallFilter, LogFilter
from roost.store.inputs import JobInputs
from roost.store.key import StoreKey
from roost.store.windows import Sieve, Window

LISTED_RESULT_BYTES = 4096

E = TypeVar("E", bound=Entity)


@dataclass(frozen=True, slots=True)
class Pruning:
    """The limits to which a store is pruned, and what must stay because it is in use."""

    finished_before: float
    max_records: int
    max_bytes: int
    # The tenants' weights, by which they share the limits.
    weights: Mapping[str, float] = field(default_factory=dict)
    # The ids of calls and jobs that are in use.
    unfinished: Container[int | None] = ()
    jobs_in_use: Container[str] = ()
    just_read: Container[int] = ()
    # The calls whose results a waiting call has yet to take.
    inputs: Container[int] = ()

    def spares(self, call_id: int) -> bool:
        """Whether a call without a hold must stay for now."""
        return call_id in self.just_read or call_id in self.inputs


class StoreReader(Protocol):
    """The reads that routes may make of a store directly."""

    async def call_window(self, sieve: Sieve, before: int | None, rows: int, limit: int) -> Window:
        """Up to `limit` matching calls, among no more than `rows` calls below the id `before`."""

    async def called_functions(self, limit: int) -> list[str]:
        """The names of the functions that have records, in any namespace."""

    async def job_window(self, namespace: str, before_at: float, limit: int) -> list[Job]:
        """A namespace's newest jobs among those created before `before_at`."""

    async def get_arguments(self, call_id: int) -> Payload | None:
        """A call's arguments. None if they were dropped, or are encrypted and not to be kept."""

    async def get_job(self, namespace: str, job_id: str) -> Job | None: ...

    async def count_namespace(self, namespace: str) -> Counter[str]:
        """Count a namespace's calls by status, and the `delayed` ones. It reads every record."""

    async def count_children(self, namespace: str, parent: int) -> Counter[str]:
        """Count a call's children by status."""

    async def count_calls(self, job: Job) -> Counter[str]:
        """Count a job's calls by status, with expired ones and those reused from other jobs."""


class Store(StoreReader, Protocol):
    """The database. A write is atomic and can be repeated, and a failure raises Unavailable.

    A write that failed because the database stopped answering may have happened, but never lands
    after a later one.
    """

    async def key_id(self) -> str | None:
        """The id of the key that the store is encrypted with. None until it is first unlocked."""

    async def unlock(self, key: StoreKey) -> bool:
        """Use this key from now on. Returns False and changes nothing if the store has another.

        Call it first. What an earlier release stored in plain text is sealed before it returns.
        """

    async def forget_key(self) -> None:
        """Delete everything encrypted, so that a new key can be used. No server may be running."""

    @property
    def inputs(self) -> JobInputs: ...

    @property
    def delayed(self) -> DelayedCalls: ...

    async def identity(self, new: Identity) -> Identity:
        """The cluster's identity, which becomes `new` if it had none. Any controller may ask."""

    async def take_over(self) -> int:
        """Become the only writer: any other's writes raise Deposed from now on.

        Call it before writing. Returns an epoch that is higher than every earlier one.
        """

    async def write(self, batch: Batch, sync: bool = True) -> None:
        """Write a batch in one transaction. Without `sync`, a loss of power may undo it."""

    def start_write(self, batch: Batch, sync: bool) -> Awaitable[object] | None:
        """Begin `write`. Returns the rest to await, if any, during which the records may change."""

    async def find_calls(self, namespace: str, function: str, key: str) -> list[StoredCall]:
        """The calls with this idempotency key, oldest first, with their results."""

    async def last_id(self) -> int:
        """The highest id of any call or log chunk."""

    async def get_calls(self, ids: Sequence[int], max_bytes: int) -> list[StoredCall]:
        """The calls with these ids that exist, in order of id, until they pass `max_bytes`."""

    async def call_pages(self, which: CallFilter, limit: int) -> list[Sequence[int]]:
        """Ids for `list_calls`, newest first, in pages of about PAGE_BYTES."""

    async def list_calls(self, page: Sequence[int]) -> list[StoredCall]:
        """One page of calls, newest first, with only results of at most LISTED_RESULT_BYTES."""

    async def list_activations(
        self, which: ActivationFilter, skip: int, limit: int
    ) -> list[Record]:
        """OpenWhisk's activations, newest first, with their errors cut short."""

    async def count_activations(self, which: ActivationFilter) -> int: ...

    async def unfinished_calls(self) -> list[StoredCall]:
        """The unfinished calls with their arguments, oldest first, without the delayed ones."""

    async def read_logs(self, which: LogFilter, after: int | None, limit: int) -> list[LogChunk]:
        """Output, oldest first: `limit` chunks after the cursor, or else the last `limit`."""

    async def list_jobs(self, namespace: str, limit: int) -> list[Job]:
        """A namespace's jobs, newest first."""

    async def feeding_jobs(self) -> list[Job]:
        """The jobs with stored inputs that are yet to become calls."""

    async def load_entities(self, kind: type[E]) -> list[E]: ...

    async def delete_entity(self, entity: Entity) -> None: ...

    async def delete_app(self, namespace: str, app: str) -> None:
        """Leave an app without a current version."""

    async def load_profiles(self) -> dict[tuple[str, str], Profile]: ...

    async def delete_profile(self, namespace: str, function: str) -> None: ...

    async def add_version(self, version: Version) -> None:
        """Store a version and, unless it is a run's, make it its app's current one."""

    async def update_version(self, version: Version) -> None:
        """Replace a stored version, which has gained a function."""

    async def load_versions(self) -> tuple[list[Version], set[str]]:
        """All versions, and the ids of the current ones."""

    async def versions_with_calls(self) -> set[str]:
        """The versions that any record refers to. It reads every record, so use it rarely."""

    async def versions_that_may_run(self) -> set[str]:
        """The versions with an unfinished call, or with one that a job's retry would run again."""

    async def delete_versions(self, ids: Sequence[str]) -> None: ...

    async def note_read(self, ids: Sequence[int]) -> None:
        """End these calls' holds, where they last until the result has been read."""

    async def release_results(self, job: Job) -> None:
        """Count all of a job's results as read."""

    async def delete_jobs(self, jobs: Sequence[Job]) -> None:
        """Delete jobs with their inputs and finished calls, whatever holds those have."""

    async def count(self, max_bytes: int) -> Census:
        """Count what each tenant has stored. The result is empty in a store far from full."""

    async def prune(self, rules: Pruning) -> Census:
        """Delete finished calls and their logs, earliest end first, as far as holds allow.

        Returns what is left, which is left uncounted while the store is far from full.
        """

    async def prune_oldest(self, rules: Pruning) -> None:
        """Delete calls by age alone, without reading the younger records.

        It goes by ids, and so misses calls that were given theirs after a clock had run ahead.
        """

    async def has_more_calls_than(self, count: int) -> bool: ...

    async def size_bytes(self) -> int:
        """The space that the records take in the database, with their indexes."""

    async def referenced_blobs(self) -> set[str]: ...

    async def close(self) -> None: ...
