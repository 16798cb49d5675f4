"""The JSON that the API shows of functions."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict

from roost.api.schemas.apps import NOT_OPTIONS, Function
from roost.api.views.records import instant, profile_view
from roost.api.views.shares import function_slos
from roost.controller.facade import Facade
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import DOCTOR_FUNCTION
from roost.model.components import HOST_FUNCTION
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState
from roost.scheduler.apps import worker_kind


async def function_views(
    controller: Facade, namespace: str, only: str | None = None
) -> list[Function]:
    next_calls = await controller.warmth.forecasts.next_calls()
    found = function_states(controller, namespace, only)
    views = [view for view in found if only or not is_host(view["name"])]
    for view in views:
        key = (namespace, view["name"])
        guesses = (next_calls.get(key), controller.schedules.due.get(key))
        view["next_call_at"] = instant(min(filter(None, guesses), default=None))
    return views


def is_host(function: str) -> bool:
    """Whether it is Roost's own function that holds an app's components. Lists leave that out."""
    return function.endswith(f".{HOST_FUNCTION}")


def function_states(controller: Facade, namespace: str, only: str | None = None) -> list[Function]:
    """Deployed functions, and those that only `roost run` runs. It waits for no forecast."""
    found: dict[str, tuple[Version | None, FunctionSpec | None]] = {
        name: (None, None)
        for (space, name), profile in controller.view.profiles.items()
        if space == namespace and profile.calls and name != DOCTOR_FUNCTION
    }
    queued = controller.view.queued_by_kind()
    for kind in (*queued, *(lane.kind for lane in controller.view.lanes if lane.running)):
        version = controller.catalog.versions.get(kind.version)
        if version and version.namespace == namespace:
            found[kind.function] = (None, None)
    found |= {name: (v, spec) for name, v, spec in controller.catalog.deployed(namespace)}
    views = {
        name: _function_view(controller, namespace, name, *found[name])
        for name in found
        if only in (None, name)
    }

    def view_of(kind: WorkerKind) -> Function | None:
        version = controller.catalog.versions.get(kind.version)
        return views.get(kind.function) if version and version.namespace == namespace else None

    for lane in controller.view.lanes:
        if (view := view_of(lane.kind)) is not None:
            view["running"] += lane.running
    for kind, count in queued.items():
        if (view := view_of(kind)) is not None:
            view["queued"] += count
    for node in controller.view.nodes:
        for kind, workers in node.idle_by_kind.items():
            if (view := view_of(kind)) is not None:
                view["warm_workers"] += len(workers)
        for kind, idle_bytes in _idle_memory(node, controller.catalog.versions).items():
            if (view := view_of(kind)) is not None:
                view["idle_memory_bytes"] += idle_bytes
    return [views[name] for name in sorted(views)]


def _function_view(
    controller: Facade,
    namespace: str,
    name: str,
    version: Version | None,
    spec: FunctionSpec | None,
) -> Function:
    profile = controller.view.profiles.get((namespace, name))
    options = spec and {k: v for k, v in asdict(spec).items() if k not in NOT_OPTIONS}
    if options:
        options["env"] = [variable for variable, _ in options["env"]]
    return {
        "name": name,
        "namespace": namespace,
        "version": version.id if version else None,
        "signature": spec.signature if spec else None,
        "summary": spec.summary if spec else None,
        "options": options,
        "fork_hazard": version.fork_hazard if version else None,
        "queued": 0,
        "running": 0,
        "warm_workers": 0,
        "idle_memory_bytes": 0,
        "cold_percent": 100 * profile.cold_starts / profile.calls
        if profile and profile.calls
        else None,
        "next_call_at": None,
        "profile": profile_view(profile),
        "slos": function_slos(controller, namespace, name),
    }


def _idle_memory(node: NodeState, versions: Mapping[str, Version]) -> Counter[WorkerKind]:
    """Idle workers' own memory, and that of idle zygotes, shared out among their functions."""
    idle: Counter[WorkerKind] = Counter()
    for worker in node.idle.values():
        idle[worker.request.kind] += worker.memory_bytes
    busy = {worker.request.kind.image for worker in node.busy.values()}
    for image, size_bytes in node.loaded.items():
        if image not in busy and (version := versions.get(image.partition(":")[0])):
            kinds = [worker_kind(version, spec, None) for spec in version.functions.values()]
            kinds = [kind for kind in kinds if kind.image == image] or kinds
            for kind in kinds:
                idle[kind] += size_bytes // len(kinds)
    return idle
