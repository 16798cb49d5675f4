"""What makes room when a node is short of memory."""

from hypothesis import given
from hypothesis import strategies as st

from roost.model.limits import MB
from roost.policy.nodes.admission import Room, admit


def room_for(node, request):
    return admit(node, request, 0.0, gate_cpu=False, reserved_for=None)


def test_the_least_chance_times_start_over_size_goes_first(make):
    node = make.node(memory_mb=400)
    figures = [(0.5, 0.010, 100), (0.1, 0.010, 100), (0.1, 0.001, 100), (0.5, 0.012, 100)]
    for chance, fork_s, memory_mb in figures:
        (worker,) = make.idle(node, make.request(memory_mb=memory_mb, fork_s=fork_s))
        node.workers[worker].chance = chance
    first, second, third, _ = node.workers.values()
    assert room_for(node, make.request("app.new", memory_mb=300)).evict == (third, second, first)


def test_a_zygote_goes_only_after_its_workers_and_never_for_its_own_function(make):
    node = make.node(memory_mb=1000)
    make.idle(node, make.request(memory_mb=10))
    node.loaded, node.zygote_bytes = {"v1": 500 * MB, "v2": 400 * MB}, 900 * MB
    node.zygote_savings_s = {"v1": 0.0, "v2": 5.0}
    request = make.request("new.f", memory_mb=300)
    assert room_for(node, request).unload == ("v2",)
    request.kind = request.kind._replace(version="v3")
    room = room_for(node, request)
    assert (len(room.evict), room.unload) == (1, ("v1",))


@given(st.lists(st.tuples(st.integers(1, 200), st.floats(0, 1)), max_size=8), st.integers(1, 1600))
def test_enough_is_freed_and_the_last_victim_was_needed(make, workers, need_mb):
    node = make.node(memory_mb=1600)
    for memory_mb, chance in workers:
        (worker,) = make.idle(node, make.request(memory_mb=memory_mb))
        node.workers[worker].chance = chance
    room = room_for(node, make.request("app.new", memory_mb=need_mb))
    assert isinstance(room, Room)
    freed = [worker.memory_bytes for worker in room.evict]
    assert node.free_bytes + sum(freed) >= need_mb * MB
    assert not freed or node.free_bytes + sum(freed[:-1]) < need_mb * MB
