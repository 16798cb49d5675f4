"""Why a call failed or lost time, and the remedy, from what was recorded when that was decided."""

from typing import NamedTuple

from roost.api.dashboard.call_rows import latency_s, phases
from roost.model.calls import format_id
from roost.model.nodes import Placement
from roost.model.text import one_line
from roost.policy.nodes.place import limit_of
from roost.store.windows import CallSummary

# A loss is noticed if it is this long, and this part of its call's latency.
NOTICED_S, NOTICED_SHARE = 0.05, 0.1
# Some wait for a CPU is usual on any machine, so it counts only from this share of the CPU time.
STARVED_SHARE = 0.5


class Cause(NamedTuple):
    name: str
    # It completes "waiting for" if it is a loss of time, and "it" if it is a failure.
    what: str
    remedy: str
    lost_s: float | None = None


_ANOTHER_NODE = "It starts as soon as such a node is free, or joins."
_OWN_LIMIT = "The limit is the {}'s own. Raise {} to run more."
_LIMITS = {
    "data": (
        "the node that holds its data",
        "Waiting there should be quicker than moving its large values. A longer queue spills over.",
    ),
    "cpu": (
        "a free CPU",
        "Roost holds CPU-bound calls back so that those running are not slowed. Add cores.",
    ),
    "memory": ("memory", "Idle workers are evicted first. Add memory, or lower its memory_mb."),
    "gpu_room": ("room on a GPU", "Functions take turns at the devices. Add GPUs, or lower gpus."),
    "workers": ("a worker", "The nodes have all the workers that --max-workers allows. Raise it."),
    "starts": (
        "other workers to start",
        "A node starts only a few workers at once, so that each is ready sooner.",
    ),
    "max_workers": ("one of its max_workers", _OWN_LIMIT.format("function", "max_workers")),
    "rate_limit": ("its rate_limit", _OWN_LIMIT.format("function", "rate_limit")),
    "max_concurrency": ("its job's max_concurrency", _OWN_LIMIT.format("map", "max_concurrency")),
    "labels": ("a node with its labels", _ANOTHER_NODE),
    "gpus": ("a node with enough GPUs", _ANOTHER_NODE),
    "sandbox": ("a node that can start its sandbox", _ANOTHER_NODE),
    "input": (
        "the node that has its input",
        "Waiting there should be quicker than moving the input. A longer queue spills over.",
    ),
    "turn": ("a function that had waited longer", "Functions take turns, so that none starves."),
    "anchor": ("the node of its components", "It can run nowhere else."),
    "draining": ("a node that is not drained", "End a node's drain, or add a node."),
    "silent": ("a node that answers", "A node gets no calls until it is heard again."),
    "disk_full": ("a node with room on its disk", "Free some of a node's disk."),
    "no_node": ("a node", "Start the server with --nodes 1, or add one with `roost node`."),
}
_FAILURES = {
    "timeout": ("timed out", "Raise its timeout_s if the work needs longer."),
    "memory": ("ran out of memory", "Raise its memory_mb, or have it hold less at once."),
    "crash": ("lost its worker", "Its log may say why the process ended."),
    "node_lost": ("lost its node", "Give it retries, if it is safe to run twice."),
    "input": ("lacked an input", "Mend the call that was to make it, which the error names."),
    "bad_arguments": ("refused its arguments", "Mend the field that the error names."),
    "bad_result": ("gave a result that could not be sent", "Mend what the error names."),
}
BACKOFF = Cause(
    "backoff",
    "a retry's backoff",
    "An attempt failed. Mend that, or lower retry_backoff_s to try again sooner.",
)
RESTART = Cause(
    "restart",
    "a server that stopped and came back",
    "It was queued before that restart or failover. A standby controller shortens the gap.",
)
PAUSE = Cause(
    "unread_results",
    "room for results",
    "Results that nobody has read fill the namespace's part. Read them, or delete their job.",
)


def held_cause(held: Placement) -> Cause:
    limit = limit_of(held)
    return Cause(limit, *_LIMITS.get(limit, (limit, "It starts as soon as a node can take it.")))


def failure_cause(call: CallSummary) -> Cause | None:
    if (failure := call.failure) is None:
        return None
    if failure.is_from_loading:
        remedy = "Installing the app, importing it or its setup failed. Mend that and deploy again."
        return Cause("setup", "could not set up its worker", remedy)
    # A call that never ran has taken its exception from the call that was to make its input.
    is_inherited = failure.kind == "exception" and call.version and not call.attempts
    kind = "input" if is_inherited else failure.kind
    if kind in _FAILURES:
        return Cause(kind, *_FAILURES[kind])
    remedy = "Its traceback says where."
    if failure.arguments is not None:
        remedy += f" `roost rerun {format_id(call.id)} --pdb` stops there."
    return Cause(failure.kind, f"raised {one_line(failure.type or 'an error', 80)}", remedy)


def losses(call: CallSummary) -> list[Cause]:
    """What the call waited for, other than its own work. The longest wait comes first."""
    spent = phases(call)
    found = [BACKOFF._replace(lost_s=spent.get("backoff"))]
    queued_s = spent.get("queued", 0.0) - call.paused_s
    if call.recovered_at is not None:
        # What held it back under this server says nothing of the time before.
        since_s = max(0.0, (call.started_at or call.finished_at or 0.0) - call.recovered_at)
        found.append(RESTART._replace(lost_s=queued_s - since_s))
        queued_s = min(queued_s, since_s)
    if call.held is not None:
        found.append(held_cause(call.held)._replace(lost_s=queued_s))
    if call.paused_s:
        remedy = "It was paused, having taken more than expected on a full node. Give it memory_mb."
        found.append(Cause("memory_pause", "memory", remedy, call.paused_s))
    if not (call.failure and call.failure.is_from_loading):
        why = f"No worker was warm, because {call.warmth_reason}. " if call.warmth_reason else ""
        remedy = f"{why}Set min_warm to keep a worker ready."
        found.append(Cause("start", "a worker to start", remedy, spent.get("starting")))
    if (wait_s := spent.get("cpu_wait", 0.0)) > STARVED_SHARE * spent.get("cpu", 0.0):
        found.append(Cause("cpu_wait", "a CPU while it ran", _starved_remedy(call), wait_s))
    least_s = max(NOTICED_S, NOTICED_SHARE * latency_s(call))
    noticed = [cause for cause in found if (cause.lost_s or 0.0) >= least_s]
    return sorted(noticed, key=lambda cause: -(cause.lost_s or 0.0))


def _starved_remedy(call: CallSummary) -> str:
    if call.share is not None:
        return "Its node was crowded beyond the share that it was granted. Add cores."
    if call.cpu_weight is not None and call.cpu_weight < 1:
        return "It yielded to calls with an SLO or a minimum. Give it one too, or add cores."
    return "Calls or other processes crowded its node. Add cores, or give it an SLO or min_cores."
