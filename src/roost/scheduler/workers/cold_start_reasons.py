"""Notes each function's use, and says why a call found no warm worker."""

from roost.bus.messages import WorkerSpec
from roost.policy.nodes.admission import Room
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import WorkerState, workers_of
from roost.scheduler.state import State


def note_use(state: State, kind: WorkerKind, worker: int, running: int) -> None:
    """Note that a worker has been given a call, while `running` of the function's calls run."""
    version = state.apps.versions[kind.version]
    key = (version.namespace, kind.function)
    state.warmth.evicted_for.pop(key, None)
    if not version.ephemeral:
        minute = int(state.now.warmth_s / state.settings.minute_s)
        state.activities.note(key, minute, worker, running)
        state.warmth.last_kinds[key] = kind


def note_evictions(state: State, room: Room, kind: WorkerKind) -> None:
    versions = state.apps.versions
    for victim in room.evict:
        if version := versions.get(victim.request.kind.version):
            # Another tenant's names are not this one's to see.
            is_own = version.namespace == versions[kind.version].namespace
            key = (version.namespace, victim.request.kind.function)
            state.warmth.evicted_for[key] = kind.function if is_own else "another function"


def why_not_warm(state: State, kind: WorkerKind, spec: WorkerSpec, urgent: bool) -> str:
    version, plan = state.apps.versions[kind.version], state.warmth
    key = (version.namespace, kind.function)
    if others := [worker for _, worker in workers_of(state.nodes, kind)]:
        return _why_not_these(others, kind, urgent)
    if key in plan.evicted_for:
        return f"its worker had been evicted to make room for {plan.evicted_for[key]}"
    if version.ephemeral:
        return "nothing is loaded ahead of a run's calls"
    if key not in state.activities.pasts:
        return "it had not been called before"
    if spec.keep_alive_s is not None:
        return f"it has a fixed keep-alive of {spec.keep_alive_s:g} s, and is not loaded ahead"
    if key in plan.why_unloaded and not state.activities.is_in_use(key, int(state.now_min)):
        return plan.why_unloaded[key]
    return "it was meant to be loaded, but its worker had ended or found no room"


def _why_not_these(workers: list[WorkerState], kind: WorkerKind, urgent: bool) -> str:
    alike = [worker for worker in workers if worker.request.kind == kind]
    if not alike:
        return "its workers had another memory limit"
    if not any(worker.serves(urgent) for worker in alike):
        return f"its workers were for calls with{'out' * urgent} an SLO"
    if any(not worker.calls for worker in alike):
        return "its idle workers were on nodes that scored lower or had no room"
    if any(worker.starting and worker.request.is_prewarm for worker in alike):
        return "the worker that was being loaded ahead of it was not ready yet"
    return "its worker was busy" if len(alike) == 1 else f"its {len(alike):,} workers were busy"
