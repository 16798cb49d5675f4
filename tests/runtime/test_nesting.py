"""Functions that call functions, on a node with too little room for them all."""

import pytest

from harness import User
from runtime.support import Gate, limits_holding, result, serve_work, spawn_with, status


@pytest.fixture(scope="module")
def two_slots(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("two-slots"))
    yield serve_work(user, "--max-workers", 2)
    user.close()


def test_parents_in_every_slot_still_get_their_children_run(two_slots, gate):
    ids = [two_slots.spawn("work.parent", gate=gate) for _ in range(4)]
    gate.reached(2)
    assert limits_holding(two_slots, ids[-1]) == {"workers"}
    assert two_slots.explained(ids[-1]) == ["workers"]
    gate.open()
    assert [result(two_slots.final(each)) for each in ids] == ["from the child"] * 4
    (child,) = two_slots.get(f"/v1/calls?parent={ids[0]}")["calls"]
    assert child["function"] == "work.echo"


def test_recursion_deeper_than_the_slots_finishes(two_slots):
    assert result(two_slots.final(two_slots.spawn("work.fibonacci", n=5))) == 5


def test_the_limit_on_workers_holds_again_once_the_parents_are_done(two_slots, gate, other_gate):
    gate.open()
    ids = [two_slots.spawn("work.parent", gate=gate, child_gate=other_gate) for _ in range(2)]
    other_gate.reached(2)
    other_gate.open()
    assert {two_slots.final(each)["status"] for each in ids} == {"succeeded"}

    # Four workers are now warm: two of each function.
    later = Gate(f"{gate}-later")
    try:
        ids = [two_slots.spawn(f"work.{name}", gate=later) for name in ("hold", "hold", "parent")]
        later.reached(2)
        assert status(two_slots, ids[2]) == "queued"
    finally:
        later.open()
    assert {two_slots.final(each)["status"] for each in ids} == {"succeeded"}


def test_a_retried_parent_gives_up_its_slot_though_an_earlier_child_still_runs(
    two_slots, gate, other_gate
):
    call_id = two_slots.spawn("work.abandon_child", gate=gate, child_gate=other_gate)
    record = two_slots.final(call_id)
    assert (result(record), record["attempts"]) == ("from the second child", 2)


def test_parents_that_hold_all_the_memory_still_get_their_children_run(user, gate):
    server = serve_work(user, "--memory-mb", 240)
    ids = [spawn_with(server, "work.parent", {"memory_mb": 100}, gate=gate) for _ in range(3)]
    gate.reached(2)
    assert limits_holding(server, ids[-1]) == {"memory"}
    assert server.explained(ids[-1]) == ["memory"]
    gate.open()
    assert [result(server.final(each)) for each in ids] == ["from the child"] * 3


def test_recursion_finishes_on_a_node_with_memory_for_no_worker(user):
    server = serve_work(user, "--memory-mb", 16)
    assert result(server.final(server.spawn("work.fibonacci", n=3))) == 2
