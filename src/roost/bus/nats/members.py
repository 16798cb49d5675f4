"""Who is alive: keys in a bucket, which JetStream lets expire by its own clock unless renewed."""

import msgspec
from nats.js.errors import KeyNotFoundError
from nats.js.kv import KeyValue

from roost.bus.nats.connection import Connection
from roost.bus.nats.frames import Seal
from roost.bus.nats.lease import Holder


class Members:
    def __init__(self, connection: Connection) -> None:
        self._js = connection.js
        self._name = connection.name("members")
        self._bucket: KeyValue | None = None
        self._controllers: dict[str, Holder] = {}

    async def renew_node(self, name: str) -> None:
        await (await self._open()).put(f"node.{name}", b"")

    async def nodes(self) -> set[str]:
        return await self._keys("node")

    async def renew_controller(self, own: Holder, seal: Seal) -> None:
        # Sealed, since nodes and clients will send their credentials to its URL.
        value = seal.close(msgspec.json.encode(own), "controller")
        await (await self._open()).put(f"controller.{own.instance}", value)

    async def controllers(self, seal: Seal) -> list[Holder]:
        alive = await self._keys("controller")
        known = self._controllers = {k: v for k, v in self._controllers.items() if k in alive}
        for instance in alive - known.keys():
            try:
                entry = await (await self._open()).get(f"controller.{instance}")
            except KeyNotFoundError:
                continue
            if value := seal.open(entry.value or b"", "controller"):
                known[instance] = msgspec.json.decode(value, type=Holder)
        return list(known.values())

    async def _keys(self, kind: str) -> set[str]:
        prefix = f"$KV.{self._name}.{kind}."
        info = await self._js.stream_info(f"KV_{self._name}", subjects_filter=f"{prefix}*")
        return {subject.removeprefix(prefix) for subject in info.state.subjects or ()}

    async def _open(self) -> KeyValue:
        self._bucket = self._bucket or await self._js.key_value(self._name)
        return self._bucket
