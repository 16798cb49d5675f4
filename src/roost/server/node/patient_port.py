"""A node's transfers, repeated for as long as the controller says that it is waiting for S3."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from roost.invoker.values.dataport import RETRY_S, DataPort
from roost.model.errors import Busy, Stopping
from roost.model.shares import Claim


class PatientPort:
    def __init__(self, port: DataPort) -> None:
        self._port = port
        self._on_upload_left: Callable[[str], None] | None = None

    def give_up(self, on_upload_left: Callable[[str], None]) -> None:
        """Try nothing again, since the node is stopping. Its next run redoes a failed upload."""
        self._on_upload_left = on_upload_left
        self._port.give_up(on_upload_left)

    def claiming(self, digest: str, claim: Claim) -> AbstractContextManager[None]:
        return self._port.claiming(digest, claim)

    async def put(self, digest: str, file: Path) -> None:
        while True:
            with suppress(Busy):
                return await self._port.put(digest, file)
            if self._on_upload_left is not None:
                return self._on_upload_left(digest)
            await asyncio.sleep(RETRY_S)

    async def get(self, digest: str, file: Path) -> None:
        while True:
            with suppress(Busy):
                return await self._port.get(digest, file)
            if self._on_upload_left is not None:
                raise Stopping("the node is stopping")
            await asyncio.sleep(RETRY_S)
