"""What a job's calls say together: its failures by cause, its bytes, and where each ran."""

from collections import defaultdict
from collections.abc import Sequence

from roost.api.dashboard.call_rows import call_row_view, latency_s, span_s
from roost.api.dashboard.causes import failure_cause
from roost.api.dashboard.search import Search, find_calls
from roost.api.views.records import Json
from roost.model.calls import format_id
from roost.model.settings.slo import parse_slo
from roost.records.entities import Job
from roost.store.reader import StoreReader
from roost.store.windows import CallSummary, WindowFilter

# Of a job's calls, and of its failed ones, this many of the latest are read.
CALLS_OF_A_JOB = 1000
MAX_CAUSES = 20
CALLS_OF_A_CAUSE = 10


async def calls_view(store: StoreReader, job: Job) -> Json:
    search = Search(WindowFilter(job.namespace, job=job.id))
    calls, edge = await find_calls(store, search, None, CALLS_OF_A_JOB)
    failed = [call for call in calls if call.failure]
    if edge:
        search = Search(WindowFilter(job.namespace, status="failed", job=job.id))
        failed, _ = await find_calls(store, search, None, CALLS_OF_A_JOB)
    slowest = max(calls, key=latency_s, default=None)
    slo = slowest.share.slo if slowest and slowest.share else None
    transfers = [call.transfer for call in calls if call.transfer]
    return {
        "slowest": slowest and call_row_view(slowest),
        "target_s": parse_slo(slo).latency_s if slo else None,
        "latest_read": len(calls) if edge else None,
        "span_s": None if edge else span_s(calls),
        "moved_bytes": sum(each.moved_bytes for each in transfers) if transfers else None,
        "avoided_bytes": sum(each.avoided_bytes for each in transfers) if transfers else None,
        "failures": _by_cause(failed),
        "runs": _runs_by_node(calls),
    }


def _by_cause(failed: Sequence[CallSummary]) -> list[Json]:
    """The commonest first, each with its first inputs."""
    groups: dict[str, list[CallSummary]] = defaultdict(list)
    for call in sorted(failed, key=lambda call: call.job_index or 0):
        if cause := failure_cause(call):
            groups[cause.what].append(call)
    return [
        {"cause": what, "count": len(own), "calls": [*map(call_row_view, own[:CALLS_OF_A_CAUSE])]}
        for what, own in sorted(groups.items(), key=lambda group: -len(group[1]))[:MAX_CAUSES]
    ]


def _runs_by_node(calls: Sequence[CallSummary]) -> list[Json]:
    """Each call's last attempt, as its id, its status, and its times from the first creation."""
    first_at = min((call.created_at for call in calls), default=0.0)
    nodes: dict[str, list[tuple[str, str, float, float]]] = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.started_at or 0.0):
        if call.node and call.started_at:
            from_s, run_s = call.started_at - first_at, call.timing and call.timing.run_s
            to_s = from_s + run_s if run_s else call.created_at + latency_s(call) - first_at
            nodes[call.node].append((format_id(call.id), call.status, from_s, max(from_s, to_s)))
    return [{"node": node, "calls": runs} for node, runs in sorted(nodes.items())]
