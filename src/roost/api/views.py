"""The JSON that the API shows of records, functions and nodes."""

import math
import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from msgspec import Raw

from roost.controller.controller import Controller
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Failure, LogChunk, Timing, format_id
from roost.model.usage import Usage
from roost.policy.nodes.admission import SILENT_AFTER_S
from roost.policy.nodes.happiness import happiness
from roost.policy.nodes.profile import Profile
from roost.policy.nodes.state import NodeState, WorkerKind
from roost.store.records import StoredCall

Json = dict[str, Any]

_NOT_OPTIONS = ("name", "signature", "summary", "setup_is_async")
_NO_TIMING = Timing()
_NO_USAGE = Usage(None, None, None, None, None)


def instant(at: float | None) -> datetime | None:
    return None if at is None else datetime.fromtimestamp(at, UTC)


def failure_view(failure: Failure | None, with_traceback: bool = True) -> Json | None:
    if failure is None:
        return None
    kind, message, name, traceback = failure
    return {
        "kind": kind,
        "type": name,
        "message": message,
        "traceback": traceback if with_traceback else None,
    }


def call_view(call: StoredCall, *, to_caller: bool = False, with_traceback: bool = True) -> Json:
    """A result that is not kept is shown only in the reply to the request that made the call."""
    record, call_id = call.record, format_id(call.record.id)
    succeeded = record.status == "succeeded"
    result = _inline_result(call) if succeeded and (record.keep_payloads or to_caller) else None
    fetchable = succeeded and (record.keep_payloads or call.value is not None)
    queue_s, start_s, run_s = record.timing or _NO_TIMING
    return {
        "id": call_id,
        "namespace": record.namespace,
        "function": record.function,
        "version": record.version,
        "job": record.job,
        "job_index": record.job_index,
        "parent": record.parent and format_id(record.parent),
        "status": record.status,
        "attempts": record.attempts,
        "scheduled_at": instant(record.scheduled_at),
        "created_at": instant(record.created_at),
        "started_at": instant(record.started_at),
        "finished_at": instant(record.finished_at),
        "result": result,
        "result_url": f"/v1/calls/{call_id}/result" if fetchable and result is None else None,
        "error": failure_view(record.failure, with_traceback),
        "node": record.node,
        "start": record.start,
        "timing": {"queue_s": queue_s, "start_s": start_s, "run_s": run_s},
        "usage": record.usage or _NO_USAGE,
    }


def _inline_result(call: StoredCall) -> Raw | bytes | None:
    """None where it is too large or has no JSON form. Bytes are encoded as base64."""
    value = call.value
    if value is None or value.blob is not None:
        return None
    if value.encoding == "pickle":
        return Raw(call.view) if call.view else None
    return Raw(value.data) if value.encoding == "json" else value.data


def chunk_view(chunk: LogChunk) -> Json:
    return {
        "at": instant(chunk.id / 1e9),
        "call": format_id(chunk.call),
        "function": chunk.function,
        "stream": chunk.stream,
        "text": chunk.text,
    }


def profile_view(profile: Profile | None) -> Json | None:
    return None if profile is None else asdict(profile)


def function_views(controller: Controller, namespace: str, only: str | None = None) -> list[Json]:
    """Deployed functions, and those that only `roost run` has run."""
    found: dict[str, tuple[Version | None, FunctionSpec | None]] = {
        name: (None, None) for space, name in controller.profiles.by_key if space == namespace
    }
    found |= {name: (v, spec) for name, v, spec in controller.catalog.deployed(namespace)}
    views = {
        name: _function_view(controller, namespace, name, *found[name])
        for name in found
        if only in (None, name)
    }

    def view_of(kind: WorkerKind) -> Json | None:
        version = controller.catalog.versions.get(kind.version)
        return views.get(kind.function) if version and version.namespace == namespace else None

    for lane in controller.dispatcher.turns.lanes.values():
        if (view := view_of(lane.kind)) is not None:
            view["queued"] += len(lane.calls)
            view["running"] += lane.running
    for node in controller.cluster.nodes:
        for kind, workers in node.idle_by_kind.items():
            if (view := view_of(kind)) is not None:
                view["warm_workers"] += len(workers)
    return [views[name] for name in sorted(views)]


def _function_view(
    controller: Controller,
    namespace: str,
    name: str,
    version: Version | None,
    spec: FunctionSpec | None,
) -> Json:
    options = spec and {k: v for k, v in asdict(spec).items() if k not in _NOT_OPTIONS}
    return {
        "name": name,
        "namespace": namespace,
        "version": version and version.id,
        "signature": spec and spec.signature,
        "summary": spec and spec.summary,
        "options": options,
        "fork_hazard": version and version.fork_hazard,
        "queued": 0,
        "running": 0,
        "warm_workers": 0,
        "profile": profile_view(controller.profiles.by_key.get((namespace, name))),
    }


def node_view(node: NodeState) -> Json:
    silent_s = time.monotonic() - node.heard_at_s
    demands = node.demands()
    each = happiness(demands, node.available_cores)
    return {
        "name": node.info.name,
        "status": "silent" if silent_s > SILENT_AFTER_S else "ready",
        "labels": node.info.labels,
        "cpus": node.info.cpus,
        "cores": node.info.cores,
        "available_cores": node.available_cores,
        "desired_cores": sum(demands),
        "overhead_cores": node.report.overhead_cores,
        "foreign_cores": node.report.foreign_cores,
        "happiness": math.exp(sum(map(math.log, each)) / len(each)) if each else 1.0,
        "io_bytes_per_s": node.io_load(),
        "net_bytes_per_s": node.net_load(),
        "memory_bytes": node.info.memory_bytes,
        "free_memory_bytes": max(0, node.free_bytes),
        "memory_limits_by": node.info.memory_limits_by,
        "running": node.calls_in_flight(),
        "max_workers": node.info.max_workers,
        "heartbeat_age_s": silent_s,
        "workers": [
            {
                "function": worker.request.kind.function,
                "state": "starting" if worker.starting else "busy" if worker.calls else "idle",
                "memory_bytes": worker.memory_bytes,
                "usage": next(
                    (s.rates for s in node.report.workers if s.worker == worker.id), None
                ),
            }
            for worker in node.workers.values()
        ],
    }
