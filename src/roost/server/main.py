"""A server's life: take the home, start the parts, serve, drain, and stop them in order."""

import asyncio
import fcntl
import gc
import hashlib
import logging
import os
import resource
import signal
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import uvloop

from roost.api.app import make_app
from roost.bus.transport import Bus, LocalBus
from roost.controller.controller import Controller
from roost.controller.settings import ControllerSettings
from roost.host.cgroups import Cgroups
from roost.host.environments import Environments
from roost.invoker.invoker import Invoker
from roost.invoker.site import Controllers, Site
from roost.model.errors import InvalidInput
from roost.policy.nodes.scoring import parse_policy
from roost.policy.warmth.choice import parse_warmth
from roost.server.home import CLIENTS_LOCK, Home, open_lock
from roost.server.listener import HttpServer, listen
from roost.server.nodes import slice_machine
from roost.server.settings import Settings
from roost.store.blobs import Blobs
from roost.store.sqlite import SqliteStore

MAX_TOKEN_CHARS = 1024
COLLECT_ENVIRONMENTS_EVERY_S = 3600

log = logging.getLogger("roost")


def serve(settings: Settings, on_ready: Callable[[str], None]) -> None:
    """Run until SIGTERM or SIGINT. `on_ready` is given the URL."""
    home = Home(Path(settings.home))
    controller_settings = _controller_settings(home.share_retention(settings))
    token = settings.token or home.token()
    if not (token.isascii() and token.isprintable() and len(token) <= MAX_TOKEN_CHARS):
        raise InvalidInput(
            f"the token must be at most {MAX_TOKEN_CHARS} printable ASCII characters"
        )
    # Each worker takes about ten descriptors.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    # Named after the home, so that the next server there finds what a crash left.
    name = "roost-" + hashlib.sha256(os.fsencode(home.path.resolve())).hexdigest()[:12]
    cgroups = Cgroups.open(name) if settings.cgroups else Cgroups.disabled("--no-cgroups was given")
    try:
        uvloop.run(_run(settings, controller_settings, home, token, cgroups, on_ready))
    finally:
        home.withdraw()
        cgroups.close()


async def _run(
    settings: Settings,
    controller_settings: ControllerSettings,
    home: Home,
    token: str,
    cgroups: Cgroups,
    on_ready: Callable[[str], None],
) -> None:
    stop, hurry = _stop_events(home, embedded=settings.embedded)
    async with AsyncExitStack() as stack:
        listener, url = listen(settings.host, settings.port)
        stack.enter_context(listener)
        store = SqliteStore(home.path / "roost.db", durable=settings.fsync)
        stack.push_async_callback(store.close)
        blobs = Blobs(home.path / "blobs", durable=settings.fsync)
        bus = LocalBus()
        controller = Controller(controller_settings, store, blobs, bus, os.urandom(32))
        stack.callback(controller.journal.close)
        await controller.start()
        environments = Environments(home.path / "envs")
        stack.callback(asyncio.create_task(_collect(environments, controller)).cancel)
        invokers = _start_invokers(settings, home, url, bus, blobs, cgroups, environments)
        http = HttpServer(make_app(controller, token))
        serving = asyncio.create_task(http.serve([listener]))
        serving.add_done_callback(lambda _: stop.set())
        # By the loop's next turn the first heartbeats have arrived.
        await asyncio.sleep(0)
        # What is loaded by now stays, so the collector need not look at it again.
        gc.freeze()
        home.announce(url, token, embedded=settings.embedded)
        on_ready(url)

        await stop.wait()
        if controller.dispatcher.running and not hurry.is_set():
            log.info("draining for up to %g s; signal again to stop now", settings.drain_s)
        await controller.drain(settings.drain_s, hurry)
        for invoker in invokers:
            await invoker.stop()
        await asyncio.sleep(0)
        await controller.stop()
        await http.close(serving)


def _controller_settings(settings: Settings) -> ControllerSettings:
    return ControllerSettings(
        policy=parse_policy(settings.node_policy),
        warmth=parse_warmth(settings.warmth),
        keep_alive_s=settings.keep_alive_s,
        minute_s=settings.minute_s,
        max_queue=settings.max_queue,
        max_queue_total=max(ControllerSettings.max_queue_total, settings.max_queue),
        retention_s=settings.retention_days * 86400,
        max_records=settings.max_records,
        max_store_bytes=int(settings.max_store_gb * 2**30),
        seed=settings.seed,
        embedded=settings.embedded,
    )


def _start_invokers(
    settings: Settings,
    home: Home,
    url: str,
    bus: Bus,
    blobs: Blobs,
    cgroups: Cgroups,
    environments: Environments,
) -> list[Invoker]:
    invokers = []
    for info in slice_machine(settings, cgroups):
        scratch = home.path / "nodes" / info.name
        site = Site(
            info, bus.to_controller, blobs, cgroups, environments, scratch, Controllers(url),
            overhead_share=1 / settings.nodes,
        )  # fmt: skip
        invokers.append(invoker := Invoker(site))
        bus.attach_node(info.name, invoker.receive)
        invoker.start()
    return invokers


async def _collect(environments: Environments, controller: Controller) -> None:
    while True:
        codes = [version.code for version in controller.catalog.versions.values()]
        await asyncio.to_thread(
            environments.collect, [c.requirements for c in codes if c.requirements]
        )
        await asyncio.sleep(COLLECT_ENVIRONMENTS_EVERY_S)


def _stop_events(home: Home, *, embedded: bool) -> tuple[asyncio.Event, asyncio.Event]:
    """The first asks the server to drain, the second not to wait for that."""
    loop = asyncio.get_running_loop()
    stop, hurry = asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: (hurry if stop.is_set() else stop).set())

    def stop_after_last_client() -> None:
        fcntl.flock(open_lock(home.path, CLIENTS_LOCK), fcntl.LOCK_EX)
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(hurry.set)
            loop.call_soon_threadsafe(stop.set)

    if embedded:
        threading.Thread(target=stop_after_last_client, daemon=True).start()
    return stop, hurry
