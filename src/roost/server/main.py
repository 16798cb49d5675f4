"""A server's life: take the home, start the parts, serve, drain, and stop them in order."""

import asyncio
import errno
import fcntl
import os
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import uvloop

from roost.bus.supervision import repeat
from roost.bus.tasks import first_of, unless_ended
from roost.bus.transport import LocalBus
from roost.controller.controller import Controller
from roost.controller.settings import ControllerSettings
from roost.host.cgroups.manager import Cgroups
from roost.host.environments import Environments
from roost.invoker.context import Controllers
from roost.model import events
from roost.model.errors import Unavailable
from roost.server.blobs.own_nodes import for_own_nodes
from roost.server.blobs.place import leaders_blobs, open_bucket
from roost.server.home import CLIENTS_LOCK, Home, open_lock
from roost.server.http.listener import Listener
from roost.server.http.serving import HttpServer
from roost.server.key import unlock
from roost.server.node.invokers import make_context, open_environments, start_invoker
from roost.server.node.slicing import machine_topology, slice_machine
from roost.server.parts import controller_settings, open_store, share_retention
from roost.server.process import need_cluster_extra, prepare_for_workers, settle_memory, stop_events
from roost.server.settings import Settings
from roost.server.web_ports import WebPorts
from roost.server.wiring import start_controller

COLLECT_ENVIRONMENTS_EVERY_S = 3600


def serve(settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Run until SIGTERM or SIGINT. `on_ready` is given the URL."""
    try:
        _serve(settings, on_ready)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Unavailable(f"cannot write to {settings.home}: {error.strerror}") from None


def _serve(settings: Settings, on_ready: Callable[[str], None]) -> None:
    run = _run_alone
    if settings.bus is not None:
        need_cluster_extra("--bus", "nats")
        from roost.server.leadership import run_in_cluster as run
    # A bad one is refused before anything has begun.
    machine_topology(settings.topology)
    home = Home(Path(settings.home))
    chosen = controller_settings(share_retention(settings))
    listener = Listener(settings)
    cgroups = prepare_for_workers(settings, home.path)
    try:
        uvloop.run(run(settings, chosen, home, listener, cgroups, on_ready))
    finally:
        home.withdraw()
        listener.socket.close()
        cgroups.close()


async def _run_alone(
    settings: Settings,
    controller_settings: ControllerSettings,
    home: Home,
    listener: Listener,
    cgroups: Cgroups,
    on_ready: Callable[[str], None],
) -> None:
    stop, hurry = stop_events()
    if settings.embedded:
        _stop_after_last_client(home, stop, hurry)
    token = settings.token or home.token()
    bucket = await open_bucket(settings)
    async with AsyncExitStack() as stack:
        store = await open_store(settings)
        stack.push_async_callback(store.close)
        await unlock(store, settings)
        await store.take_over()
        opening = stack.enter_async_context(leaders_blobs(settings, store, bucket))
        # Moving the blobs to another place may take long.
        if (blobs := await unless_ended(opening, stop.wait())) is None:
            return
        bus, drained = LocalBus(), asyncio.Event()
        nodes_blobs = for_own_nodes(blobs, drained)
        controller = Controller(controller_settings, store, blobs, bus, os.urandom(32))
        stack.callback(controller.close)
        app = await start_controller(controller, token)
        stack.callback(
            asyncio.create_task(_collect(open_environments(settings), controller)).cancel
        )
        invokers, controllers = [], Controllers(listener.url, listener.ca)
        for info in slice_machine(settings, cgroups):
            scratch = home.path / "nodes" / info.name
            context = make_context(
                settings, info, bus.to_controller, nodes_blobs, cgroups, scratch, controllers
            )
            invokers.append(invoker := await start_invoker(settings, context))
            bus.attach_node(info.name, invoker.receive)
        http = HttpServer(app, listener, spool_folder=home.path)
        web_ports = WebPorts(settings, listener, http, settings.advertise)
        stack.callback(web_ports.stop)
        serving = asyncio.create_task(http.serve())
        # By the loop's next turn the first heartbeats have arrived.
        await asyncio.sleep(0)
        if not settings.embedded:
            await web_ports.start(controller.facade, token)
        settle_memory()
        home.announce(listener.url, token, ca=listener.ca, embedded=settings.embedded)
        on_ready(listener.url)

        await first_of(serving, stop.wait(), controller.deposed.wait())
        if controller.view.running and not hurry.is_set():
            events.info("draining", "signal again to stop now", up_to_s=settings.drain_s)
        await controller.drain(settings.drain_s, hurry)
        drained.set()
        # Dispatches that wait for a commit must reach their node, so that it can give them back.
        with suppress(Unavailable):
            await controller.commit()
        await asyncio.sleep(0)
        # An embedded server never waits for calls, but its workers still retire.
        await asyncio.gather(
            *(each.stop(None if settings.embedded else hurry) for each in invokers)
        )
        await asyncio.sleep(0)
        await controller.stop()
        web_ports.stop()
        await http.close(serving)
        if controller.deposed.is_set() and controller.view.store_error is not None:
            raise controller.view.store_error


async def _collect(environments: Environments, controller: Controller) -> None:
    async def collect() -> None:
        codes = [version.code for version in controller.facade.catalog.versions.values()]
        await asyncio.to_thread(
            environments.collect, [c.requirements for c in codes if c.requirements]
        )

    await repeat("server", "deleting environments", collect, COLLECT_ENVIRONMENTS_EVERY_S)


def _stop_after_last_client(home: Home, stop: asyncio.Event, hurry: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def wait() -> None:
        fcntl.flock(open_lock(home.path, CLIENTS_LOCK), fcntl.LOCK_EX)
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(hurry.set)
            loop.call_soon_threadsafe(stop.set)

    threading.Thread(target=wait, daemon=True).start()
