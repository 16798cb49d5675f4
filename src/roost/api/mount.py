"""Another API that shares the port with Roost's own."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Protocol

from starlette.types import Receive, Scope, Send


class ListedSchedule(NamedTuple):
    function: str
    expression: str
    timezone: str
    # Its firings from now on. They may never end.
    coming: Iterable[datetime]
    last_call: int | None
    skipped: int = 0


class Mount(Protocol):
    def serves(self, scope: Scope) -> bool:
        """Whether the request is for this API. It may take a request for `/` from the dashboard."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    def schedules(self, namespace: str) -> list[ListedSchedule]:
        """What it fires by the clock, which `/v1/schedules` lists with functions' schedules."""
