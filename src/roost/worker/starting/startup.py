"""What turns a fresh fork of the zygote into a worker."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from roost.model.components import HOST_FUNCTION
from roost.sdk.connection.home import Address
from roost.sdk.context import context
from roost.sdk.function import Function
from roost.sdk.loading.importing import DETACHED_MAIN, import_app
from roost.wire.workers import protocol
from roost.wire.workers.board import Board
from roost.worker import failures
from roost.worker.channel import Channel
from roost.worker.event_loop import finished
from roost.worker.linux import prctl
from roost.worker.linux.lineage import mark_descendants
from roost.worker.measuring.meter import Meter
from roost.worker.resetting.app_globals import app_globals
from roost.worker.resetting.leftovers import watch_setters
from roost.worker.resetting.temporary_files import temporary_files
from roost.worker.retiring import note_loaded, retire
from roost.worker.runner import Runner
from roost.worker.starting.thread_pools import size_thread_pools, watch_thread_settings

Functions = dict[str, Function[..., Any]]


def enter_app(config: dict[str, Any]) -> None:
    context.address = Address(
        config["url"], config["credential"], ca=config["ca"], certificate=config["certificate"]
    )
    if config["is_action"] and config["relay_url"]:
        # A container has been given a relay of its own.
        os.environ.setdefault("__OW_API_HOST", config["relay_url"])
    context.app, context.version = config["app"], config["version"]
    sys.argv = [config["app"]]
    watch_thread_settings(user_sets_threads=config["sets_threads"])
    os.environ.update(config["secrets"])
    app_globals.root = f"{config['root']}/"
    watch_setters()
    temporary_files.watch()


def load_app(config: dict[str, Any]) -> Functions:
    if not config.get("is_action"):
        paths = [f"{config['root']}/{path}".rstrip("/") for path in config["import_paths"]]
        sys.path += [each for each in config.get("search_path", ()) if each not in sys.path]
        functions = import_app(paths, config["modules"], config["entry"])
    else:
        from roost.model.actions.code import ACTION_FUNCTION
        from roost.worker.actions.runner import Action

        action = Action(config["root"], config["action"])
        functions = {ACTION_FUNCTION: Function(action, ACTION_FUNCTION, {}, None)}
    app_globals.find_modules()
    note_loaded()
    return functions


def describe_failed_load(error: BaseException, config: dict[str, Any]) -> bytes:
    if not config.get("is_action"):
        note = failures.describe_exception(error, config["root"], config["origin"])
        return failures.amended(note, is_from_loading=True)
    from roost.worker.actions.runner import describe_failed_init

    return describe_failed_init(error)


def run_worker(
    config: dict[str, Any],
    fds: list[int],
    functions: Functions | None,
    meter_kind: Callable[[Board], Meter] = Meter,
    reseed: Callable[[], None] = lambda: None,
) -> None:
    """Serve calls, and then retire by raising SystemExit. It returns if it cannot serve.

    `functions` is None if the app is yet to import. `reseed` renews a fork's random generators.
    """
    inbox, results, stdout, stderr, board_fd, offers = fds
    context.offers = (os.getpid(), offers)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    channel = Channel(inbox, results, (stdout, stderr))
    try:
        reseed()
        # Not setsid: a new session is scheduled as a group of its own, whatever its priority.
        os.setpgid(0, 0)
        # A daemon that a function starts stays this worker's, to be measured and killed.
        if not mark_descendants():
            prctl.adopt_orphans()
        if config["cgroup"]:
            with open(config["cgroup"], "r+b", buffering=0) as members:
                members.write(b"0")
        if config["threads"] > 1:
            size_thread_pools(config["threads"])
        if functions is None:
            functions = load_app(config)
        function, local = _find_function(config, functions)
        config["retry_on"] = function._retry_on
        if config["setup_of"] is None:
            set_up(function)
        runner, local = _prepare_runner(local, config)
        meter = meter_kind(Board(board_fd))
        context.urls = meter.board.urls
        os.close(board_fd)
    except BaseException as error:
        channel.announce(describe_failed_load(error, config))
        return
    try:
        runner(local, channel, meter, config).serve()
    except Exception as error:
        # The runner has caught whatever the function raised. An OSError may be the app's doing,
        # if it has closed the worker's descriptors, and so may an error of its signal handlers.
        if isinstance(error, OSError) or failures.passed_through(error, config["root"]):
            raise
        channel.tell(protocol.NOT_READY, note=failures.describe_internal(error))
        return
    # A web app's lifespan ends first, since its setup came before that began.
    steps = [cast(Any, local).lifespan.stop] if config["web"] else []
    retire(
        [*steps, function._teardown],
        partial(failures.traceback_of, config["root"], config["origin"]),
    )


def _find_function(
    config: dict[str, Any], functions: Functions
) -> tuple[Function[..., Any], Callable[..., Any]]:
    name = context.function = config["function"]
    if context.address is not None and not config.get("is_action"):
        # The server then lets it reach the apps in that function's `calls`. A token is ASCII.
        token = f"{config['credential']}/{name.encode().hex()}"
        context.address = context.address._replace(token=token)
    if config["by_value"]:
        from roost.worker.by_value import SentFunction

        sent, importing = SentFunction(config), importer(name, config["imports"])
        importing._teardown = sent.tear_down
        return importing, sent
    function = _host() if name == HOST_FUNCTION else functions.get(name)
    if name == DETACHED_MAIN:
        function = _detached_main(config["entry"])
    if function is None or function._local is None:
        raise LookupError(f"importing the app did not define {name} this time")
    return function, function._local


def importer(
    name: str, modules: Sequence[str], after_each: Callable[[], None] = lambda: None
) -> Function[..., Any]:
    """What a node has of a function that is sent by value: a setup that imports what it needs."""

    def import_modules() -> None:
        from roost.wire.code.rules import load_cloudpickle

        load_cloudpickle()
        for module in modules:
            # The call that needs it then fails, and says what to do.
            with suppress(Exception):
                importlib.import_module(module)
            after_each()

    return Function(None, name, {}, None, import_modules)


def _prepare_runner(
    function: Callable[..., Any], config: dict[str, Any]
) -> tuple[type[Runner], Callable[..., Any]]:
    """The kind of loop, and what that is to call."""
    if config.get("is_action"):
        from roost.worker.actions.runner import Action, ActionRunner

        assert isinstance(function, Action)
        function.start(config["memory_mb"], config["timeout_s"])
        return ActionRunner, function
    if config["web"]:
        from roost.worker.web.runner import WebApp, WebRunner

        return WebRunner, WebApp(function, config)
    if config["batch"]:
        from roost.worker.batch_runner import BatchRunner

        return BatchRunner, function
    if config["concurrency"] > 1:
        from roost.worker.shared_runner import SharedRunner

        return SharedRunner, function
    return Runner, function


def _host() -> Function[..., Any]:
    from roost.components.runtime import serve

    return Function(serve, HOST_FUNCTION, {}, None)


def _detached_main(module: str) -> Function[..., Any]:
    """The function that runs a detached `main`. Unlike the SDK's, it can follow a plan."""
    from roost.components.coign.launching import run_detached

    return Function(partial(run_detached, module), DETACHED_MAIN, {}, None)


def set_up(function: Function[..., Any]) -> None:
    if function._setup is not None:
        context.importing = True
        try:
            finished(function._setup())
        finally:
            context.importing = False
        note_loaded()
