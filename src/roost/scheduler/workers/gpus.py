"""Gives workers their GPUs, follows what is measured of them, and notes that in records.

The scheduler forgets a worker as it evicts it, so it is the invoker that holds a new worker back
until the last one on its device has exited.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from roost.bus.messages import WorkerSpec
from roost.model.gpus import GpuUse
from roost.policy.nodes.admission import Room
from roost.policy.nodes.state import GpuHold, NodeState, WorkerState
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.state import State


def give(state: State, worker: WorkerState, room: Room, spec: WorkerSpec) -> WorkerSpec:
    """Give a new worker the devices chosen for it. Returns the spec that tells its node."""
    assert room.gpu is not None
    devices, _, is_guest = room.gpu
    worker.gpu = GpuHold(devices, state.now_s, is_guest)
    # A guest leaves after its call, and its callers then have their devices to themselves again.
    worker.outdated |= is_guest
    return replace(spec, gpus=devices, is_gpu_guest=is_guest)


def take_over(state: State, node: NodeState, worker: WorkerState, devices: tuple[str, ...]) -> None:
    """Note the devices that an earlier controller gave to a worker."""
    if worker.gpu is None:
        held = {device for each in node.workers.values() if each.gpu for device in each.gpu.devices}
        # It may have been a guest, or have left since with its call's result still provisional.
        worker.gpu = GpuHold(devices, state.now_s, is_guest=not held.isdisjoint(devices))


def hosts(state: State) -> frozenset[int]:
    """The workers that hold GPUs while they wait for a nested call that needs one too."""
    return frozenset(
        worker
        for worker, parents in state.parents.items()
        if any(parent.kind.gpus and _has_gpu_below(parent) for parent in parents)
    )


def _has_gpu_below(call: LiveCall) -> bool:
    return any(child.kind.gpus or _has_gpu_below(child) for child in call.children or ())


def observe(state: State, node: NodeState) -> None:
    """Take in the figures of the node's latest heartbeat."""
    reports = {report.id: report for report in node.report.gpus}
    for worker in node.workers.values():
        if (hold := worker.gpu) is None:
            continue
        own = [reports[device] for device in hold.devices if device in reports]
        busy = [each.busy_fraction for each in own if each.busy_fraction is not None]
        if worker.calls and not worker.starting:
            hold.busy_sum += sum(busy)
            hold.busy_samples += len(busy)
        sizes = [size for each in own for key, size in each.worker_bytes if key == worker.id]
        if not sizes:
            hold.memory_bytes, hold.call_bytes = None, hold.call_bytes if worker.calls else None
            continue
        hold.memory_bytes = held_bytes = sum(sizes)
        hold.peak_bytes = peak_bytes = max(hold.peak_bytes or 0, held_bytes)
        hold.call_bytes = max(hold.call_bytes or 0, held_bytes) if worker.calls else held_bytes
        hold.is_loaded |= all(worker.id in each.loaded_workers for each in own)
        if hold.is_loaded:
            key, known = worker.request.kind[:2], state.profiles.gpu_bytes
            known[key] = max(known.get(key, 0), peak_bytes)


def note_dispatch(worker: WorkerState, calls: Iterable[LiveCall]) -> None:
    assert worker.gpu is not None
    for call in calls:
        call.record.gpu = GpuUse(worker.gpu.devices)


def note_outcome(call: LiveCall) -> None:
    """Put what was measured into the record of a call that is about to leave its worker."""
    worker = call.node.workers.get(call.worker) if call.node else None
    if worker is None or (hold := worker.gpu) is None:
        return
    busy = hold.busy_sum / hold.busy_samples if hold.busy_samples else None
    call.record.gpu = GpuUse(hold.devices, hold.call_bytes, busy)
    if worker.calls == 1:
        hold.call_bytes, hold.busy_sum, hold.busy_samples = hold.memory_bytes, 0.0, 0
