"""The JSON that the API shows of records and nodes."""

import math
import time
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, overload

from msgspec import Raw

from roost.api.schemas import calls, nodes
from roost.api.schemas.apps import PRIVATE_PROFILE_FIELDS
from roost.model.calls import Failure, LogChunk, Timing, format_id
from roost.model.gpus import Gpu
from roost.model.nodes import Pinned
from roost.model.usage import Usage
from roost.policy.nodes import gpus
from roost.policy.nodes.admission import SILENT_AFTER_S
from roost.policy.nodes.happiness import pinned_happiness
from roost.policy.nodes.profile import Profile
from roost.policy.nodes.state import NodeState
from roost.records.calls import StoredCall
from roost.wire import features

Json = dict[str, Any]

_NO_TIMING = Timing()
_NO_USAGE = Usage(None, None, None, None, None)


@overload
def instant(at: float) -> datetime: ...
@overload
def instant(at: None) -> None: ...
def instant(at: float | None) -> datetime | None:
    return None if at is None else datetime.fromtimestamp(at, UTC)


def failure_view(failure: Failure, with_traceback: bool) -> calls.Failure:
    kind, message, name, traceback, *_ = failure
    return {
        "kind": kind,
        "type": name,
        "message": message,
        "traceback": traceback if with_traceback else None,
    }


def call_view(
    call: StoredCall, prefix: str, *, to_caller: bool = False, with_traceback: bool = True
) -> calls.Record:
    """A result that is not kept is shown only in the reply to the request that made the call."""
    record, call_id = call.record, format_id(call.record.id)
    succeeded = record.status == "succeeded"
    result = _inline_result(call) if succeeded and (record.keep_payloads or to_caller) else None
    fetchable = succeeded and (record.keep_payloads or call.value is not None)
    is_elsewhere = fetchable and result is None and not record.is_intermediate
    queue_s, start_s, run_s = record.timing or _NO_TIMING
    return {
        "id": call_id,
        "namespace": record.namespace,
        "function": record.function,
        "version": record.version,
        "job": record.job,
        "job_index": record.job_index,
        "parent": format_id(record.parent) if record.parent else None,
        "status": record.status,
        "attempts": record.attempts,
        "scheduled_at": instant(record.scheduled_at),
        "due_at": instant(record.due_at),
        "created_at": instant(record.created_at),
        "started_at": instant(record.started_at),
        "finished_at": instant(record.finished_at),
        "result": result,
        "result_url": f"{prefix}/v1/calls/{call_id}/result" if is_elsewhere else None,
        "intermediate": record.is_intermediate,
        "error": record.failure and failure_view(record.failure, with_traceback),
        "node": record.node,
        "start": record.start,
        "timing": {"queue_s": queue_s, "start_s": start_s, "run_s": run_s},
        "paused_s": record.paused_s,
        "usage": record.usage or _NO_USAGE,
        "transfer": record.transfer and record.transfer._asdict(),
        "gpu": record.gpu and record.gpu._asdict(),
        "streamed": record.is_streamed,
        "http": record.http and record.http._asdict(),
        "batch": record.batch
        and {"size": record.batch.size, "first_call": format_id(record.batch.first_call)},
    }


def _inline_result(call: StoredCall) -> Raw | bytes | None:
    """None where it is too large or has no JSON form. Bytes are encoded as base64."""
    value = call.value
    if value is None or value.blob is not None:
        return None
    if value.encoding == "pickle":
        return Raw(call.view) if call.view else None
    return Raw(value.data) if value.encoding == "json" else value.data


def chunk_view(chunk: LogChunk) -> calls.LogChunk:
    return {
        "id": format_id(chunk.id),
        "at": instant(chunk.id / 1e9),
        "call": format_id(chunk.call),
        "function": chunk.function,
        "stream": chunk.stream,
        "text": chunk.text,
    }


def profile_view(profile: Profile | None) -> Json | None:
    if profile is None or not profile.calls:
        return None
    view = {each.name: getattr(profile, each.name) for each in fields(profile)}
    memory_fit, time_fit = profile.memory_fit, profile.time_fit
    return {name: value for name, value in view.items() if name not in PRIVATE_PROFILE_FIELDS} | {
        "memory_follows": memory_fit and features.describe(memory_fit.feature),
        "time_follows": time_fit and features.describe(time_fit.feature),
        "batch_times": [each._asdict() for each in sorted(profile.batch_times.values())],
    }


def _status(node: NodeState) -> nodes.NodeStatus:
    if node.report.disk_trouble and not node.draining:
        return "disk_full"
    return "ready" if not node.draining else "draining" if node.workers else "drained"


def _pin_view(pin: Pinned) -> nodes.Pin:
    namespace, _, function = pin.service.partition("/")
    return {"namespace": namespace, "function": function, "cpus": pin.cpus, "mems": pin.mems}


def _gpu_view(node: NodeState, gpu: Gpu) -> Json:
    report = gpus.report_of(node, gpu)
    return gpu._asdict() | {
        "used_bytes": report.used_bytes,
        "busy_fraction": report.busy_fraction,
        "taken_fraction": gpus.load(node, gpu),
    }


def node_happiness(node: NodeState) -> float:
    """The geometric mean of its work's."""
    each = pinned_happiness(node.jobs(), node.available_cores)
    return math.exp(sum(map(math.log, each)) / len(each)) if each else 1.0


def node_load_view(node: NodeState) -> nodes.NodeLoad:
    """It names no function, so any tenant may see it."""
    silent_s = time.monotonic() - node.heard_at_s
    return {
        "name": node.info.name,
        "status": "silent" if silent_s > SILENT_AFTER_S else _status(node),
        "obstacle": node.report.disk_trouble or node.report.obstacle,
        "sandbox": node.info.sandbox,
        "labels": node.info.labels,
        "cpus": node.info.cpus,
        "domains": [{"cpus": cpus, "mems": mems} for cpus, mems in node.info.domains],
        "gpus": [_gpu_view(node, gpu) for gpu in node.info.gpus],
        "cores": node.info.cores,
        "available_cores": node.available_cores,
        "desired_cores": sum(node.demands()),
        "overhead_cores": node.report.overhead_cores,
        "foreign_cores": node.report.foreign_cores,
        "happiness": node_happiness(node),
        "io_bytes_per_s": node.io_load(),
        "net_bytes_per_s": node.net_load(),
        "memory_bytes": node.info.memory_bytes,
        "free_memory_bytes": max(0, node.free_bytes),
        "memory_limits_by": node.info.memory_limits_by,
        "running": node.calls_in_flight(),
        "max_workers": node.info.max_workers,
        "heartbeat_age_s": silent_s,
    }


def node_view(node: NodeState) -> nodes.Node:
    return {
        **node_load_view(node),
        "pins": [_pin_view(pin) for pin in node.report.pins],
        "workers": [
            {
                "function": worker.request.kind.function,
                "state": "starting" if worker.starting else "busy" if worker.calls else "idle",
                "memory_bytes": worker.memory_bytes,
                "gpus": worker.gpu.devices if worker.gpu else (),
                "holds_components": worker.holds_components,
                "usage": next(
                    (s.rates for s in node.report.workers if s.worker == worker.id), None
                ),
            }
            for worker in node.workers.values()
        ],
    }
