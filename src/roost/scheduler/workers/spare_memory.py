"""Tells the warmth policy how much memory the nodes can spare, and what each thing would take."""

from collections import defaultdict

from roost.model.calls import Key
from roost.policy.nodes.profile import UNKNOWN_FORK_S, UNKNOWN_MEMORY_BYTES, Profile, charge_for
from roost.policy.nodes.state import WorkerState
from roost.policy.warmth.spare import Spare, Workers, Zygote
from roost.scheduler.apps import shares_zygote, worker_kind
from roost.scheduler.state import State
from roost.scheduler.workers import pool


def measure_spare(state: State) -> Spare:
    """Add up the memory that is free, or held by idle workers and zygotes that may be ended."""
    nodes = [node for node in state.nodes if not node.draining]
    spare_bytes = sum(node.free_bytes for node in nodes)
    # By version and APP.FUNCTION.
    present: dict[tuple[str, str], list[WorkerState]] = defaultdict(list)
    loaded_bytes: dict[str, int] = defaultdict(int)
    for node in nodes:
        for worker in node.workers.values():
            present[worker.request.kind[:2]].append(worker)
        for image, size_bytes in node.loaded.items():
            loaded_bytes[image] += size_bytes
    has_zygotes = any(node.has_zygotes for node in nodes)
    zygotes: dict[Key, Zygote] = {}
    functions: dict[Key, Workers] = {}
    images: set[str] = set()
    for version in state.apps.current.values():
        for spec in version.functions.values():
            if pool.keep_alive_s(state, version, spec) is not None:
                continue
            kind = worker_kind(version, spec, None)
            key, image = (version.namespace, kind.function), kind.image or version.id
            workers = _workers(state, key, present[kind[:2]])
            spare_bytes += sum(w.memory_bytes for w in present[kind[:2]] if _is_unloadable(w))
            images.add(image)
            is_loaded = image in loaded_bytes
            zygote_bytes = loaded_bytes.get(image) or state.profiles.zygote_bytes.get(image, 0)
            if not shares_zygote(version, spec):
                functions[key] = workers._replace(own_bytes=zygote_bytes * kind.forks)
                continue
            app = (version.namespace, version.app)
            zygotes.setdefault(app, Zygote(zygote_bytes, workers.start_s, is_loaded))
            fork_s = _profile(state, key).fork_s or UNKNOWN_FORK_S
            functions[key] = workers._replace(
                app=app, start_s=fork_s if has_zygotes else workers.start_s
            )
    spare_bytes += sum(loaded_bytes.get(image, 0) for image in images)
    return Spare(max(spare_bytes, 0), zygotes, functions)


def _workers(state: State, key: Key, present: list[WorkerState]) -> Workers:
    """The size of a function's workers. Idle ones have freed much, so their own size is used."""
    idle_bytes = [each.memory_bytes for each in present if _is_unloadable(each)]
    peak_bytes = _profile(state, key).peak_memory_bytes
    call_bytes = UNKNOWN_MEMORY_BYTES if peak_bytes is None else charge_for(peak_bytes)
    each_bytes = sum(idle_bytes) // len(idle_bytes) if idle_bytes else call_bytes
    return Workers(
        each_bytes,
        state.profiles.cold_s(key),
        is_loaded=bool(present),
        in_use=len(present) - len(idle_bytes),
        growth_bytes=max(call_bytes - each_bytes, 0),
    )


def _is_unloadable(worker: WorkerState) -> bool:
    return not worker.calls and not worker.stays


def _profile(state: State, key: Key) -> Profile:
    return state.profiles.by_key.get(key) or Profile()
