"""The interface of the bus, and the bus within one process. Each link keeps its order."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from roost.bus.messages import Reset, ToController, ToNode


class Bus(Protocol):
    """The controller's end of the bus."""

    def attach_controller(self, receive: Callable[[ToController], None]) -> None:
        """Have nodes' messages passed to `receive`, which must only queue them."""

    def to_node(self, name: str, message: ToNode) -> None: ...

    def checkpoint(self) -> Callable[[], None]:
        """Return a function to call once the effects of all messages so far are stored."""

    def disconnect(self, name: str) -> None: ...


class LocalBus:
    """Both ends of the bus in one event loop. A node gets a message on the loop's next turn."""

    def __init__(self) -> None:
        self._call_soon = asyncio.get_running_loop().call_soon
        # Nodes take it once the controller is attached.
        self.to_controller: Callable[[ToController], None] = lambda _: None
        self._nodes: dict[str, Callable[[ToNode], None]] = {}

    def attach_controller(self, receive: Callable[[ToController], None]) -> None:
        self.to_controller = receive

    def attach_node(self, name: str, receive: Callable[[ToNode], None]) -> None:
        self._nodes[name] = receive

    def to_node(self, name: str, message: ToNode) -> None:
        self._call_soon(self._nodes[name], message)

    def checkpoint(self) -> Callable[[], None]:
        # Its nodes end with their controller, so they keep nothing for another.
        return lambda: None

    def disconnect(self, name: str) -> None:
        self.to_node(name, Reset())
