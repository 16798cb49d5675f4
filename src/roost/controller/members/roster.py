"""Nodes as members: their sessions, the controllers' addresses, grants, draining and removal.

A *grant* lets a node fetch one value from one peer. Grants end when their key is replaced, and not
at a set time, so the machines' clocks need not agree and a removal takes effect at once.
"""

import os
from collections.abc import Set

from roost.bus.messages import Addresses, GrantKey, Hello, Left
from roost.bus.transport import Bus
from roost.controller.apps.catalog import Catalog
from roost.controller.apps.imports import Imports
from roost.controller.members.members import Members, derive
from roost.controller.shell import Shell
from roost.model.calls import Part
from roost.model.errors import InvalidInput, NotFound, Unavailable
from roost.scheduler.effects import NodeLost
from roost.scheduler.events import DrainNode, FindSource
from roost.wire.cluster.peers import Source, write_grant


class Roster:
    def __init__(
        self, shell: Shell, members: Members, catalog: Catalog, imports: Imports, bus: Bus
    ) -> None:
        self.members = members
        # The URLs of all controllers, the leader's first.
        self.urls: tuple[str, ...] = ()
        # Why the bus carries no messages, while that is so.
        self.bus_outage: str | None = None
        self._shell = shell
        self._present = shell.view.nodes_by_name
        self._catalog = catalog
        self._imports = imports
        self._bus = bus
        self._grants_secret = os.urandom(32)
        shell.message_handlers[Hello] = self._on_hello
        shell.effect_handlers[NodeLost] = lambda lost: imports.abandon(
            Unavailable(lost.why), lost.node
        )

    @property
    def absent(self) -> set[str]:
        """The members that the controller does not hear from."""
        return self.members.by_name.keys() - self._present.keys()

    def set_urls(self, urls: tuple[str, ...]) -> None:
        if urls != self.urls:
            self.urls = urls
            for name in self._present:
                self._bus.to_node(name, Addresses(urls))

    def find_source(self, asker: str, value: Part, shunned: Set[str]) -> Source | None:
        """The peer from which a node is to fetch a value, or None for the controller."""
        if (found := self._shell.ask(FindSource(asker, value, shunned))) is None:
            return None
        name, port = found
        return Source(name, port, write_grant(self._grant_key(name), asker, value.blob))

    async def drain(self, name: str, draining: bool) -> None:
        if name not in self._present and name not in self.members.by_name:
            raise NotFound(f"no node {name!r:.80}; `roost nodes` lists them")
        await self.members.set_draining(name, draining)
        self._shell.ask(DrainNode(name, draining))

    async def remove(self, name: str) -> None:
        member = self.members.by_name.get(name)
        if name in self._present and (member is None or member.ticket is None):
            raise InvalidInput(f"{name} is part of a running server; drain it instead")
        await self.members.remove(name)
        self._bus.disconnect(name)
        # Queued behind the node's last messages, or a heartbeat among them would bring it back.
        self._shell.post(Left(name, "was removed"))
        self._shell.wake()
        # A new secret voids the removed node's grants. The other nodes ask for new ones.
        self._grants_secret = os.urandom(32)
        for other in self._present.keys() & self.members.by_name.keys():
            self._bus.to_node(other, GrantKey(self._grant_key(other)))

    def _grant_key(self, name: str) -> bytes:
        return derive(self._grants_secret, "grants", name)

    def _on_hello(self, hello: Hello) -> None:
        name = hello.info.name
        self._bus.to_node(name, GrantKey(self._grant_key(name)))
        self._shell.handle([hello, DrainNode(name, self.members.by_name[name].draining)])
        self._imports.abandon(Unavailable(f"the link to {name} was broken; try again"), name)
        self._bus.to_node(name, Addresses(self.urls))
        self._bus.to_node(name, self._catalog.deployed_apps())
