"""`/metrics`: the controller's counts and its present state, read when asked for."""

import asyncio
from itertools import chain

from roost.api.metrics import calls, decisions, nodes, server
from roost.controller.facade import Facade

MEDIA_TYPE = "text/plain; version=0.0.4"


async def render_metrics(controller: Facade) -> bytes:
    """Calls get a turn after each piece, so no piece may pause amid the controller's own dicts."""
    pieces = [await asyncio.to_thread(server.process_metrics)]
    for piece in chain(*(part.pieces(controller) for part in (server, calls, decisions, nodes))):
        pieces.append(piece.encode(errors="replace"))
        await asyncio.sleep(0)
    return b"".join(pieces)
