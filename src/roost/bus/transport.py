"""What carries messages. Each direction of each link keeps its order."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from roost.bus.messages import ToController, ToNode


class Bus(Protocol):
    def attach_controller(self, receive: Callable[[ToController], None]) -> None: ...

    def attach_node(self, name: str, receive: Callable[[ToNode], None]) -> None: ...

    def to_controller(self, message: ToController) -> None: ...

    def to_node(self, name: str, message: ToNode) -> None: ...


class LocalBus:
    """Within one event loop. Delivery waits for the loop's next turn, as over a network."""

    def __init__(self) -> None:
        self._call_soon = asyncio.get_running_loop().call_soon
        self._controller: Callable[[ToController], None] | None = None
        self._nodes: dict[str, Callable[[ToNode], None]] = {}

    def attach_controller(self, receive: Callable[[ToController], None]) -> None:
        self._controller = receive

    def attach_node(self, name: str, receive: Callable[[ToNode], None]) -> None:
        self._nodes[name] = receive

    def to_controller(self, message: ToController) -> None:
        if self._controller is not None:
            self._call_soon(self._controller, message)

    def to_node(self, name: str, message: ToNode) -> None:
        self._call_soon(self._nodes[name], message)
