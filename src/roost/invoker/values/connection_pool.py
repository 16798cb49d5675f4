"""Connections kept between requests for a source, and between transfers with a minimum rate.

A short one would otherwise spend much of its time on handshakes and TCP's slow start.
"""

import asyncio
from collections import defaultdict
from collections.abc import Hashable

from roost.invoker.values.connection import Connection
from roost.sdk.connection.link import IDLE_REUSE_S

MAX_SPARES = 16


class ConnectionPool:
    def __init__(self) -> None:
        self._kept: dict[Hashable, dict[Connection, asyncio.TimerHandle]] = defaultdict(dict)

    def take(self, key: Hashable) -> Connection | None:
        while self._kept[key]:
            connection, timer = self._kept[key].popitem()
            timer.cancel()
            if connection.is_idle:
                return connection
        return None

    def keep(self, key: Hashable, connection: Connection) -> None:
        """Keep a connection for reuse, or close it if it is unfit or the pool is full."""
        if connection.is_idle and len(self._kept[key]) < MAX_SPARES:
            loop = asyncio.get_running_loop()
            self._kept[key][connection] = loop.call_later(IDLE_REUSE_S, self._drop, key, connection)
        else:
            connection.close()

    def _drop(self, key: Hashable, connection: Connection) -> None:
        del self._kept[key][connection]
        connection.close()
