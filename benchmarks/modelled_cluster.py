"""A real controller and store, with so many modelled nodes in the same process. It takes turns."""

import asyncio
import gc
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from modelled_nodes import Node, node_info
from peers.turns import serve_turns
from roost.bus.transport import LocalBus
from roost.controller.controller import Controller
from roost.controller.settings import ControllerSettings
from roost.model.apps import Code
from roost.model.calls import Payload
from roost.scheduler.calls.submission import Submission
from roost.store.blobs.files import Blobs
from roost.store.sqlite.store import SqliteStore

# Few enough for the smaller cluster to have room.
CALLERS = 200


async def cpu_us_per_call(controller: Controller, calls: int) -> float:
    what = Submission(*controller.facade.catalog.resolve("default", "echo.echo"), "json")

    async def call_often() -> None:
        for _ in range(calls // CALLERS):
            made = controller.facade.calls.submit(what, [Payload("json", 2, b"{}")])
            await controller.facade.queries.wait_for_any(made, None)

    began_s = time.process_time()
    await asyncio.gather(*(call_often() for _ in range(CALLERS)))
    return 1e6 * (time.process_time() - began_s) / calls


async def main(folder: Path, count: int) -> None:
    bus, store, blobs = LocalBus(), SqliteStore(folder / "roost.db"), Blobs(folder / "blobs")
    controller = Controller(ControllerSettings(), store, blobs, bus, b"key")
    await controller.start()
    beats = [asyncio.create_task(Node(node_info(f"n{n}"), bus).beat()) for n in range(count)]
    while len(controller.view.nodes) < count:
        await asyncio.sleep(0.05)
    await controller.facade.releases.deploy("default", Code("", "echo", blobs.put(b""), ()))
    gc.freeze()
    loop = asyncio.get_running_loop()

    def turn(calls: float) -> float:
        work = cpu_us_per_call(controller, int(calls))
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    await asyncio.to_thread(serve_turns, cpu_us=turn)
    for beat in beats:
        beat.cancel()
    await controller.stop()
    controller.close()
    await store.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        uvloop.run(main(Path(home), int(sys.argv[1])))
