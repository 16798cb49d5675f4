"""Named components: their stored names and checkpoints, and the host that each has while in use.

A host is started by its next caller, so nothing has to be restored after a restart or failover. If
it ends without handing in a last checkpoint, that is a *loss*, of which every process that knew the
component before is told.

A host polls the controller for the links that it should dial. So no node needs an open port, and
the same request tells a host to stop. The protocol between a program's sites is not used, since it
makes one program's variables follow the calls.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, Protocol
from weakref import WeakSet

from roost.controller.apps.catalog import Catalog
from roost.controller.calls.calls import Calls
from roost.controller.settings import ControllerSettings
from roost.controller.shell import Shell
from roost.model import events
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Key, Payload
from roost.model.components import HOST_FUNCTION, HOST_POLL_S, MAX_NAMED_COMPONENTS, Named
from roost.model.errors import InvalidInput, NotFound, TooLarge, Unavailable
from roost.model.limits import over_limit
from roost.policy.nodes.admission import SILENT_AFTER_S
from roost.policy.nodes.state import NodeState
from roost.records.entities import NAMED_FORMAT, NamedComponent
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import RUNNING
from roost.scheduler.calls.submission import Submission
from roost.scheduler.events import Save
from roost.store.blobs.files import Blobs
from roost.store.sql import Store

# The part of the store that one namespace's checkpoints and constructor arguments may take.
STORE_FRACTION = 0.1
ROOM_WITHIN_S = 30.0
# How long a stopping host has for its running calls, its last checkpoint and the upload of that.
STOP_WITHIN_S = 20.0
LOOK_EVERY_S = 0.25
# How long a failed creation is remembered, so that its callers can hear why.
FAILURE_KEPT_S = 30.0


class LinkEnd(Protocol):
    def cut(self) -> None: ...


class Linking(NamedTuple):
    """The answer to a caller that asks for a link. If all fields are None, it must ask again."""

    # The node of the host that will dial the link.
    node: str | None = None
    loss: str | None = None
    # The call of a host that ended before it served: its `__init__` or `restore` has failed.
    failed_call: int | None = None


@dataclass(slots=True, eq=False)
class _Host:
    call: LiveCall
    # The names of the links that the host has yet to be told of.
    links: list[str] = field(default_factory=list)
    # The callers' ends of its links, kept to be cut: a node that loses power closes none of its
    # own.
    ends: WeakSet[LinkEnd] = field(default_factory=WeakSet)
    has_served: bool = False
    # Set, and replaced, when any of that changes or the call ends.
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def cut_links(self) -> None:
        for end in list(self.ends):
            end.cut()

    async def wait(self, timeout_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.changed.wait(), timeout_s)


class NamedComponents:
    def __init__(
        self,
        settings: ControllerSettings,
        shell: Shell,
        store: Store,
        blobs: Blobs,
        catalog: Catalog,
        calls: Calls,
    ) -> None:
        self.by_name: dict[Key, NamedComponent] = {}
        self._most_bytes = int(STORE_FRACTION * settings.max_store_bytes)
        self._shell = shell
        self._view = shell.view
        self._store = store
        self._blobs = blobs
        self._catalog = catalog
        self._calls = calls
        self._hosts: dict[Key, _Host] = {}
        # The components whose creation has failed, until they are deleted: the host's call, and
        # when.
        self._failed: dict[Key, tuple[int | None, float]] = {}
        # Held while a name is given or taken, so that a deletion cannot meet the name's next row.
        self._naming = asyncio.Lock()
        self._is_stopping = False

    async def load(self) -> None:
        for each in await self._store.load_entities(NamedComponent):
            if each.format > NAMED_FORMAT:
                raise InvalidInput(f"a later release has stored the component {each.name}; upgrade")
            self.by_name[each.namespace, each.name] = each

    def adopt_hosts(self) -> None:
        """Take over the hosts of an earlier controller. Call it right after `Recover`."""
        for key, each in list(self.by_name.items()):
            if (call := self._view.calls.get(each.host or 0)) is not None:
                self._follow(key, call).has_served = each.is_in_use
            elif each.host is not None or not each.is_made:
                self._note_end(key, "its host has ended")
        followed = {host.call for host in self._hosts.values()}
        hosts = [call for call in self._view.calls.values() if call.record.component]
        # Their components were removed just before the last controller stopped.
        self._calls.cancel(*(call for call in hosts if call not in followed))

    @property
    def running_hosts(self) -> int:
        return sum(host.call.node is not None for host in self._hosts.values())

    def versions(self) -> set[str]:
        return {each.version for each in self.by_name.values()}

    def blobs(self) -> set[str]:
        payloads = (payload for each in self.by_name.values() for payload in _payloads(each))
        return {part.blob for payload in payloads for part in payload.blobs}

    # What programs ask.

    def find(self, namespace: str, name: str, secret: str | None = None) -> NamedComponent:
        """Look a component up by name. With `secret`, it must be the one that has that key."""
        found = None if (namespace, name) in self._failed else self.by_name.get((namespace, name))
        if secret is not None and (found is None or found.key != secret):
            raise NotFound(f"the component {name!r:.140} has been removed")
        if found is None:
            raise NotFound(f"no component is named {name!r:.140}; `roost components` lists them")
        return found

    def failed_host(self, namespace: str, name: str, secret: str) -> int | None:
        """The call that has just failed to make this component, if one has."""
        failed = self._failed.get((namespace, name))
        found = self.by_name.get((namespace, name))
        return failed[0] if failed and found and found.key == secret else None

    def host_of(self, component: NamedComponent) -> LiveCall | None:
        host = self._hosts.get((component.namespace, component.name))
        return host.call if host else None

    async def create(
        self, version: Version, named: Named, anchor: str | None, arguments: Payload
    ) -> NamedComponent:
        """Create the component unless one with its name exists, and return whichever has it."""
        key = (namespace := version.namespace, named.name)
        async with self._naming:
            if key not in self.by_name or key in self._failed:
                others = self.by_name.keys() - self._failed.keys()
                if sum(each[0] == namespace for each in others) >= MAX_NAMED_COMPONENTS:
                    limit = f"its limit of {MAX_NAMED_COMPONENTS} named components"
                    raise TooLarge(f"{namespace} has {limit}; `roost components` lists them")
                new = NamedComponent(
                    namespace, named.name, named.key, named.kind, named.methods, version.app,
                    version.id, time.time(), anchor, arguments,
                )  # fmt: skip
                self._check_room(new)
                self._start_host(new)
                self._failed.pop(key, None)
            await self._shell.commit()
            return self.by_name[key]

    async def remove(self, component: NamedComponent) -> None:
        key = (component.namespace, component.name)
        async with self._naming:
            self.find(*key, component.key)
            await self._delete(key)

    async def forget_failed(self) -> None:
        async with self._naming:
            for key, (_, failed_s) in list(self._failed.items()):
                if time.monotonic() > failed_s + FAILURE_KEPT_S:
                    with suppress(Unavailable):
                        await self._delete(key)

    async def link(
        self, component: NamedComponent, losses: int, name: str, end: LinkEnd | None
    ) -> Linking:
        """Have the host dial the link `name`. `losses` is how many losses the caller knows of."""
        key = (component.namespace, component.name)
        if component.loss is not None and (losses < component.losses or component.is_lost):
            self._save(replace(component, is_loss_told=True))
            await self._shell.commit()
            return Linking(loss=component.loss)
        host = self._hosts.get(key) or self._start_host(component)
        if not host.has_served:
            await host.wait(HOST_POLL_S)
        call = host.call
        if call.is_done and not host.has_served:
            is_passing = call.record.status == "cancelled" or call.record.started_at is None
            return Linking(failed_call=None if is_passing and component.is_made else call.record.id)
        if call.state < RUNNING and time.time() > call.record.created_at + ROOM_WITHIN_S:
            self._calls.cancel(call)
            raise TooLarge(f"{call.kind.node} has no room for the component {component.name}")
        if call.is_done or not host.has_served or end is None:
            return Linking()
        host.links.append(name)
        host.ends.add(end)
        host.wake()
        return Linking(call.kind.node)

    # What hosts ask.

    def hosted_by(self, call_id: int) -> NamedComponent:
        """The component that a call hosts. Raises NotFound if it was removed or given up."""
        call = self._view.calls.get(call_id)
        found = (
            self.by_name.get((call.record.namespace, call.record.component or "")) if call else None
        )
        if found is None or found.host != call_id:
            raise NotFound("this call hosts no component")
        return found

    async def poll(self, call_id: int, checkpoint_error: str | None) -> tuple[list[str], bool]:
        """Wait for links that a host should dial. Returns them, and whether the host must stop."""
        component = self.hosted_by(call_id)
        host = self._hosts[component.namespace, component.name]
        serving = replace(
            component, is_made=True, is_in_use=True, checkpoint_error=checkpoint_error
        )
        if serving != component or not host.has_served:
            # Stored before any call, so that the next controller also knows that there is state to
            # lose.
            self._save(serving)
            await self._shell.commit()
            host.has_served = True
            host.wake()
        until_s = time.monotonic() + HOST_POLL_S
        while not (host.links or self._must_stop(host, serving) or time.monotonic() > until_s):
            await host.wait(LOOK_EVERY_S)
            self.hosted_by(call_id)
            if self._view.is_draining and host.call.node and host.call.node.life is not None:
                # The host outlasts this controller, so its request must not hold up the stop.
                break
        links, host.links = host.links, []
        return links, self._must_stop(host, serving)

    async def keep_checkpoint(self, call_id: int, state: bytes, *, is_last: bool) -> None:
        unstored = Payload("pickle", len(state), state)
        self._check_room(replace(self.hosted_by(call_id), checkpoint=unstored))
        checkpoint = await self._blobs.payload("pickle", state)
        component = self.hosted_by(call_id)
        kept = replace(component, checkpoint=checkpoint, checkpoint_at=time.time())
        self._save(replace(kept, is_in_use=component.is_in_use and not is_last))
        await self._shell.commit()
        self._blobs.note_used(each.blob for each in checkpoint.blobs)

    async def stop_own_hosts(self, hurry: asyncio.Event) -> None:
        """Let the hosts that would end with this server hand in their last checkpoints."""
        self._is_stopping, until_s = True, time.monotonic() + STOP_WITHIN_S
        own = [h for h in self._hosts.values() if h.call.node and h.call.node.life is None]
        for host in own:
            host.wake()
        for host in own:
            while host.has_served and not (host.call.is_done or hurry.is_set()):
                if time.monotonic() > until_s:
                    return
                await host.wait(LOOK_EVERY_S)

    def cut_links(self) -> None:
        """Cut all links as the controller stops, since the next one may give their hosts up."""
        for host in self._hosts.values():
            host.cut_links()

    def _must_stop(self, host: _Host, component: NamedComponent) -> bool:
        if (node := host.call.node) is None:
            return False
        if node.draining:
            # If no other node can host the component, the calls still running on this one may need
            # it.
            return not node.finishing_workers() or bool(self._nodes_for(component))
        return self._is_stopping and node.life is None

    def _start_host(self, component: NamedComponent) -> _Host:
        version = self._catalog.versions[component.version]
        if not (nodes := self._nodes_for(component)):
            where = f" with the label or name {component.anchor!r}" if component.anchor else ""
            # One that is being made has no state to wait with.
            kind = Unavailable if component.is_made or not component.anchor else NotFound
            raise kind(f"no node{where} can take the component {component.name}; see `roost nodes`")
        # A host takes its memory only once it has started, so those that are starting count too.
        starting = [each.call.kind.node for each in self._hosts.values() if not each.has_served]
        node = max(nodes, key=lambda each: each.free_bytes / (1 + starting.count(each.info.name)))
        what = Submission(
            version, _spec(version), "pickle", node=node.info.name, component=component.name,
            past_queue_limit=component.is_made, may_refuse=False, stored_first=True,
        )  # fmt: skip
        (call,) = self._calls.submit(what, [component.arguments])
        self._catalog.retire_after_use(version)
        self._save(replace(component, host=call.record.id))
        return self._follow((component.namespace, component.name), call)

    def _nodes_for(self, component: NamedComponent) -> list[NodeState]:
        spec, now_s = _spec(self._catalog.versions[component.version]), time.monotonic()
        return [
            node
            for node in self._view.nodes
            if not (node.draining or node.report.disk_full)
            and now_s - node.heard_at_s <= SILENT_AFTER_S
            and component.anchor in (None, node.info.name, *node.info.labels)
            and (node.info.sandbox == "docker" or not (spec.image or spec.mounts))
        ]

    def _follow(self, key: Key, call: LiveCall) -> _Host:
        host = self._hosts[key] = _Host(call)
        call.waiters.append(partial(self._on_woken, key, host))
        return host

    def _on_woken(self, key: Key, host: _Host, call: LiveCall) -> None:
        if not call.is_done:
            return
        host.cut_links()
        host.wake()
        if self._hosts.get(key) is host:
            del self._hosts[key]
            failure, is_cancelled = call.record.failure, call.record.status == "cancelled"
            cause = "its host was cancelled" if is_cancelled else "its host had to stop"
            self._note_end(key, failure.message[:200] if failure else cause)

    def _note_end(self, key: Key, cause: str) -> None:
        component = replace(self.by_name[key], host=None)
        if not component.is_made:
            self._failed[key] = self.by_name[key].host, time.monotonic()
        elif component.is_in_use:
            events.warning("component_lost", namespace=key[0], component=key[1])
            component = replace(
                component, is_in_use=False, losses=component.losses + 1, is_loss_told=False,
                loss=_describe_loss(component, cause),
            )  # fmt: skip
        self.by_name[key] = component
        # The scheduler takes no event while it settles a call.
        asyncio.get_running_loop().call_soon(self._save_as_it_is, key)

    def _save_as_it_is(self, key: Key) -> None:
        if key in self.by_name:
            self._shell.ask(Save(self.by_name[key]))

    def _save(self, component: NamedComponent) -> None:
        self.by_name[component.namespace, component.name] = component
        self._shell.ask(Save(component))

    async def _delete(self, key: Key) -> None:
        # Removed from memory first, so that nothing stores it again while the store works.
        component, host = self.by_name.pop(key), self._hosts.pop(key, None)
        try:
            await self._shell.commit()
            await self._store.delete_entity(component)
        except BaseException:
            self.by_name[key] = component
            if host is not None:
                self._hosts[key] = host
                self._on_woken(key, host, host.call)
            raise
        self._failed.pop(key, None)
        if host is not None:
            self._calls.cancel(host.call)
            host.cut_links()

    def _check_room(self, changed: NamedComponent) -> None:
        after = self.by_name | {(changed.namespace, changed.name): changed}
        own = (each for each in after.values() if each.namespace == changed.namespace)
        size_bytes = sum(
            payload.size_bytes + sum(part.size_bytes for part in payload.parts)
            for each in own
            for payload in _payloads(each)
        )
        if size_bytes > self._most_bytes:
            what = f"the named components of {changed.namespace} would take"
            raise TooLarge(
                f"{over_limit(what, size_bytes, self._most_bytes)}; raise --max-store-gb"
            )


def _spec(version: Version) -> FunctionSpec:
    return version.functions[HOST_FUNCTION]


def _payloads(component: NamedComponent) -> Iterator[Payload]:
    return filter(None, (component.arguments, component.checkpoint))


def _describe_loss(component: NamedComponent, cause: str) -> str:
    lost = f"the component {component.name!r} was lost ({cause})"
    if component.checkpoint_at is None:
        return (
            f"{lost}, and has no checkpoint: {component.checkpoint_error or 'none was taken'}. "
            f"To make it anew, first run `roost components {component.name} --delete`"
        )
    at = datetime.fromtimestamp(component.checkpoint_at, UTC).isoformat(timespec="seconds")
    return f"{lost}. The next call finds it as it was at its checkpoint of {at}"
