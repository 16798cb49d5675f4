"""What `make test-numa` runs, on a kernel with two NUMA nodes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from chatter import APP, planned, talk_until_pinned
from roost.host.cgroups.manager import Cgroups
from roost.host.steering import SteeredTree

NODES = [["0-1", "0"], ["2-3", "1"]]


def test_workers_follow_the_plan(user):
    server = user.serve("--keep-alive-s", 600)
    server.deploy(APP)
    seen = talk_until_pinned(server, 240)
    plan = planned(server)
    seen["app.loner"] = server.call("app.loner")["result"]
    print("\n\nFUNCTION   PLANNED CPUS  PLANNED NODES  Cpus_allowed_list  Mems_allowed_list")
    for name, (cpus, mems) in seen.items():
        planned_cpus, planned_mems = plan.get(name, ["any", "any"])
        print(f"{name:11}{planned_cpus:14}{planned_mems:15}{cpus:19}{mems}")
    open_to_all = {name: [cpus, "0-1"] for name, (cpus, _) in plan.items()}
    assert seen == {**open_to_all, "app.loner": ["0-3", "0-1"]}
    assert (seen["app.ann"], seen["app.cat"]) == (seen["app.bob"], seen["app.dan"])
    assert sorted([plan["app.ann"], plan["app.cat"]]) == NODES


@pytest.mark.parametrize("by_cgroup", [True, False])
def test_pages_follow_a_pin(by_cgroup):
    code = "import os; os.sched_setaffinity(0, range(2)); held = b'x' * 2**25; print(); input()"
    cgroups = Cgroups.open("roost-test") if by_cgroup else Cgroups.disabled("off")
    command = [sys.executable, "-uS", "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        before = pages_on(process.pid, 1)
        SteeredTree(process.pid, cgroups, "w", range(4)).pin(range(2, 4), [1])
        after = pages_on(process.pid, 1)
        process.kill()
    cgroups.close()
    assert before < 2**25 // 4096 <= after


def test_a_pinned_process_prefers_its_node_and_outgrows_it():
    own = Path("/sys/devices/system/node/node1/meminfo").read_text()
    size_bytes = int(re.search(r"MemTotal: +(\d+)", own)[1]) * 1024 + 2**24
    code = f"input(); few = b'x' * 2**25; input('\\n'); many = b'x' * {size_bytes}; input('\\n')"
    cgroups = Cgroups.open("roost-test")
    command = [sys.executable, "-uS", "-c", code]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as process:
        (tree := SteeredTree(process.pid, cgroups, "w", range(4))).pin(range(2, 4), [1])
        pages = []
        for _ in range(2):
            process.stdin.write(b"\n")
            assert process.stdout.readline() == b"\n", "it was killed"
            pages.append([pages_on(process.pid, node) for node in (0, 1)])
        # Nor does a move to a node that lacks the room kill it.
        tree.pin(range(2), [0])
        assert tree.has_cgroups and process.poll() is None
        process.kill()
    cgroups.close()
    assert pages[0][0] < 2**25 // 4096 <= pages[0][1]
    assert pages[1][0] > 2**24 // 4096


def pages_on(pid, node):
    maps = Path(f"/proc/{pid}/numa_maps").read_text()
    return sum(map(int, re.findall(rf"anon=.* N{node}=(\d+)", maps)))
