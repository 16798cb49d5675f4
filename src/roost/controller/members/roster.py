"""Nodes as members: their sessions, the controllers' addresses, draining and removal."""

from roost.bus.messages import Addresses, Hello, Left
from roost.bus.transport import Bus
from roost.controller.apps.catalog import Catalog
from roost.controller.apps.imports import Imports
from roost.controller.members.members import Members
from roost.controller.shell import Shell
from roost.model.errors import InvalidInput, NotFound, Unavailable
from roost.scheduler.effects import NodeLost
from roost.scheduler.events import DrainNode


class Roster:
    def __init__(
        self, shell: Shell, members: Members, catalog: Catalog, imports: Imports, bus: Bus
    ) -> None:
        self.members = members
        # Those of all controllers, the leader's first.
        self.urls: tuple[str, ...] = ()
        # Why the bus carries no messages, while that is so.
        self.bus_outage: str | None = None
        self._shell = shell
        self._present = shell.view.nodes_by_name
        self._catalog = catalog
        self._imports = imports
        self._bus = bus
        shell.takers[Hello] = self._on_hello
        shell.performers[NodeLost] = lambda lost: imports.abandon(Unavailable(lost.why), lost.node)

    @property
    def absent(self) -> set[str]:
        """The members that the controller does not hear from."""
        return self.members.by_name.keys() - self._present.keys()

    def set_urls(self, urls: tuple[str, ...]) -> None:
        if urls != self.urls:
            self.urls = urls
            for name in self._present:
                self._bus.to_node(name, Addresses(urls))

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
        # Behind its last messages, or a heartbeat among them would bring it back.
        self._shell.post(Left(name, "was removed"))
        self._shell.wake()

    def _on_hello(self, hello: Hello) -> None:
        name = hello.info.name
        self._shell.handle([hello, DrainNode(name, self.members.by_name[name].draining)])
        self._imports.abandon(Unavailable(f"the link to {name} was broken; try again"), name)
        self._bus.to_node(name, Addresses(self.urls))
        self._bus.to_node(name, self._catalog.deployed_apps())
