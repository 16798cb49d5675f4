"""Keeps a fused call that is reported twice from being recorded twice.

After a change of controller a node sends again what was not confirmed, some of which the store may
have. The node's messages then wait until the store has been asked.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from roost.bus.messages import Progress
from roost.bus.supervision import chore, reported
from roost.model.errors import Unavailable
from roost.model.limits import MB
from roost.scheduler.journal import RETRY_S
from roost.store.sql import Store


class ResentFilter:
    def __init__(self, store: Store, take: Callable[[Progress], None]) -> None:
        self._store = store
        self._take = take
        # By node, since a parent's end must not overtake its children's records.
        self._waiting: dict[str, deque[Progress]] = {}
        self.tasks: set[asyncio.Task[None]] = set()

    def take(self, message: Progress) -> None:
        if (waiting := self._waiting.get(message.node)) is not None:
            waiting.append(message)
        elif message.resent and message.begun:
            self._waiting[message.node] = deque([message])
            self.tasks.add(task := asyncio.create_task(self._catch_up(message.node)))
            task.add_done_callback(self.tasks.discard)
        else:
            self._take(message)

    async def _catch_up(self, node: str) -> None:
        waiting = self._waiting[node]
        while waiting:
            messages = list(waiting)
            ids = [each.call for message in messages if message.resent for each in message.begun]
            stored = None
            with chore("controller", "looking up resent calls"), suppress(Unavailable):
                stored = await self._stored(ids)
            if stored is None:
                await asyncio.sleep(RETRY_S)
                continue
            for message in messages:
                waiting.popleft()
                new = [each for each in message.begun if each.call not in stored]
                with reported("controller"):
                    self._take(replace(message, begun=new))
        del self._waiting[node]

    async def _stored(self, ids: list[int]) -> set[int]:
        stored: set[int] = set()
        for start in range(0, len(ids), 256):
            asked = ids[start : start + 256]
            # Each answer is cut short by its size.
            while asked and (found := await self._store.get_calls(asked, 8 * MB)):
                stored.update(call.record.id for call in found)
                asked = [each for each in asked if each > found[-1].record.id]
        return stored
