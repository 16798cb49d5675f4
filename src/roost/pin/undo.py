"""Giving containers the cpusets that they had before the first apply."""

from contextlib import nullcontext

from roost.host.docker.engine import Engine
from roost.host.docker.kernel import Sets
from roost.model.cpusets import format_cpuset
from roost.model.errors import NotFound, RoostError
from roost.model.text import name_some
from roost.pin.apply import Outcome, Step, engine_key, kernel_notes, pins_of
from roost.pin.containers import Container, inspect_all
from roost.pin.cpusets import find_allowed_sets, set_cpusets
from roost.pin.journal import (
    Cpusets,
    Entry,
    Journal,
    after,
    is_same,
    journal_path,
    numbers,
    read_journal,
    write_journal,
)
from roost.pin.storage import locked

_NOTES = {
    "gone": "Gone, so there was nothing to restore: {}.",
    "left": "Left as they are, since someone has changed their cpusets after the apply: {}.",
}


async def undo(engine: Engine, project: str | None, *, dry_run: bool) -> Outcome:
    """Restore containers' cpusets. Those that fail stay in the journal for the next try."""
    with nullcontext() if dry_run else locked(journal_path()):
        journal = read_journal()
        asked = {
            key: entry
            for key, entry in sorted(journal.containers.items(), key=lambda each: each[1].name)
            if project in (None, entry.project)
        }
        # To this engine another's containers would look gone.
        own = {key: entry for key, entry in asked.items() if entry.engine == engine_key(engine)}
        notes = [
            f"Containers of another engine are pinned. Undo them with DOCKER_HOST=unix://{other}"
            for other in sorted({entry.engine for entry in asked.values()} - {engine_key(engine)})
        ]
        if not own:
            return Outcome([], notes)
        found = await inspect_all(engine, own)
        sets = await find_allowed_sets(engine, found.values())
        steps = []
        for key, entry in own.items():
            if (container := found.get(key)) is None:
                steps.append(Step(entry.service, entry.name, key, None, None, "gone"))
                continue
            steps.append(step := _step(entry, container, sets.allowed[key]))
            if not dry_run and step.status == "planned":
                notes += await _restore(engine, step)
        if not dry_run:
            _strike_off(journal, steps, found, sets.allowed)
    for status, note in _NOTES.items():
        if names := [step.name for step in steps if step.status == status]:
            notes.append(note.format(name_some(names)))
    return Outcome(steps, notes + kernel_notes(steps, ("restored",)))


def _step(entry: Entry, container: Container, allowed: Sets) -> Step:
    present = container.cpusets
    wanted = after(present, _within(entry, allowed))
    if is_same(present, entry.was) or is_same(present, wanted):
        status, wanted = "unchanged", present
    elif entry.explains(present):
        status = "planned"
    else:
        status, wanted = "left", present
    return Step(entry.service, container.listed.name, container.listed.id, present, wanted, status)


def _within(entry: Entry, allowed: Sets) -> Cpusets:
    """The cpusets to restore, less any CPUs that have become unavailable since the apply."""

    def fit(text: str, most: frozenset[int]) -> str:
        if not text or not most or numbers(text) <= most:
            return text
        return format_cpuset(numbers(text) & most or most)

    return Cpusets(fit(entry.restore.cpus, allowed.cpus), fit(entry.restore.mems, allowed.mems))


async def _restore(engine: Engine, step: Step) -> list[str]:
    """Restore one container's cpusets, and return a note if that fails."""
    assert step.after is not None
    try:
        step.effective = await set_cpusets(engine, step.id, step.after)
        step.status = "restored"
    except NotFound:
        step.status, step.before, step.after = "gone", None, None
    except RoostError as error:
        step.status = "failed"
        return [f"Cannot restore {step.name}: {error}"]
    return []


def _strike_off(
    journal: Journal, steps: list[Step], found: dict[str, Container], allowed: dict[str, Sets]
) -> None:
    pins = []
    for step in steps:
        if step.status != "failed":
            del journal.containers[step.id]
            if step.after is not None:
                pins += pins_of(found[step.id].listed, step.after, allowed[step.id])
    journal.note_pins(pins)
    write_journal(journal)
