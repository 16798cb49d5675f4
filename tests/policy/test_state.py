"""The controller's picture of a node: placements, corrected by heartbeats."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from pytest import approx

from roost.model.limits import MB
from roost.model.nodes import NodeReport, WorkerReport
from roost.model.usage import Rates


def seen(worker, cpu, wait=0.0, running_s=1.0, io=0.0, memory_bytes=None):
    return WorkerReport(worker, running_s, Rates(running_s, cpu, wait, io, 0.0), memory_bytes)


def test_a_measurement_replaces_the_prediction(make):
    node = make.node()
    (worker,) = make.running(node, make.request(cores=1))
    node.observe(NodeReport((seen(worker, 0.1, wait=0.5, io=900e6),)), 1.0)
    assert node.demands() == approx([0.2])
    assert node.io_load() == node.disk_bytes_per_s == 900e6


def test_a_starved_loop_is_no_sleeper_though_its_wait_is_not_yet_counted(make):
    node = make.node()
    (worker,) = make.running(node, make.request(cores=1))

    def demand_after(cpu, wait, *, is_runnable):
        report = replace(seen(worker, cpu, wait), is_runnable=is_runnable)
        node.observe(NodeReport((report,)), 1.0)
        return node.demands()[0]

    assert demand_after(0.0, 0.0, is_runnable=True) == 1
    assert demand_after(0.02, 1.5, is_runnable=True) == approx(1.52)
    assert demand_after(0.02, 0.65, is_runnable=True) == 1
    assert demand_after(0.1, 0.5, is_runnable=False) == approx(0.2)
    # A sleeper that is caught awake stays a sleeper.
    assert demand_after(0.1, 0.5, is_runnable=True) == approx(0.2)


def test_a_report_of_an_earlier_call_or_too_short_a_time_changes_nothing(make):
    node = make.node()
    first, second = make.running(node, make.request(), make.request(), now_s=5.0)
    report = NodeReport((seen(first, 0.1, running_s=3), seen(second, 0.1, running_s=0.01)))
    assert node.observe(report, 5.5) == []
    assert node.demands() == [1, 1]


def test_without_cpu_wait_the_largest_users_of_a_full_node_want_a_core(make):
    node = make.node()
    ids = make.running(node, *(make.request(cores=0.3) for _ in range(3)))
    reports = tuple(seen(w, cpu, None) for w, cpu in zip(ids, (0.1, 0.425, 0.425), strict=True))
    node.observe(NodeReport(reports, overhead_cores=0.05), 1.0)
    assert (node.available_cores, node.demands()) == (0.95, [0.1, 1, 1])


def test_idle_workers_want_nothing_and_the_latest_is_reused(make):
    node = make.node()
    ids = make.idle(node, make.request(), make.request())
    assert (node.demands(), node.calls_in_flight()) == ([], 0)
    assert node.warm_worker(make.request().kind).id == ids[-1]


@pytest.mark.parametrize("seed", range(10))
def test_the_books_balance_whatever_happens(make, seed):
    rng, node = Random(seed), make.node()
    for now_s in range(400):
        # News of a worker that is already forgotten is common.
        some = rng.choice([*node.workers, -1])
        match rng.randrange(6):
            case 0 | 1:
                request = make.request(f"app.{rng.choice('abc')}", memory_mb=rng.randrange(100))
                request.kind = request.kind._replace(version=rng.choice(["v1", "v2"]))
                warm = node.warm_worker(request.kind)
                node.occupy(warm.id if warm else next(make.ids), request, rng.randint(1, 2), now_s)
            case 2:
                node.started(some)
            case 3:
                node.release(some, rng.randint(1, 2))
            case 4:
                node.forget(some)
            case 5:
                report = seen(some, rng.random(), memory_bytes=rng.randrange(100 * MB))
                node.observe(NodeReport((report,), (("v1", MB),)), now_s)
        workers = node.workers.values()
        assert sorted([*node.busy, *node.idle]) == sorted(node.workers)
        assert all((each.calls > 0) == (each.id in node.busy) for each in workers)
        assert node.worker_bytes == sum(each.memory_bytes for each in workers)
        starting = Counter(each.request.kind.version for each in workers if each.starting)
        assert dict(node.starts_by_version) == dict(starting)
        by_kind = {}
        for each in node.idle.values():
            by_kind.setdefault(each.request.kind, {})[each.id] = each
        assert node.idle_by_kind == by_kind
    for worker in list(node.workers):
        node.forget(worker)
    assert node.free_bytes == node.info.memory_bytes - MB
