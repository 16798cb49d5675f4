"""The reads that routes may make of a store directly."""

from collections import Counter
from typing import Protocol

from roost.model.calls import Payload
from roost.records.calls import Record
from roost.records.entities import Job
from roost.store.filters import ActivationFilter
from roost.store.windows import Window, WindowFilter


class StoreReader(Protocol):
    async def call_window(
        self, which: WindowFilter, before: int | None, rows: int, limit: int
    ) -> Window:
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

    async def list_activations(
        self, which: ActivationFilter, skip: int, limit: int
    ) -> list[Record]:
        """OpenWhisk's activations, newest first, with their errors cut short."""

    async def count_activations(self, which: ActivationFilter) -> int: ...
