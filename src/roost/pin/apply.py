"""Applies a pin plan to containers, wholly or not at all."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from roost.host.docker.engine import Engine, EngineError
from roost.host.docker.kernel import Sets
from roost.model.cpusets import format_cpuset
from roost.model.errors import InvalidInput, NotFound, RoostError
from roost.model.text import name_some
from roost.pin.containers import Container, Listed, inspect, inspect_all, list_containers, match
from roost.pin.cpusets import find_allowed_sets, set_cpusets
from roost.pin.files import SavedPinPlan
from roost.pin.journal import (
    Cpusets,
    Entry,
    Journal,
    Pin,
    after,
    is_same,
    journal_path,
    numbers,
    read_journal,
    write_journal,
)
from roost.pin.signals import stop_requests
from roost.pin.storage import locked

_KINDS = ("CPUs", "memory nodes")


@dataclass
class Step:
    service: str
    name: str
    id: str
    # None if the container is gone.
    before: Cpusets | None
    after: Cpusets | None
    status: str
    # As read from the kernel, where it could be.
    effective: Cpusets | None = None


class Outcome(NamedTuple):
    steps: list[Step]
    notes: list[str]


class Interrupted(RoostError):
    """A signal stopped the work, and what had been changed was put back."""


class _Change(NamedTuple):
    service: str
    container: Container
    allowed: Sets
    wanted: Cpusets
    # The memory nodes to which its pages are moved. Its cpuset is not narrowed to them.
    preferred: frozenset[int]

    @property
    def back(self) -> Cpusets:
        """The change that reverses this one. Docker ignores "", so all allowed stand for it."""
        had = self.container.cpusets
        mems = had.mems or format_cpuset(self.allowed.mems)
        return Cpusets(
            had.cpus or format_cpuset(self.allowed.cpus), mems if self.wanted.mems else ""
        )


def engine_key(engine: Engine) -> str:
    return os.path.realpath(engine.socket_path)


def pins_of(container: Listed, cpusets: Cpusets, allowed: Sets) -> list[Pin]:
    """The journal's entries for a container, under both names by which a history may know it."""
    now = datetime.now(UTC)
    cpus = "" if allowed.cpus <= numbers(cpusets.cpus) else cpusets.cpus
    pins = [Pin(None, container.name, cpus, now)]
    if container.service is not None:
        pins.append(Pin(container.project, container.service, cpus, now))
    return pins


def kernel_notes(steps: Iterable[Step], done: tuple[str, ...]) -> list[str]:
    unseen = [step.name for step in steps if step.status in done and step.effective is None]
    why = "they are stopped, or their processes cannot be seen from here"
    return [f"Only Docker, not the kernel, confirms {name_some(unseen)}: {why}."] if unseen else []


async def apply(engine: Engine, plan: SavedPinPlan, *, dry_run: bool) -> Outcome:
    with nullcontext() if dry_run else locked(journal_path()):
        journal = read_journal()
        changes, notes = await _prepare(engine, plan, journal)
        steps = [_step(change) for change in changes]
        if dry_run:
            return Outcome(steps, notes)
        with stop_requests() as stop:
            await _carry_out(engine, journal, changes, steps, stop)
        notes += _move_pages(changes)
    return Outcome(steps, notes + kernel_notes(steps, ("pinned", "unchanged")))


async def _prepare(
    engine: Engine, plan: SavedPinPlan, journal: Journal
) -> tuple[list[_Change], list[str]]:
    """Work out each container's change, making every check that can be made beforehand."""
    await engine.info()
    matched = match(await list_containers(engine), plan.project, plan.services)
    found = await inspect_all(engine, [each.id for some in matched.values() for each in some])
    sets = await find_allowed_sets(engine, found.values())
    changes, notes = [], {}
    for service, containers in sorted(matched.items()):
        for listed in containers:
            if (container := found.get(listed.id)) is None:
                raise RoostError(f"{listed.name} has just been removed; nothing was changed")
            allowed, fitted = sets.allowed[listed.id], []
            for kind, asked, host, most in zip(
                _KINDS, plan.services[service], sets.host, allowed, strict=True
            ):
                fitted.append(_fit(service, kind, frozenset(asked), host, most))
                if most and (outside := set(asked) - most):
                    notes[service, kind] = (
                        f"Not enforced: {kind} {format_cpuset(outside)} for {service}. "
                        f"Only {format_cpuset(most)} are allowed, "
                        f"so it gets {format_cpuset(fitted[-1])}."
                    )
            cpus, preferred = fitted
            # An apply of the first release narrowed the memory nodes, and this one undoes that.
            entry = _standing_entry(journal, container)
            wanted = Cpusets(format_cpuset(cpus), entry.restore.mems if entry else "")
            changes.append(_Change(service, container, allowed, wanted, preferred))
    return changes, list(notes.values())


def _move_pages(changes: list[_Change]) -> list[str]:
    """Move containers' memory to their planned nodes. Returns a note if some could not be."""
    stuck = [
        each.container.listed.name
        for each in changes
        if (process := each.container.process()) and not process.move_pages(each.preferred)
    ]
    why = "since moving it needs root. Their new memory comes from the plan's nodes"
    return [f"The memory that {name_some(stuck)} already had stays put, {why}."] if stuck else []


def _fit(
    service: str, kind: str, asked: frozenset[int], host: frozenset[int], allowed: frozenset[int]
) -> frozenset[int]:
    if host and (lacking := asked - host):
        raise InvalidInput(
            f"the plan gives {service} {kind} {format_cpuset(lacking)}, but the engine's host has "
            f"only {format_cpuset(host)}; plan for that machine. Nothing was changed"
        )
    if host and asked and not asked & allowed:
        raise InvalidInput(
            f"the plan gives {service} {kind} {format_cpuset(asked)}, but its containers are "
            f"allowed only {format_cpuset(allowed)}; plan within those. Nothing was changed"
        )
    return asked & allowed


def _step(change: _Change) -> Step:
    listed, before = change.container.listed, change.container.cpusets
    wanted = after(before, change.wanted)
    status = "unchanged" if is_same(before, wanted) else "planned"
    return Step(change.service, listed.name, listed.id, before, wanted, status)


def _standing_entry(journal: Journal, container: Container) -> Entry | None:
    """A container's journal entry. None if it has none, or someone has changed it since."""
    entry = journal.containers.get(container.listed.id)
    return entry if entry and entry.explains(container.cpusets) else None


def _entry(engine: Engine, journal: Journal, change: _Change) -> Entry:
    listed, present = change.container.listed, change.container.cpusets
    earlier = _standing_entry(journal, change.container)
    restore = after(change.back, earlier.restore) if earlier else change.back
    written = [present, after(present, change.wanted), after(present, change.back)]
    was = earlier.was if earlier else present
    return Entry(
        engine_key(engine), listed.project, change.service, listed.name, was, restore, written
    )


async def _carry_out(
    engine: Engine, journal: Journal, changes: list[_Change], steps: list[Step], stop: asyncio.Event
) -> None:
    earlier = dict(journal.containers)
    needed = {step.id for step in steps if step.status == "planned"}
    journal.containers |= {
        key: _entry(engine, journal, change)
        for change in changes
        if (key := change.container.listed.id) in needed
    }
    write_journal(journal)
    tried, failure, stuck = [], None, {}
    for change, step in zip(changes, steps, strict=True):
        if stop.is_set():
            break
        tried.append(change)
        try:
            # Also where Docker has them already, since the kernel may not.
            step.effective = await set_cpusets(engine, step.id, change.wanted)
        except RoostError as error:
            failure = f"cannot pin {step.name}: {error}"
            if isinstance(error, EngineError) and error.status is None and step.id in needed:
                # A request that got no answer may yet be carried out.
                stuck[step.id] = step.name
            break
        step.status = "pinned" if step.id in needed else "unchanged"
    if failure is None and not stop.is_set():
        pins = (pins_of(each.container.listed, each.wanted, each.allowed) for each in changes)
        journal.note_pins([pin for some in pins for pin in some])
        write_journal(journal)
        return
    stuck |= await _roll_back(engine, [one for one in tried if one.container.listed.id in needed])
    _forget(journal, earlier, needed - stuck.keys())
    if stuck:
        raise RoostError(
            f"{failure or 'interrupted'}; {name_some(stuck.values())} may still be pinned, "
            "so run `roost pin undo`"
        )
    error_type = RoostError if failure else Interrupted
    raise error_type(f"{failure or 'interrupted'}; every container is back where it was")


async def _roll_back(engine: Engine, tried: list[_Change]) -> dict[str, str]:
    """Reverse the changes. Returns the names, by id, of containers that may still be pinned."""
    stuck = {}
    for change in reversed(tried):
        listed = change.container.listed
        try:
            now = await inspect(engine, listed.id)
            if now is not None and not is_same(now.cpusets, change.container.cpusets):
                await set_cpusets(engine, listed.id, change.back)
        except NotFound:
            pass
        except RoostError:
            stuck[listed.id] = listed.name
    return stuck


def _forget(journal: Journal, earlier: dict[str, Entry], put_back: set[str]) -> None:
    """Drop rolled-back containers from the journal, unless an earlier apply pinned them."""
    for key in put_back:
        if key not in earlier or earlier[key].was != journal.containers[key].was:
            del journal.containers[key]
    # An entry too many is harmless, and the cause of the failure matters more.
    with suppress(RoostError):
        write_journal(journal)
