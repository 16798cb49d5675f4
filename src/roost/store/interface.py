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
    """The limits of a store, and what is in use."""

    finished_before: float
    max_records: int
    max_bytes: int
    # Tenants', by which they share the limits.
    weights: Mapping[str, float] = field(default_factory=dict)
    # Ids.
    unfinished: Container[int | None] = ()
    jobs_in_use: Container[str] = ()
    just_read: Container[int] = ()
    # The calls whose results a waiting call has yet to take.
    inputs: Container[int] = ()

    def spares(self, call_id: int) -> bool:
        """Whether a call without a hold must stay for now."""
        return call_id in self.just_read or call_id in self.inputs


class StoreReader(Protocol):
    """What routes may ask of a store by themselves. None of it writes."""

    async def call_window(self, sieve: Sieve, before: int | None, rows: int, limit: int) -> Window:
        """Looks at no more than `rows` calls below the id `before`, and gives up to `limit`."""

    async def called_functions(self, limit: int) -> list[str]:
        """The names that have records in any namespace, for one step in an index each."""

    async def job_window(self, namespace: str, before_at: float, limit: int) -> list[Job]:
        """The newest of those that were created before then."""

    async def get_arguments(self, call_id: int) -> Payload | None:
        """None if they have been dropped, or are sealed since they are not to be kept."""

    async def get_job(self, namespace: str, job_id: str) -> Job | None: ...

    async def count_namespace(self, namespace: str) -> Counter[str]:
        """Its retained calls by status, and those that are `delayed`. It reads every record."""

    async def count_children(self, namespace: str, parent: int) -> Counter[str]:
        """By status."""

    async def count_calls(self, job: Job) -> Counter[str]:
        """By status, with those that have expired and those of other jobs that serve it."""


class Store(StoreReader, Protocol):
    """A write happens whole or not at all, and can be repeated. A failure raises Unavailable.

    A write that failed because the database stopped answering may have happened, but never lands
    after a later one.
    """

    async def key_id(self) -> str | None:
        """The id of the key that its secrets are sealed with. None until it is first unlocked."""

    async def unlock(self, key: StoreKey) -> bool:
        """Seal and open with this key from now on. False, with nothing changed, if it has another.

        Call it first. What an earlier release stored in plain text is sealed before it returns.
        """

    async def forget_key(self) -> None:
        """Delete all that is sealed, so that it takes a new key. No server may be using it."""

    @property
    def inputs(self) -> JobInputs: ...

    @property
    def delayed(self) -> DelayedCalls: ...

    async def identity(self, new: Identity) -> Identity:
        """The cluster's, which is `new` if it had none. Any controller may ask."""

    async def take_over(self) -> int:
        """Become the only writer: any other's writes raise Deposed from now on.

        Call it before writing. Returns an epoch that is higher than every earlier one.
        """

    async def write(self, batch: Batch, sync: bool = True) -> None:
        """Without `sync`, a loss of power within a second may undo it."""

    def start_write(self, batch: Batch, sync: bool) -> Awaitable[object] | None:
        """Begin `write`, and return what is left of it. The records may change meanwhile."""

    async def find_calls(self, namespace: str, function: str, key: str) -> list[StoredCall]:
        """Those with this idempotency key, oldest first, with their results."""

    async def last_id(self) -> int:
        """The highest id of any call or log chunk."""

    async def get_calls(self, ids: Sequence[int], max_bytes: int) -> list[StoredCall]:
        """Those that exist, in the order of their ids, until together they pass `max_bytes`."""

    async def call_pages(self, which: CallFilter, limit: int) -> list[Sequence[int]]:
        """Ids for `list_calls`, newest first, in pages of about PAGE_BYTES."""

    async def list_calls(self, page: Sequence[int]) -> list[StoredCall]:
        """Newest first, with only the results of at most LISTED_RESULT_BYTES."""

    async def list_activations(
        self, which: ActivationFilter, skip: int, limit: int
    ) -> list[Record]:
        """Newest first, with their errors cut short."""

    async def count_activations(self, which: ActivationFilter) -> int: ...

    async def unfinished_calls(self) -> list[StoredCall]:
        """Oldest first, with their arguments. The delayed ones are left out."""

    async def read_logs(self, which: LogFilter, after: int | None, limit: int) -> list[LogChunk]:
        """Oldest first: the first `limit` after the cursor, or without one the last `limit`."""

    async def list_jobs(self, namespace: str, limit: int) -> list[Job]:
        """Newest first."""

    async def feeding_jobs(self) -> list[Job]:
        """Those with stored inputs that are yet to become calls."""

    async def load_entities(self, kind: type[E]) -> list[E]: ...

    async def delete_entity(self, entity: Entity) -> None: ...

    async def delete_app(self, namespace: str, app: str) -> None:
        """Leave it without a current version."""

    async def load_profiles(self) -> dict[tuple[str, str], Profile]: ...

    async def delete_profile(self, namespace: str, function: str) -> None: ...

    async def add_version(self, version: Version) -> None:
        """Store it and, unless it is ephemeral, make it its app's current one."""

    async def update_version(self, version: Version) -> None:
        """Replace a stored one, which has gained a function."""

    async def load_versions(self) -> tuple[list[Version], set[str]]:
        """All of them, and the ids of the current ones."""

    async def versions_with_calls(self) -> set[str]:
        """Reads every record, so it is for occasional use."""

    async def versions_that_may_run(self) -> set[str]:
        """Those with an unfinished call, or with one that a retry of its job would run again."""

    async def delete_versions(self, ids: Sequence[str]) -> None: ...

    async def note_read(self, ids: Sequence[int]) -> None:
        """End these calls' holds, where they last until the result has been read."""

    async def release_results(self, job: Job) -> None:
        """Count all of a job's results as read."""

    async def delete_jobs(self, jobs: Sequence[Job]) -> None:
        """With their inputs and finished calls, whatever holds those have."""

    async def count(self, max_bytes: int) -> Census:
        """What each tenant has. It is empty while the store is far from `max_bytes`."""

    async def prune(self, rules: Pruning) -> Census:
        """Delete finished calls and their logs, earliest end first, as far as holds allow.

        Returns what is left, which is left uncounted while the store is far from full.
        """

    async def prune_oldest(self, rules: Pruning) -> None:
        """Delete only by age, without reading the records that are younger.

        It goes by ids, and so misses calls that were given theirs after a clock had run ahead.
        """

    async def has_more_calls_than(self, count: int) -> bool: ...

    async def size_bytes(self) -> int:
        """What its records take in the database, with their indexes."""

    async def referenced_blobs(self) -> set[str]: ...

    async def close(self) -> None: ...
