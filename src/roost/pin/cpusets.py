"""Finds which CPUs and memory nodes a container may have, and sets and verifies its cpusets."""

import os
from collections.abc import Collection
from typing import NamedTuple

from roost.host.docker.engine import Engine, EngineError
from roost.host.docker.kernel import Sets, online_sets
from roost.model.cpusets import format_cpuset
from roost.model.errors import NotFound, RoostError
from roost.pin.containers import Container, inspect, inspect_all, list_containers
from roost.pin.journal import Cpusets, after, is_same, numbers

# How many other containers are looked at, to learn what stopped ones will be allowed.
_WITNESSES = 8
_DELEGATE = (
    "this engine cannot set cpusets, so no pin would be enforced. Its kernel lacks the cpuset "
    "controller, or it runs rootless and needs `Delegate=cpuset` for user@.service"
)


class AllowedSets(NamedTuple):
    """The host's CPUs and memory nodes, and each container's. No nodes means unknown."""

    host: Sets
    # By container id.
    allowed: dict[str, Sets]


async def find_allowed_sets(engine: Engine, containers: Collection[Container]) -> AllowedSets:
    info = await engine.info()
    if info.get("CPUSet") is False:
        raise RoostError(_DELEGATE)
    witnesses = list(containers)
    if not any(each.listed.running for each in containers):
        running = [each.id for each in await list_containers(engine) if each.running]
        witnesses += (await inspect_all(engine, running[:_WITNESSES])).values()
    own, by_parent = {}, {}
    for each in witnesses:
        if (process := each.process()) and (sets := process.allowed_sets()):
            # One that is stopped will start beneath the same cgroup as its like.
            own[each.listed.id] = by_parent[each.cgroup_parent] = sets
    machine = os.uname()
    is_here = (info.get("Name"), info.get("KernelVersion")) == (machine.nodename, machine.release)
    # Of another machine an engine tells only how many CPUs it has.
    counted = Sets(frozenset(range(info.get("NCPU") or 1)), frozenset())
    host = (online_sets() if own or is_here else None) or counted
    allowed = {
        each.listed.id: own.get(each.listed.id) or by_parent.get(each.cgroup_parent) or host
        for each in containers
    }
    return AllowedSets(host, allowed)


async def set_cpusets(engine: Engine, container_id: str, change: Cpusets) -> Cpusets | None:
    """Set and verify a container's cpusets, and return the kernel's where they can be seen.

    Raises NotFound if the container has been removed.

    Docker answers 200 also when it discards a cpuset, so its answer proves nothing.
    """
    fields = {"CpusetCpus": change.cpus, "CpusetMems": change.mems}
    warnings = []
    try:
        warnings = await engine.update(container_id, {key: v for key, v in fields.items() if v})
    except EngineError as error:
        if error.status != 404:
            raise
    if (container := await inspect(engine, container_id)) is None:
        raise NotFound("it has been removed")
    if not is_same(container.cpusets, after(container.cpusets, change)):
        why = f" ({' '.join(warnings)})" if warnings else ""
        raise RoostError(
            f"Docker took {describe(change)} but has {describe(container.cpusets)}{why}"
        )
    if (process := container.process()) is None or (sets := process.effective_sets()) is None:
        return None
    effective = Cpusets(format_cpuset(sets.cpus), format_cpuset(sets.mems))
    # What was there before may reach past the cgroup above, and v2 then gives the overlap.
    allowed = process.allowed_sets() or sets
    for asked, has, most in zip((change.cpus, change.mems), sets, allowed, strict=True):
        if asked and has != numbers(asked) & most:
            raise RoostError(
                f"Docker has {describe(change)}, but the kernel enforces {describe(effective)}"
            )
    return effective


def describe(cpusets: Cpusets) -> str:
    mems = f" and memory nodes {cpusets.mems}" if cpusets.mems else ""
    return (f"CPUs {cpusets.cpus}" if cpusets.cpus else "any CPU") + mems
