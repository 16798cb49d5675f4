"""A real controller, store, bus and invokers in the test's own event loop.

Here a test can add a node, cut one off, and see the messages, which a server does not allow.
"""

import asyncio
import functools
import json
import os
import time

import uvloop

from roost.bus.transport import LocalBus
from roost.controller.controller import Controller
from roost.controller.settings import ControllerSettings
from roost.formats.apps.archive import pack
from roost.formats.apps.files import read_app
from roost.host.cgroups.manager import Cgroups
from roost.host.environments import Environments
from roost.invoker.context import Controllers, NodeContext
from roost.invoker.invoker import Invoker
from roost.model.apps import Code
from roost.model.calls import Payload
from roost.model.nodes import NodeInfo
from roost.scheduler.calls.submission import Submission
from roost.store.blobs.files import Blobs
from roost.store.sqlite.store import SqliteStore
from runtime.support import MB, WORK
from stores import KEY


def in_event_loop(test):
    """Run an `async def` test. An error in any of the loop's callbacks fails it."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        errors = []

        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
            # The loop would swallow the signal of pytest's own timeout.
            async with asyncio.timeout(100):
                await test(*args, **kwargs)

        uvloop.run(main())
        assert not errors

    return run


async def until(condition, timeout_s=30):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"still false after {timeout_s} s: {condition}"
        await asyncio.sleep(0.005)
    return value


class Node:
    """An invoker, and its link to the controller."""

    def __init__(self, rig, name, max_workers):
        self.received, self.sent = [], []
        self.held = None
        self._bus = rig.bus
        cpus = tuple(sorted(os.sched_getaffinity(0)))
        info = NodeInfo(name, cpus, rig.cores, 4096 * MB, max_workers, 200.0 * MB, 125.0 * MB)
        cgroups = Cgroups.disabled("the test needs none")
        environments = Environments(rig.home / "envs")
        context = NodeContext(
            info, self._send, rig.blobs, cgroups, environments, rig.home / name, Controllers("")
        )
        self.invoker = Invoker(context)
        rig.bus.attach_node(name, self._receive)
        self.invoker.start()

    def fall_silent(self):
        self.held = []

    def speak_again(self):
        held, self.held = self.held, None
        for message in held:
            self._send(message)

    def _send(self, message):
        if self.held is not None:
            self.held.append(message)
        else:
            self.sent.append(message)
            self._bus.to_controller(message)

    def _receive(self, message):
        self.received.append(message)
        self.invoker.receive(message)


class Rig:
    """Starts with an app deployed and the named nodes."""

    def __init__(self, home, *names, max_workers=256, app=WORK, cores=1.0, **settings):
        self.cores = cores
        self.home = home
        self.nodes = {}
        self._names = names
        self._app = app
        self._settings = ControllerSettings(**settings)
        self._max_workers = max_workers

    async def __aenter__(self):
        self.store = SqliteStore(self.home / "roost.db")
        await self.store.unlock(KEY)
        self.blobs = Blobs(self.home / "blobs")
        self.bus = LocalBus()
        self.controller = Controller(self._settings, self.store, self.blobs, self.bus, b"key")
        await self.controller.start()
        for name in self._names:
            await self.join(name)
        if self._app is not None:
            await self.deploy(self._app)
        return self

    async def __aexit__(self, *_):
        await self.controller.drain(0, asyncio.Event())
        for node in self.nodes.values():
            await node.invoker.stop()
        await asyncio.sleep(0)
        await self.controller.stop()
        self.controller.close()
        await self.store.close()

    async def deploy(self, path):
        source = read_app(path)
        code = Code("", source.name, self.blobs.put(pack(source)), source.modules)
        await self.controller.facade.releases.deploy("default", code)

    async def join(self, name):
        self.nodes[name] = Node(self, name, self._max_workers)
        await until(lambda: name in self.controller.view.nodes_by_name)

    def submit(self, function, *calls, **options):
        """Each of `calls` is a dict of arguments."""
        what = Submission(
            *self.controller.facade.catalog.resolve("default", function), "json", **options
        )
        bodies = [json.dumps(arguments).encode() for arguments in calls]
        return self.controller.facade.calls.submit(
            what, [Payload("json", len(b), b) for b in bodies]
        )

    async def finals(self, calls):
        """The records, as the store has them."""
        await until(lambda: all(call.is_done for call in calls))
        stored = await self.store.get_calls([call.record.id for call in calls], 64 * MB)
        return [each.record for each in stored]
