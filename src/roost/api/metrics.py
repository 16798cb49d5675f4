"""The controller's counters in Prometheus's format, read when asked for."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from roost.api.views import node_view
from roost.controller.controller import Controller

_NODE_GAUGES = {
    "happiness": "Geometric mean of CPU given over CPU desired.",
    "desired_cores": "CPU that the node's jobs want.",
    "overhead_cores": "CPU that Roost itself uses.",
    "foreign_cores": "CPU that other processes use.",
    "free_memory_bytes": "Memory not promised to workers and zygotes.",
}


class _Metrics(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def collect(self) -> Iterator[Metric]:
        calls, dispatcher = self._controller.calls, self._controller.dispatcher
        finished = CounterMetricFamily("roost_calls", "Finished calls.", labels=["status"])
        for status in ("succeeded", "failed", "cancelled"):
            finished.add_metric([status], calls.finished[status])
        yield finished
        starts = CounterMetricFamily("roost_starts", "Attempts by start.", labels=["start"])
        for start in ("warm", "fork", "cold"):
            starts.add_metric([start], calls.starts[start])
        yield starts
        yield GaugeMetricFamily("roost_queued_calls", "Calls that wait.", dispatcher.queued)
        yield GaugeMetricFamily("roost_running_calls", "Calls on a node.", dispatcher.running)
        nodes = [node_view(node) for node in self._controller.cluster.nodes]
        for name, meaning in _NODE_GAUGES.items():
            gauge = GaugeMetricFamily(f"roost_node_{name}", meaning, labels=["node"])
            for node in nodes:
                if node[name] is not None:
                    gauge.add_metric([node["name"]], node[name])
            yield gauge


def render_metrics(controller: Controller) -> bytes:
    return generate_latest(_Metrics(controller))
