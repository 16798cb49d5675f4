"""Where calls go, and which of them wait."""

import pytest

from harness import needs_two_cores, wait_for
from roost.policy.nodes.admission import SLOTS_PER_CORE
from runtime.support import deploy, explain, limits_holding, result, serve_work, status


@needs_two_cores
@pytest.mark.parametrize(("limit", "mb"), [(("--max-workers", 1), 1), (("--memory-mb", 128), 70)])
def test_two_functions_do_not_evict_each_other_while_a_node_is_free(user, limit, mb):
    server = serve_work(user, "--nodes", 2, *limit)
    records = [server.call(f"work.hoard_{name}", mb=mb) for name in "ab" * 50]
    assert {record["status"] for record in records} == {"succeeded"}
    # A function's memory is unknown until it has run, so a first call may go to the wrong node.
    starts = [record for record in records[10:] if record["start"] != "warm"]
    for start in starts:
        candidates = explain(server, start["id"])["placement"]["candidates"]
        happiness = [each["terms"]["happiness"] for each in candidates if each["terms"]]
        if len(happiness) < 2 or abs(happiness[0] - happiness[1]) > 0.1:
            pytest.skip("other processes kept one node's cores busy, so it was not free")
    assert len(starts) <= 1
    assert {record["node"] for record in records[-2:]} == {"node-1", "node-2"}


def test_sleepers_run_together(work, gate):
    ids = [work.spawn("work.hold", gate=gate) for _ in range(50)]
    assert len(set(gate.reached(50))) == 50
    gate.open()
    assert {work.final(each)["status"] for each in ids} == {"succeeded"}


def test_cpu_loops_queue_and_explain_names_the_cpu(work, gate):
    slots = SLOTS_PER_CORE * work.get("/v1/nodes")["nodes"][0]["cores"]
    ids = [work.spawn("work.spin", gate=gate) for _ in range(max(50, int(2 * slots)))]
    gate.reached(slots)

    def all_are_measured():
        (node,) = work.get("/v1/nodes")["nodes"]
        spinning = [each for each in node["workers"] if each["function"] == "work.spin"]
        return all(each["usage"] for each in spinning)

    wait_for(all_are_measured)
    assert limits_holding(work, ids[-1]) == {"cpu"}
    assert work.explained(ids[-1]) == ["cpu"]
    assert len(gate.visits) < slots + 1
    # The queue of one function does not starve another.
    assert result(work.call("work.echo", value=1)) == 1
    gate.open()
    assert {work.final(each)["status"] for each in ids} == {"succeeded"}


def test_a_map_through_a_short_queue_gives_every_outcome(user):
    serve_work(user, "--max-queue", 10)
    source = """
        import roost
        print(list(roost.Function.lookup("work.echo").map(range(1000))) == list(range(1000)))
    """
    assert user.python(source).stdout == "True\n"


def test_queued_calls_run_their_own_version_after_a_redeploy(user, gate):
    source = "import roost\n@roost.function\ndef which(): return {!r}"
    server = serve_work(user, "--max-workers", 1)
    old = deploy(server, user.write("app.py", source.format("old")))["version"]
    server.spawn("work.hold", gate=gate)
    gate.reached()
    ids = [server.spawn("app.which") for _ in range(100)]
    new = deploy(server, user.write("app.py", source.format("new")))["version"]
    later = server.spawn("app.which")
    assert status(server, ids[0]) == "queued"
    assert limits_holding(server, ids[0]) == {"workers"}

    gate.open()
    assert {(result(each), each["version"]) for each in map(server.final, ids)} == {("old", old)}
    record = server.final(later)
    assert (result(record), record["version"]) == ("new", new)
