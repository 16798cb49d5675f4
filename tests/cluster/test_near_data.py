"""On two real nodes, calls go to their large values, and their records count the bytes."""

import json

import pytest

from cluster.machines import Machines, wait_until_ready
from harness import wait_for
from runtime.support import deploy_app

pytestmark = pytest.mark.long

SIZE_BYTES = 4_000_000
APP = """
    import time
    import roost

    @roost.function
    def first_byte(data):
        return data[0]

    @roost.function
    def spin(index, data):
        until_s = time.process_time() + 0.1
        while time.process_time() < until_s:
            pass
        return roost.current_call().id
"""
CLIENT = f"""
import json, roost

def function(name):
    return roost.Function.lookup(f"app.{{name}}")

def table(byte):
    return bytes([byte]) * {SIZE_BYTES}

def call(byte):
    made = function("first_byte").spawn(table(byte))
    assert made.result() == byte
    return made.id
"""


@pytest.fixture
def machines(nats, tmp_path):
    machines = Machines(tmp_path, "--bus", nats.url)
    yield machines
    machines.close()


def test_calls_follow_their_data_and_a_long_map_spreads(machines):
    head = machines.serve("head")
    # At this declared speed a value takes 1 s to move, which is far more than a cold start.
    flags = ("--net-mb-per-s", 4, "--max-workers", 2)
    nodes = {name: machines.join(head, name, *flags) for name in ("left", "right")}
    wait_until_ready(head, *nodes)
    head.user.write("app.py", APP)
    head.user.roost("deploy", "app.py")

    def records(expression):
        ids = json.loads(head.user.python(f"{CLIENT}\nprint(json.dumps({expression}))").stdout)
        return [head.request("GET", f"/v1/calls/{each}").json for each in ids]

    def megabytes(record):
        return tuple(record["transfer"][key] // 10**6 for key in ("moved_bytes", "avoided_bytes"))

    # Each node gets one value, while the other is drained.
    for byte, other in enumerate(("right", "left")):
        head.user.roost("nodes", "drain", other)
        assert [megabytes(each) for each in records(f"[call({byte})]")] == [(4, 0)]
        head.user.roost("nodes", "resume", other)
    again = records("[call(byte) for byte in (0, 1, 1, 0, 1, 0)]")
    assert [each["node"] for each in again] == ["left", "right", "right", "left", "right", "left"]
    assert {megabytes(each) for each in again} == {(0, 4)}
    said = head.user.roost("explain", again[-1]["id"]).stdout
    assert "Data: 0 B moved to its node; 3.8 MB avoided" in said
    assert "transfer" in said

    mapped = records("list(function('spin').map(range(60), kwargs={'data': table(0)}))")
    assert {each["node"] for each in mapped} == {"left", "right"}
    assert [each["node"] for each in mapped if each["transfer"]["moved_bytes"]] == ["right"]

    # The only holder of a value goes, and its calls still get their results.
    nodes["right"].terminate()
    wait_for(lambda: nodes["right"].poll() is not None)
    assert [(each["node"], megabytes(each)) for each in records("[call(1)]")] == [("left", (4, 0))]


def test_a_wait_for_a_node_or_for_the_node_with_the_bytes_is_named(machines, gate, other_gate):
    head = machines.serve("head")
    assert head.causes() == {"no_node"}
    near = machines.join(head, "near", "--label", "storage", "--max-workers", 1)
    source = """
        @roost.function(input_at="storage", input_mb=500)
        def scan(gate):
            wait_at(gate)

        @roost.function
        def read(gate, text):
            wait_at(gate)
    """
    deploy_app(head, "app", source)

    def check_that_a_second_call_waits(cause, function, gate, **arguments):
        second = head.spawn(function, gate=gate, **arguments)
        wait_for(lambda: head.causes() == {cause})
        assert head.explained(second) == [cause]
        gate.open()
        assert head.final(second)["node"] == "near"

    head.spawn("app.read", gate=gate, text="x" * SIZE_BYTES)
    gate.reached()
    # This node is free, but at its declared speed the bytes would take minutes to reach it.
    far = machines.join(head, "far", "--net-mb-per-s", 0.01)
    wait_until_ready(head, "far")
    check_that_a_second_call_waits("data", "app.read", gate, text="x" * SIZE_BYTES)
    head.spawn("app.scan", gate=other_gate)
    other_gate.reached()
    check_that_a_second_call_waits("input", "app.scan", other_gate)
    assert head.causes() == set()

    far.terminate()
    wait_for(lambda: head.causes() == {"absent"})
    near.terminate()
    wait_for(lambda: head.causes() == {"absent", "no_node"})
    waiting = head.spawn("app.scan", gate=gate)
    assert wait_for(lambda: head.explained(waiting)) == ["no_node"]
