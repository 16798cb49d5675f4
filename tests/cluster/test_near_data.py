"""On two real nodes, calls go to their large values, and their records count the bytes."""

import json

import pytest

from cluster.machines import Machines, wait_until_ready
from harness import wait_for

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
