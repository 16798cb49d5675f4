"""Calls and queues, by function."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from roost.api.metrics.text import Samples, by, family, histogram, labels
from roost.controller.facade import Facade
from roost.controller.metrics import BUCKETS_S, FunctionCounts
from roost.policy.nodes.place import limit_of


def pieces(controller: Facade) -> Iterator[str]:
    counts, now_s = controller.metrics, time.monotonic()
    queued: Counter[FunctionCounts] = Counter()
    for kind, count in controller.view.queued_by_kind().items():
        queued[counts.of(kind.version, kind.function)] += count
    held = Counter(dict.fromkeys(controller.view.counters.holds, 0))
    oldest_s = now_s
    for lane in controller.view.lanes:
        if lane.calls:
            oldest_s = min(oldest_s, lane.calls[0].enqueued_s)
            if lane.held is not None:
                held[limit_of(lane.held)] += len(lane.calls)
    yield family("running_calls", "Calls on all nodes.", controller.view.running)
    yield family("queue_oldest_seconds", "The longest wait at a queue's head.", now_s - oldest_s)
    yield family("held_calls", "Waiting calls, by what holds them.", by("limit", held))
    yield family("call_errors_total", "Failed calls, by kind.", by("kind", counts.errors))
    retries = controller.view.counters.retries
    yield family("retries_total", "Failed attempts that were tried again.", retries)

    each = {
        labels(namespace=namespace, function=function): own
        for (namespace, function), own in counts.functions.items()
    }.items()
    yield family("queued_calls", "Calls that wait.", ((key, queued[own]) for key, own in each))
    yield family(
        "calls_total", "Finished calls.", _split("status", ((key, own.calls) for key, own in each))
    )
    yield family(
        "starts_total",
        "Finished calls, by how their last attempt started.",
        _split("start", ((key, own.starts) for key, own in each)),
    )
    yield family(
        "slo_jobs_total",
        "Jobs with an SLO, by how they did.",
        _split("outcome", ((key, own.slo_jobs) for key, own in each)),
    )
    yield histogram(
        "call_duration_seconds",
        "From a call's acceptance to its end.",
        BUCKETS_S,
        ((key, own.durations, own.duration_s) for key, own in each),
    )
    yield histogram(
        "call_queue_seconds",
        "How long a call's last attempt waited.",
        BUCKETS_S,
        ((key, own.waits, own.wait_s) for key, own in each),
    )


def _split(label: str, series: Iterable[tuple[str, Mapping[str, int]]]) -> Samples:
    """By a label whose values are Roost's own words."""
    return ((f'{key},{label}="{word}"', n) for key, words in series for word, n in words.items())
