"""Who is alive: keys in a bucket, which JetStream lets expire by its own clock unless renewed."""

from nats.js.errors import KeyNotFoundError
from nats.js.kv import KeyValue

from roost.bus.nats.connection import Connection
from roost.bus.nats.frames import Seal


class Members:
    def __init__(self, connection: Connection) -> None:
        self._js = connection.js
        self._name = connection.name("members")
        self._bucket: KeyValue | None = None
        self._urls: dict[str, str] = {}

    async def renew_node(self, name: str) -> None:
        await (await self._open()).put(f"node.{name}", b"")

    async def nodes(self) -> set[str]:
        return await self._keys("node")

    async def renew_controller(self, instance: str, url: str, seal: Seal) -> None:
        # Sealed, since nodes and clients will send their credentials there.
        await (await self._open()).put(f"controller.{instance}", seal.close(url.encode(), "url"))

    async def controller_urls(self, seal: Seal) -> list[str]:
        alive = await self._keys("controller")
        self._urls = {instance: url for instance, url in self._urls.items() if instance in alive}
        for instance in alive - self._urls.keys():
            try:
                entry = await (await self._open()).get(f"controller.{instance}")
            except KeyNotFoundError:
                continue
            if url := seal.open(entry.value or b"", "url"):
                self._urls[instance] = url.decode()
        return sorted(set(self._urls.values()))

    async def _keys(self, kind: str) -> set[str]:
        prefix = f"$KV.{self._name}.{kind}."
        info = await self._js.stream_info(f"KV_{self._name}", subjects_filter=f"{prefix}*")
        return {subject.removeprefix(prefix) for subject in info.state.subjects or ()}

    async def _open(self) -> KeyValue:
        self._bucket = self._bucket or await self._js.key_value(self._name)
        return self._bucket
