"""The process, its leadership and its store."""

from collections.abc import Iterator

from roost import __version__
from roost.api.http.slow_readers import slow_readers
from roost.api.metrics.text import by, family, labels
from roost.controller.facade import Facade


def process_metrics() -> bytes:
    # Here, so that the import too is off the event loop.
    from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

    ProcessCollector(namespace="roost", registry=(registry := CollectorRegistry()))
    return generate_latest(registry)


def pieces(controller: Facade) -> Iterator[str]:
    counts, urls = controller.metrics, controller.roster.urls
    is_up, (commits, failures, commit_s) = controller.view.store_error is None, counts.commits
    build = labels(version=__version__, node_policy=controller.settings.policy.name)
    yield family("build_info", "The release and the node policy.", [(build, 1)])
    yield family("controllers", "The leader and its standbys.", len(urls) or 1)
    yield family("leader_info", "The cluster's leader.", by("url", dict.fromkeys(urls[:1], 1)))
    yield family("leader_start_time_seconds", "When the leader began to lead.", counts.since)
    yield family("store_up", "Whether the last commit succeeded.", int(is_up))
    yield family("store_commits_total", "Commits that succeeded.", commits)
    yield family("store_commit_seconds_total", "The time of successful commits.", commit_s)
    yield family("store_failures_total", "Commits that failed.", failures)
    yield family("slow_readers", "Clients that have stopped reading.", slow_readers.stalled)
    yield family("slow_readers_dropped_total", "Slow readers disconnected.", slow_readers.dropped)
    yield family("unsent_reply_bytes", "Bytes that wait for clients.", slow_readers.unsent_bytes)
    yield family("refusals_total", "Requests refused, by HTTP status.", by("code", counts.refusals))
