"""A client for the Docker Engine API on a Unix socket, which Podman also speaks.

Each request has a connection of its own, so streams never hold each other up. It speaks HTTP/1.0,
in which a reply's body is simply the rest of the connection. Paths name an API version that the
engine serves, since Docker has deprecated those without one.

aiodocker cannot update a container's limits, which pins and CPU weights need, and does not say when
its stream of events has begun. The `docker` package would take two threads for each container.
"""

import asyncio
import json
import os
import re
import signal
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from roost.model.calls import Stream
from roost.model.errors import InvalidInput, Unavailable
from roost.model.limits import MB

DEFAULT_SOCKET = "/var/run/docker.sock"
# The fields used here are in every version of the API from 1.41 to this one.
NEWEST_API = "1.52"
GREETING_S = 10.0
# An engine that is starting many containers on few cores can take this long over one.
REQUEST_S = 120.0
# A pull reports progress several times a second, except while it waits for the registry.
PULL_SILENCE_S = 60.0

# Stats come as one line of JSON, with figures for every CPU and disk.
_MAX_LINE_BYTES = 4 * MB
_FRAME_HEADER_BYTES = 8
# Whether a bridge's containers can reach each other.
_ICC = "com.docker.network.bridge.enable_icc"


class EngineError(Unavailable):
    """A request to the engine has failed. `status` is None if the engine did not answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Network(NamedTuple):
    id: str
    # The host's IPv4 address on it. Empty if the engine does not say.
    gateway: str
    # Its containers cannot reach each other.
    is_isolated: bool


class Reply(NamedTuple):
    # In lower case.
    headers: bytes
    body: asyncio.StreamReader

    async def lines(self, silence_s: float | None = None) -> AsyncIterator[bytes]:
        while True:
            async with asyncio.timeout(silence_s):
                line = await self.body.readline()
            if not line:
                return
            if not line.isspace():
                yield line

    async def output(self) -> AsyncIterator[tuple[Stream, bytes]]:
        """Yield what an attached container writes, to either stream."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                header = await self.body.readexactly(_FRAME_HEADER_BYTES)
                data = await self.body.readexactly(int.from_bytes(header[4:]))
                yield "stdout" if header[0] == 1 else "stderr", data


class Engine:
    def __init__(self, socket_path: str) -> None:
        self.socket_path = socket_path
        self._api: str | None = None

    @classmethod
    def from_environment(cls) -> "Engine":
        host = os.environ.get("DOCKER_HOST", "").strip() or f"unix://{DEFAULT_SOCKET}"
        if not host.startswith("unix://"):
            raise InvalidInput(
                f"DOCKER_HOST must be unix://PATH, an engine on this machine, not {host!r:.80}"
            )
        return cls(host.removeprefix("unix://"))

    async def info(self) -> dict[str, Any]:
        """Return the engine's description. Raises unless it runs Linux containers."""
        info = await self.request("GET", "/info", timeout_s=GREETING_S)
        if not isinstance(info, dict) or info.get("OSType") != "linux":
            raise EngineError(f"{self.socket_path} is not an engine for Linux containers")
        if not makes_cgroups(info):
            # Podman claims these all the same, and ignores them.
            info |= dict.fromkeys(("MemoryLimit", "PidsLimit", "CPUSet", "CPUShares"), False)
        return info

    async def image(self, name: str) -> dict[str, Any] | None:
        return await self._inspect(f"/images/{quote(name, safe='/:@')}/json")

    async def pull(self, name: str) -> None:
        # Without a tag the Engine would pull them all.
        tag = {} if ":" in name.rpartition("/")[2] else {"tag": "latest"}
        query = {"fromImage": name, **tag}
        async with self.open("POST", "/images/create", query, timeout_s=PULL_SILENCE_S) as reply:
            async for line in reply.lines(PULL_SILENCE_S):
                progress = json.loads(line)
                # Docker has deprecated `error`, and older Podman gives nothing else.
                error = (progress.get("errorDetail") or {}).get("message") or progress.get("error")
                if error:
                    raise EngineError(str(error), 500)

    async def containers(self, label: str | None = None, *, stopped: bool = False) -> list[Any]:
        """List the running containers, or with `stopped` all. `label` is KEY or KEY=VALUE."""
        query = {"all": int(stopped), "filters": json.dumps({"label": [label]} if label else {})}
        return list(await self.request("GET", "/containers/json", query))

    async def container(self, container: str) -> dict[str, Any] | None:
        return await self._inspect(f"/containers/{container}/json")

    async def create(self, config: Mapping[str, object], name: str | None = None) -> str:
        query = {"name": name} if name else None
        return str((await self.request("POST", "/containers/create", query, config))["Id"])

    async def start(self, container: str) -> None:
        await self.request("POST", f"/containers/{container}/start")

    @asynccontextmanager
    async def attached(self, container: str) -> AsyncIterator[AsyncIterator[tuple[Stream, bytes]]]:
        """Give an iterator over what a container writes from now on."""
        query = {"stream": 1, "stdout": 1, "stderr": 1}
        async with self.open("POST", f"/containers/{container}/attach", query) as reply:
            yield reply.output()

    async def wait(self, container: str, condition: str = "not-running") -> int:
        """Wait for a container's exit code, which is returned negative for a signal."""
        path, query = f"/containers/{container}/wait", {"condition": condition}
        code = int((await self.request("POST", path, query, timeout_s=None))["StatusCode"])
        if code < 0:
            raise EngineError("the engine does not know how the container ended", 500)
        return 128 - code if 128 < code <= 128 + signal.SIGRTMAX else code

    async def remove(self, container: str) -> None:
        """Kill a container if need be, and wait until it has gone with its anonymous volumes."""
        try:
            await self.request("DELETE", f"/containers/{container}", {"force": 1, "v": 1})
        except EngineError as error:
            if error.status not in (404, 409):
                raise
            # 409 means that the Engine is removing it already.
            for _ in range(round(REQUEST_S / 0.05)):
                if error.status == 404 or await self.container(container) is None:
                    return
                await asyncio.sleep(0.05)
            raise

    async def remove_labelled(self, label: str) -> None:
        found = await self.containers(label, stopped=True)
        await asyncio.gather(*(self.remove(each["Id"]) for each in found))

    async def network(self, name: str) -> Network | None:
        # Older engines let two networks have one name, which then finds neither.
        listed = await self.request("GET", "/networks", {"filters": json.dumps({"name": [name]})})
        return min((_read_network(each) for each in listed if each["Name"] == name), default=None)

    async def isolated_network(self, name: str) -> Network:
        """A bridge whose containers cannot reach each other, made if it is missing."""
        found = await self.network(name) or await self._make_isolated_network(name)
        if not found.is_isolated:
            raise EngineError(
                f"containers on the network {name} can reach each other; "
                f"`docker network rm {name}` lets Roost make it anew",
                409,
            )
        return found

    async def _make_isolated_network(self, name: str) -> Network:
        options = {_ICC: "false"}
        body = {"Name": name, "CheckDuplicate": True, "Driver": "bridge", "Options": options}
        try:
            made = await self.request("POST", "/networks/create", body=body)
        except EngineError as error:
            # Another node may have made it meanwhile.
            if (found := await self.network(name)) is None:
                why = f"cannot make the network {name}, which keeps containers apart: {error}"
                raise EngineError(why, error.status) from None
            return found
        return _read_network(await self.request("GET", f"/networks/{made['Id']}"))

    async def stats(self, container: str) -> AsyncGenerator[bytes, None]:
        """Yield a container's stats as lines of JSON, about one a second."""
        async with self.open("GET", f"/containers/{container}/stats", {"stream": 1}) as reply:
            async for line in reply.lines():
                yield line

    async def update(self, container: str, resources: Mapping[str, object]) -> list[str]:
        """Change a container's limits, running or not. Returns the Engine's warnings."""
        reply = await self.request("POST", f"/containers/{container}/update", body=resources)
        return list(reply.get("Warnings") or ()) if isinstance(reply, dict) else []

    @asynccontextmanager
    async def changes(self) -> AsyncIterator[AsyncIterator[str]]:
        """The ids of containers as they start, stop, are updated, or join or leave a network."""

        async def ids(reply: Reply) -> AsyncIterator[str]:
            async for line in reply.lines():
                event = json.loads(line)
                actor = event.get("Actor") or {}
                joined = (actor.get("Attributes") or {}).get("container")
                if found := joined if event.get("Type") == "network" else actor.get("ID"):
                    yield str(found)

        wanted = {
            "type": ["container", "network"],
            "event": ["start", "die", "update", "connect", "disconnect"],
        }
        async with self.open("GET", "/events", {"filters": json.dumps(wanted)}) as reply:
            yield ids(reply)

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
        *,
        timeout_s: float | None = REQUEST_S,
    ) -> Any:
        async with (
            self.open(method, path, query, body, timeout_s=timeout_s) as reply,
            asyncio.timeout(timeout_s),
        ):
            data = await reply.body.read()
            return json.loads(data) if data.strip() else None

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
        *,
        timeout_s: float | None = REQUEST_S,
    ) -> AsyncIterator[Reply]:
        """A reply whose headers have arrived. A failure to read it becomes EngineError too."""
        async with AsyncExitStack() as stack:

            async def send() -> Reply:
                exchange = self._exchange(method, f"/v{self._api}{path}", query, body, timeout_s)
                return await stack.enter_async_context(exchange)

            api = self._api or await self._negotiate()
            try:
                reply = await send()
            except EngineError as error:
                # The engine may have been replaced by one that refuses the agreed version.
                if error.status != 400 or await self._negotiate() == api:
                    raise
                reply = await send()
            yield reply

    async def _negotiate(self) -> str:
        """Agree on the engine's version of the API, or on NEWEST_API if that is older."""
        async with self._exchange("GET", "/_ping", None, None, GREETING_S) as reply:
            found = re.search(rb"\napi-version: *(\d+\.\d+)", reply.headers)
        if found is None:
            raise EngineError(f"{self.socket_path} is not an engine: it names no API version")
        self._api = min(found[1].decode(), NEWEST_API, key=_version_numbers)
        return self._api

    @asynccontextmanager
    async def _exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None,
        body: object,
        timeout_s: float | None,
    ) -> AsyncIterator[Reply]:
        data = b"" if body is None else json.dumps(body).encode()
        head = (
            f"{method} {path}?{urlencode(query or {})} HTTP/1.0\r\nHost: docker\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
        )
        writer = None
        try:
            async with asyncio.timeout(timeout_s):
                reader, writer = await asyncio.open_unix_connection(
                    self.socket_path, limit=_MAX_LINE_BYTES
                )
                writer.write(head.encode() + data)
                headers = (await reader.readuntil(b"\r\n\r\n")).lower()
                if (status := int(headers[9:12])) >= 400:
                    raise EngineError(_complaint(await reader.read()), status)
            yield Reply(headers, reader)
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
            raise EngineError(
                f"no answer from Docker at {self.socket_path} ({_cause(error)})"
            ) from None
        finally:
            if writer is not None:
                writer.close()

    async def _inspect(self, path: str) -> dict[str, Any] | None:
        try:
            return dict(await self.request("GET", path))
        except EngineError as error:
            if error.status != 404:
                raise
            return None


def is_rootless(info: Mapping[str, Any]) -> bool:
    """Whether the engine runs without root. Podman and Docker say so in different fields."""
    return bool(info.get("Rootless")) or "name=rootless" in (info.get("SecurityOptions") or ())


def makes_cgroups(info: Mapping[str, Any]) -> bool:
    """Whether containers get their own cgroups. If not, each reports the engine's counters."""
    driver = info.get("CgroupDriver")
    if is_rootless(info):
        return driver == "systemd" and str(info.get("CgroupVersion")) == "2"
    return driver != "none"


def _version_numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _read_network(details: dict[str, Any]) -> Network:
    subnets = (details.get("IPAM") or {}).get("Config") or ()
    gateways = (str(each.get("Gateway") or "") for each in subnets)
    gateway = next((each for each in gateways if "." in each), "")
    return Network(str(details["Id"]), gateway, (details.get("Options") or {}).get(_ICC) == "false")


def _complaint(data: bytes) -> str:
    try:
        text = str(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        text = data.decode(errors="replace")
    return " ".join(text.split())[:1000]


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it took too long"
    if isinstance(error, OSError):
        return os.strerror(error.errno) if error.errno else str(error)
    return "it hung up" if isinstance(error, EOFError) else "its reply cannot be read"
