"""What `roost serve` and `roost node` both do to their process: limits, cgroups and signals."""

import asyncio
import gc
import hashlib
import importlib.util
import os
import resource
import signal
from contextlib import suppress
from pathlib import Path

from roost.host.cgroups.manager import Cgroups
from roost.model.errors import InvalidInput
from roost.server.settings import Settings

YOUNG_OBJECTS = 20_000
COLLECT_EVERY_S = 30


def name_after(folder: Path) -> str:
    """A name for a folder's cgroups and containers, by which a restart finds what a crash left."""
    return "roost-" + hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:12]


def prepare_for_workers(settings: Settings, folder: Path) -> Cgroups:
    # Each worker takes about ten descriptors.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    if settings.no_cgroups:
        return Cgroups.disabled("--no-cgroups was given")
    return Cgroups.open(name_after(folder))


def settle_memory() -> None:
    """Make garbage collection rare, and exempt all that has been loaded so far."""
    gc.freeze()
    # Calls hardly form cycles, and by default a burst of them starts a collection every hundred.
    gc.set_threshold(YOUNG_OBJECTS)
    asyncio.get_running_loop().call_later(COLLECT_EVERY_S, _collect)


def _collect() -> None:
    """Collect garbage on a timer, or ended workers and zygotes would stay in memory for hours."""
    gc.collect()
    asyncio.get_running_loop().call_later(COLLECT_EVERY_S, _collect)


def need_cluster_extra(what: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InvalidInput(f"{what} needs Roost's cluster extra: pip install '.[cluster]'")


def stop_events() -> tuple[asyncio.Event, asyncio.Event]:
    """Return two events: the first signal sets one to drain, and the next one to stop at once."""
    loop = asyncio.get_running_loop()
    stop, hurry = asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: (hurry if stop.is_set() else stop).set())
    return stop, hurry
