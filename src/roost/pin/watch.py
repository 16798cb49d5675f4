"""Measuring a running stack, and adding the run to its history."""

import asyncio
import resource
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from roost.formats.graphs.history import Run
from roost.host.docker.engine import GREETING_S, Engine, EngineError, makes_cgroups
from roost.model.errors import InvalidInput, RoostError
from roost.model.text import counted, name_some
from roost.pin.containers import Selection, inspect, inspect_all, list_containers, select
from roost.pin.files import add_run, check_history, home_history
from roost.pin.signals import stop_requests
from roost.pin.stack import Stack

COLLECT_S = 0.02
SETTLE_S = 0.5
# Reading more at once would keep the rings waiting.
SETTLE_PACKETS = 20_000
# The most that a kill loses.
SAVE_S = 60.0


class Watched(NamedTuple):
    project: str | None
    run: Run
    history: Path
    # In the history, or None if this one could not be added.
    runs: int | None
    # Raised by the caller, once it has shown what was measured.
    failure: RoostError | None


async def watch(
    engine: Engine,
    project: str | None,
    names: Sequence[str],
    *,
    duration_s: float,
    history: Path | None,
    say: Callable[[str], None],
) -> Watched:
    info = await engine.info()
    if not makes_cgroups(info):
        raise InvalidInput(
            "this engine gives containers no cgroups, so it can neither measure nor pin them; "
            "a rootless one needs cgroup v2 and systemd"
        )
    selection = select(await list_containers(engine), project, names)
    path = history or home_history(selection.project)
    check_history(path, selection.project)
    _allow_many_files()
    with stop_requests() as stop:
        async with AsyncExitStack() as resources:
            # Before the list, so that no start falls between the two.
            changes = await resources.enter_async_context(engine.changes())
            running = [each for each in await list_containers(engine) if each.running]
            chosen = [each.id for each in running if selection.service_of(each)]
            stack = Stack(engine, selection, info.get("NCPU") or 1, len(chosen))
            resources.push_async_callback(stack.close)
            found = await inspect_all(engine, chosen)
            await asyncio.gather(*(stack.see(*each) for each in found.items()))
            stack.begin()
            whose = f" of {selection.project}" if selection.project else ""
            count = counted(len(found), "container")
            say(f"Watching {count}{whose} for {duration_s:,g} s. Ctrl-C ends it sooner.")
            if not project and not names and len(running) > len(chosen):
                others = (each.name for each in running if not selection.service_of(each))
                say(f"Not in the project, and left out: {name_some(others)}.")
            for note in stack.unknown_traffic():
                say(note)
            run, failure = await _measure(
                stack,
                _follow(engine, stack, changes),
                _save_often(stack, path, selection.project),
                stop=stop,
                duration_s=duration_s,
            )
        if failure is not None:
            run = replace(run, notes=[*run.notes, "The engine was lost, which ended the watch."])
        try:
            saved = add_run(path, selection.project, run, await _present(engine, selection, run))
        except RoostError as error:
            return Watched(selection.project, run, path, None, error)
        return Watched(selection.project, run, path, len(saved.runs), failure)


async def _measure(
    stack: Stack, *chores: Coroutine[None, None, None], stop: asyncio.Event, duration_s: float
) -> tuple[Run, EngineError | None]:
    tasks = [asyncio.create_task(each) for each in (*chores, _collect(stack), stop.wait())]
    try:
        done, _ = await asyncio.wait(tasks, timeout=duration_s, return_when=asyncio.FIRST_COMPLETED)
        run = stack.run()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    try:
        for task in done:
            task.result()
    except EngineError as error:
        return run, error
    return run, None


async def _follow(engine: Engine, stack: Stack, changes: AsyncIterator[str]) -> None:
    with suppress(OSError, EOFError, ValueError):
        async for container in changes:
            await stack.see(container, await inspect(engine, container))
    raise EngineError(f"Docker at {engine.socket_path} hung up; what was measured is kept")


async def _collect(stack: Stack) -> None:
    settled_s = time.monotonic()
    while True:
        await asyncio.sleep(COLLECT_S)
        stack.collect()
        if stack.tally.held_packets > SETTLE_PACKETS or time.monotonic() > settled_s + SETTLE_S:
            stack.tally.settle()
            settled_s = time.monotonic()


async def _save_often(stack: Stack, path: Path, project: str | None) -> None:
    while True:
        await asyncio.sleep(SAVE_S)
        # The disk may have room again by the end, and that save reports its failure.
        with suppress(RoostError):
            await asyncio.to_thread(add_run, path, project, stack.run(), None)


async def _present(engine: Engine, selection: Selection, run: Run) -> set[str] | None:
    """The services that have a container, or None if the engine does not say."""
    try:
        async with asyncio.timeout(GREETING_S):
            containers = await list_containers(engine)
    except (EngineError, TimeoutError):
        return None
    return {name for each in containers if (name := selection.name_of(each))} | set(run.services)


def _allow_many_files() -> None:
    """Raise the limit on descriptors, of which each container takes three."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
