"""When a node takes a call, and when it makes it wait."""

import pytest

from roost.policy.nodes.admission import SILENT_AFTER_S, Refusal, admit


def verdict(node, request, now_s=0.0, gate_cpu=True, reserved_for=None):
    room = admit(node, request, now_s, gate_cpu=gate_cpu, reserved_for=reserved_for)
    return room.limit if isinstance(room, Refusal) else room.start


@pytest.fixture
def full(make):
    """One core that runs two CPU-bound calls of 200 ms."""
    node = make.node()
    make.running(node, *(make.request(name, run_s=0.2) for name in ("app.a", "app.b")))
    return node


@pytest.mark.parametrize(
    ("run_s", "expected"),
    [(0.02, "fork"), (0.06, "cpu"), (0.2, "cpu"), (0.7, "cpu"), (1.0, "fork")],
)
def test_a_cpu_bound_call_waits_only_for_its_own_size_class(make, full, run_s, expected):
    assert verdict(full, make.request(run_s=run_s)) == expected


def test_waiting_calls_overdue_calls_and_baselines_pass_the_gate(make, full):
    assert verdict(full, make.request(cores=0.01, run_s=0.2)) == "fork"
    assert verdict(full, make.request(run_s=0.2, overdue=True)) == "fork"
    assert verdict(full, make.request(run_s=0.2), gate_cpu=False) == "fork"


def test_a_call_that_outlives_its_class_leaves_it(make, full):
    assert verdict(full, make.request(run_s=0.2), now_s=2.0) == "fork"


def test_there_are_two_slots_a_core(make):
    node = make.node(cores=2)
    for _ in range(4):
        assert verdict(node, make.request()) != "cpu"
        make.running(node, make.request())
    assert verdict(node, make.request()) == "cpu"


def test_parents_that_wait_for_children_hold_no_slot_and_no_worker(make):
    node = make.node(max_workers=2)
    for worker in make.running(node, make.request(), make.request()):
        node.workers[worker].has_children = True
    assert verdict(node, make.request(nested=True)) == "fork"
    assert verdict(node, make.request()) == "workers"


def test_calls_that_mostly_wait_are_held_back_by_memory(make):
    node = make.node(memory_mb=1000)
    for _ in range(100):
        assert verdict(node, make.request(cores=0.001, memory_mb=10)) in ("cold", "fork")
        make.running(node, make.request(cores=0.001, memory_mb=10))
    assert verdict(node, make.request(cores=0.001, memory_mb=10)) == "memory"


def test_the_longest_idle_workers_are_evicted_and_no_more(make):
    node = make.node(memory_mb=300)
    ids = make.idle(node, *(make.request(f"app.{name}", memory_mb=100) for name in "abc"))
    room = admit(node, make.request(memory_mb=150), 0, gate_cpu=True, reserved_for=None)
    assert [worker.id for worker in room.evict] == ids[:2]
    assert verdict(node, make.request("app.c", memory_mb=100)) == "warm"


def test_a_call_larger_than_an_empty_node_gets_its_try(make):
    assert verdict(make.node(memory_mb=100), make.request(memory_mb=500)) == "cold"


def test_one_slow_import_does_not_hold_up_other_versions(make):
    node, other = make.node(), make.request(cores=0)
    other.kind = other.kind._replace(version="v2")
    for worker in range(4):
        node.occupy(worker, make.request(cores=0), 1, 0)
    assert (verdict(node, make.request(cores=0)), verdict(node, other)) == ("starts", "cold")


def test_only_short_or_nested_calls_pass_a_reservation(make):
    node = make.node()
    make.running(node, make.request(cores=0, run_s=10))
    requests = [make.request(run_s=1), make.request(run_s=8), make.request(run_s=8, nested=True)]
    verdicts = [verdict(node, each, reserved_for="app.big") for each in requests]
    assert verdicts == ["fork", "turn", "fork"]


def test_a_reservation_does_not_name_the_function_that_holds_it(make):
    node = make.node()
    make.running(node, make.request(cores=0, run_s=10))
    refusal = admit(node, make.request(run_s=8), 0, gate_cpu=True, reserved_for="rival.plans")
    assert refusal.limit == "turn" and "rival" not in refusal.reason


def test_a_silent_node_takes_nothing(make):
    request = make.request(overdue=True, nested=True)
    assert verdict(make.node(), request, SILENT_AFTER_S + 0.1, gate_cpu=False) == "silent"


def test_a_function_whose_calls_mostly_wait_counts_those_of_them_that_compute(make):
    node = make.node()
    make.running(node, make.request(), make.request())
    assert verdict(node, make.request(cores=0.2)) == "cpu"
    assert verdict(node, make.request("app.other", cores=0.2)) == "fork"
