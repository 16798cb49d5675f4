"""What is wrong now, why, and the remedy. The dashboard and `roost status` only show these.

The server words the findings, so that those two cannot disagree.

A finding concerns the current version of its function, and lasts until its cause has gone.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from statistics import fmean
from typing import NamedTuple

from roost.api.dashboard.call_rows import MAX_ERROR_CHARS, error_text, phases
from roost.api.dashboard.causes import (
    BACKOFF,
    PAUSE,
    RESTART,
    STARVED_SHARE,
    Cause,
    failure_cause,
    held_cause,
    losses,
)
from roost.api.http.callers import Caller
from roost.api.outages import outages
from roost.api.schemas.nodes import NodeLoad
from roost.api.views.functions import is_host
from roost.api.views.records import node_load_view
from roost.api.views.shares import current_attainments
from roost.controller.facade import Facade
from roost.model.calls import format_id
from roost.model.text import counted, one_line, seconds
from roost.policy.nodes.admission import SLOTS_PER_CORE
from roost.policy.nodes.locality import TEMPORARY_LIMITS
from roost.scheduler.calls.states import BACKING_OFF
from roost.store.windows import CallSummary

# So many good calls end a finding.
JUDGED_CALLS = 20
# So does this much time, unless a deployed function's last call has failed.
RECENT_S = 900.0
# A wait is a pattern if it has held up this many calls, and half of those that are judged.
PATTERN_CALLS = 3
LONG_WAIT_S = 1.0
# A call that backs off is looked for among this many of the oldest, to show its error.
MAX_SEARCHED_CALLS = 2000
UNHAPPY = 0.7
# Of a node's CPU.
NOTICED_FOREIGN_SHARE = 0.25

# The gravest first.
KINDS = ("down", "failure", "slo", "queue", "delay", "crowding")
# A map's calls come all at once and take their turns, so only a queue that stands now is news.
_TURNS = {*TEMPORARY_LIMITS, "turn", "gpu_room", "data", "input", "max_concurrency"}
_OUTAGES = {
    "bus": ("cannot use NATS", "Calls wait until it can."),
    "no_disk": ("has no node with room on its disk", "Free some of a node's disk."),
    "blobs": ("cannot use its blob store", "Calls that need a large value wait until it can."),
    "internal_error": ("has an error in Roost itself", "Its log has the traceback."),
}


class Finding(NamedTuple):
    kind: str
    cause: str
    subject: str
    # It follows the subject.
    text: str
    remedy: str
    # None for the server and its nodes.
    namespace: str | None = None
    function: str | None = None
    # One that shows it, and that call's error.
    call: str | None = None
    error: str | None = None


def in_turns(findings: Sequence[Finding]) -> list[Finding]:
    """One of each kind, then the next of each, so that many failures cannot hide a queue."""
    by_kind = ([each for each in findings if each.kind == kind] for kind in KINDS)
    return [each for each in chain(*zip_longest(*by_kind)) if each]


def of_ended_calls(
    controller: Facade, namespace: str, calls: Sequence[CallSummary]
) -> list[Finding]:
    """`calls` are one function's latest, newest first."""
    if not calls:
        return []
    name, since = calls[0].function, time.time() - RECENT_S
    deployed = controller.catalog.current_function(namespace, name)
    version = controller.catalog.versions.get(deployed[0].id if deployed else calls[0].version)
    if version is None or not (deployed or version.ephemeral):
        return []
    ended = [c for c in calls if c.version == version.id and c.status in ("succeeded", "failed")]
    judged = ended[:JUDGED_CALLS]
    recent = [call for call in judged if (call.finished_at or 0.0) > since]
    is_broken = bool(deployed and judged and judged[0].failure)
    found = [*_failures(judged if is_broken else recent)]
    # A host runs for as long as its program does, which is no latency.
    if not is_host(name):
        found += _delays(recent)
    return [each._replace(namespace=namespace, function=name) for each in found]


def _failures(calls: Sequence[CallSummary]) -> Iterator[Finding]:
    by_cause: dict[str, list[tuple[Cause, CallSummary]]] = defaultdict(list)
    for call in calls:
        if cause := failure_cause(call):
            by_cause[cause.name].append((cause, call))
    for failed in by_cause.values():
        cause, call = failed[0]
        among = f"{len(failed)} of its last {len(calls)} calls" if calls[1:] else "its last call"
        yield Finding(
            "failure", cause.name, call.function, f"failed in {among}: it {cause.what}",
            cause.remedy, call=format_id(call.id),
            error=one_line(error_text(call), MAX_ERROR_CHARS),
        )  # fmt: skip


def _delays(calls: Sequence[CallSummary]) -> Iterator[Finding]:
    by_cause: dict[str, list[tuple[Cause, CallSummary]]] = defaultdict(list)
    for call in calls:
        for cause in losses(call):
            # A restart is over by the time that these calls have run.
            if cause.name != RESTART.name and not (call.job and _is_a_turn(cause, call)):
                by_cause[cause.name].append((cause, call))
    for delayed in by_cause.values():
        cause, call = delayed[0]
        # The workers of a burst all start together, and that is one cold start.
        if cause.name == "start" and _overlap([each for _, each in delayed]):
            continue
        if len(delayed) >= max(PATTERN_CALLS, len(calls) / 2):
            lost = seconds(fmean(each.lost_s or 0.0 for each, _ in delayed))
            text = (
                f"lost {lost} in each of {len(delayed)} of its last {len(calls)} calls, "
                f"waiting for {cause.what}"
            )
            yield Finding(
                "delay", cause.name, call.function, text, cause.remedy, call=format_id(call.id)
            )


def _is_a_turn(cause: Cause, call: CallSummary) -> bool:
    """Whether a call of a map lost this time only to the map's other calls."""
    if cause.name != "cpu_wait":
        return cause.name in _TURNS
    # A map gets several slots on each core, so its calls wait for each other on an idle node too.
    spent = phases(call)
    return spent["cpu_wait"] <= (SLOTS_PER_CORE - 1 + STARVED_SHARE) * spent.get("cpu", 0.0)


def _overlap(calls: Sequence[CallSummary]) -> bool:
    return max(call.created_at for call in calls) < min(call.finished_at or 0.0 for call in calls)


def of_waiting_calls(controller: Facade) -> list[Finding]:
    """Of all namespaces."""
    view, now_s = controller.view, time.monotonic()
    counts: Counter[tuple[str, str, Cause]] = Counter()
    first: dict[tuple[str, str, Cause], tuple[float, int]] = {}
    for lane in view.lanes:
        if lane.calls and lane.held and lane.held_at_s >= lane.calls[0].enqueued_s - LONG_WAIT_S:
            head = lane.calls[0]
            if now_s - head.enqueued_s > LONG_WAIT_S:
                key = (head.record.namespace, head.record.function, held_cause(lane.held))
                counts[key] += len(lane.calls)
                first[key] = max(first.get(key, (0, 0)), (now_s - head.enqueued_s, head.record.id))
    for kind, count in view.backing_off.items():
        if version := controller.catalog.versions.get(kind.version):
            counts[version.namespace, kind.function, BACKOFF] += count
    errors: dict[tuple[str, str, Cause], str] = {}
    for live in islice(view.calls.values(), MAX_SEARCHED_CALLS if view.backing_off else 0):
        if live.state is BACKING_OFF and (record := live.record).earlier:
            key = (record.namespace, record.function, BACKOFF)
            if key not in first:
                first[key] = (0.0, record.id)
                errors[key] = one_line(record.earlier[-1].message, MAX_ERROR_CHARS)
    for namespace, paused in view.paused.items():
        counts.update((namespace, call.record.function, PAUSE) for call in paused)
    found = []
    for key, count in counts.most_common():
        namespace, name, cause = key
        waited_s, call_id = first.get(key, (None, None))
        text = f"has {counted(count, 'call')} waiting for {cause.what}"
        text += f", the first for {seconds(waited_s)}" if waited_s else ""
        call = format_id(call_id) if call_id else None
        finding = Finding("queue", cause.name, name, text, cause.remedy, namespace, name, call)
        found.append(finding._replace(error=errors.get(key)))
    return found


def of_slos(controller: Facade, namespace: str, name: str) -> Iterator[Finding]:
    if controller.catalog.current_function(namespace, name) is None:
        return
    for each in current_attainments(controller, namespace, name):
        if each.version is None:
            continue
        if each.is_refusing:
            text = f"has had {counted(each.refused, 'job')} refused for {each.slo}"
            remedy = "It has refuse_late=True. Loosen the SLO, make it faster, or add cores."
            yield Finding("slo", "slo_refused", name, text, remedy, namespace, name)
        if each.is_missing:
            text = f"misses {each.slo}: {each.percent_in_time:.0f}% of its latest jobs were in time"
            remedy = "Each late job raises what the next is given. Loosen the SLO, or add cores."
            yield Finding("slo", "slo_missed", name, text, remedy, namespace, name)


def of_components(controller: Facade) -> Iterator[Finding]:
    """Of all namespaces."""
    for each in controller.named.by_name.values():
        subject, error = f"The component {each.name}", each.checkpoint_error
        if each.is_lost:
            remedy = "Delete it with `roost components --delete`, and create it again."
            yield Finding(
                "failure", "component_lost", subject, "is lost", remedy, each.namespace,
                error=each.loss,
            )  # fmt: skip
        elif error:
            text, remedy = "cannot be saved", "A loss of its host would undo its latest changes."
            yield Finding(
                "failure", "checkpoint", subject, text, remedy, each.namespace, error=error
            )


def of_namespace(controller: Facade, namespace: str) -> Iterator[Finding]:
    if error := controller.calls.why_refusing(namespace):
        text, remedy = "has filled its part of the store", "New calls wait, and are then refused."
        yield Finding("down", "store_full", "The namespace", text, remedy, namespace, error=error)


def of_server(controller: Facade, caller: Caller) -> Iterator[Finding]:
    view, is_admin = controller.view, caller.role == "admin"
    if view.store_error is not None:
        error = str(view.store_error) if is_admin else None
        text, remedy = "cannot write to its store", "It refuses new calls until it can."
        yield Finding("down", "store", "The server", text, remedy, error=error)
    out = outages(controller, is_admin=is_admin)
    for cause, error in out.items():
        text, remedy = _OUTAGES[cause]
        yield Finding("down", cause, "The server", text, remedy, error=error)
    # Without NATS no node can be heard, which is not the nodes' fault.
    unheard = ("no_node", "absent", "silent") if "bus" in out else ()
    yield from (each for each in _of_nodes(controller, is_admin) if each.cause not in unheard)


def _of_nodes(controller: Facade, is_admin: bool) -> Iterator[Finding]:
    view = controller.view
    if not view.nodes:
        yield Finding("down", "no_node", "The server", "has no node", "Calls wait until one joins.")
    elif all(node.draining for node in view.nodes):
        remedy = "Calls wait. End a node's drain, or add a node."
        yield Finding("down", "draining", "The server", "has only drained nodes", remedy)
    for name in sorted(controller.roster.absent) if is_admin else ():
        text = "is a member, but is not connected"
        yield Finding("down", "absent", name, text, "Start it again, or remove it.")
    for node in view.nodes:
        yield from _of_node(node_load_view(node))


def _of_node(node: NodeLoad) -> Iterator[Finding]:
    name = node["name"]
    if node["status"] == "silent":
        text = f"has sent no heartbeat for {seconds(node['heartbeat_age_s'])}"
        yield Finding("down", "silent", name, text, "It gets no calls until it is heard again.")
    elif node["obstacle"]:
        cause = "disk_full" if node["status"] == "disk_full" else "obstacle"
        remedy = "Calls go to other nodes, or wait."
        yield Finding("down", cause, name, "cannot take all calls", remedy, error=node["obstacle"])
    elif node["happiness"] < UNHAPPY:
        foreign = min(1.0, (node["foreign_cores"] or 0.0) / node["cores"])
        text = f"is crowded: what runs there gets {node['happiness']:.0%} of the CPU that it wants"
        remedy = "New calls go where they slow others least, or wait for a core."
        if foreign > NOTICED_FOREIGN_SHARE:
            remedy = f"Processes outside Roost use {foreign:.0%} of its CPU. {remedy}"
        yield Finding("crowding", "crowded", name, text, remedy)
