"""The size of a batch, and the wait for it."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.model.nodes import NodeInfo
from roost.policy.nodes.batching import (
    Arrivals,
    best_size,
    expected_s,
    fixed_s,
    has_free_worker,
    learn,
    send_by_s,
)
from roost.policy.nodes.request import Request, WorkerKind
from roost.policy.nodes.state import NodeState


def saturated(time_s, limit, target_s=None, batches=600):
    """The sizes of the last batches, when a full one is always waiting."""
    times, sizes, rng = {}, [], Random(0)
    for number in range(batches):
        sizes.append(best_size(times, limit, target_s, number))
        learn(times, sizes[-1], time_s(sizes[-1]) * rng.uniform(0.98, 1.02))
    return sizes[-120:]


def measured(time_s, *sizes):
    times = {}
    for size in sizes:
        learn(times, size, time_s(size))
    return times


def arriving(gap_s):
    arrivals = Arrivals()
    for number in range(-20, 1):
        arrivals.note(1, number * gap_s)
    return arrivals


def test_a_line_is_found_from_three_sizes():
    times = measured(lambda n: 0.01 + 0.001 * n, 1, 4, 16)
    assert fixed_s(times) == pytest.approx(0.0103)
    assert expected_s(times, 50) == pytest.approx(0.06)


@given(st.floats(0, 0.1), st.floats(1e-4, 0.02), st.integers(2, 64), st.integers(1, 256))
def test_throughput_is_near_the_best_size_also_where_large_batches_are_slower(
    constant_s, each_s, knee, limit
):
    def time_s(size):
        return constant_s + each_s * size + 0.3 * each_s * max(0, size - knee)

    sizes = saturated(time_s, limit)
    best = max(size / (time_s(size) + 0.0003) for size in range(1, limit + 1))
    assert min(sizes) >= 1 and max(sizes) <= limit
    assert sum(sizes) / sum(time_s(size) + 0.0003 for size in sizes) >= 0.85 * best


def test_a_target_leaves_time_for_the_batch_before():
    sizes = saturated(lambda n: 0.01 + 0.001 * n, 256, target_s=0.1)
    assert max(sizes) <= 41 and sum(sizes) / len(sizes) > 24


def test_a_target_that_no_size_meets_does_not_shrink_the_batches():
    assert max(saturated(lambda n: 0.2 + 0.0001 * n, 32, target_s=0.1)) == 32


def test_an_item_waits_only_for_company_that_comes_sooner_than_a_batch_costs():
    times = measured(lambda n: 0.01 + 0.001 * n, 1, 8)

    def wait_s(arrivals, limit_s=None, is_worker_busy=False):
        return send_by_s(times, arrivals, 8, 0.0, limit_s, is_worker_busy=is_worker_busy)

    assert wait_s(Arrivals()) == wait_s(arriving(0.011)) == 0
    assert wait_s(arriving(0.001)) == pytest.approx(0.004)
    assert wait_s(arriving(0.001), 0.002) == 0.002
    assert wait_s(arriving(0.011), is_worker_busy=True) == pytest.approx(0.036)
    assert wait_s(arriving(0.001), 0, is_worker_busy=True) == 0


@pytest.mark.parametrize(
    ("running", "idle", "usual_cores", "is_free"),
    [
        pytest.param(1, 0, 1.0, False, id="no idle worker"),
        pytest.param(1, 1, 1.0, True, id="an idle worker and a free core"),
        pytest.param(2, 1, 1.0, False, id="no free core"),
        pytest.param(2, 1, 0.1, True, id="a function that mostly waits"),
    ],
)
def test_an_idle_worker_is_free_only_if_it_would_get_a_core(running, idle, usual_cores, is_free):
    node = NodeState(NodeInfo("node", (0, 1), 2, 2**30, 8, 1.0, 1.0))
    kind = WorkerKind("version", "app.function")
    for worker in range(running + idle):
        node.occupy(worker, Request(kind, usual_cores=1.0), 1, 0)
    for worker in range(idle):
        node.release(worker)
    assert has_free_worker([node], kind, usual_cores) == is_free
