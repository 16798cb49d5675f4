"""Pins and weights on real processes, through the sandbox, with cgroups and without."""

import asyncio
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from harness import needs_two_cores
from roost.host import steering
from roost.host.cgroups.files import own_cgroup
from roost.host.cgroups.manager import CONTROLLERS, Cgroups
from roost.host.machine import allowed_mems
from roost.host.processes import process_cpu_s
from roost.host.steering import LONG_SLICE_NS, SteeredTree, nice_for
from roost.invoker.context import NodeContext
from roost.invoker.process.sandbox import ProcessSandbox
from roost.invoker.workers.steering import SteeredWorkers
from roost.model.nodes import NodeInfo
from roost.worker.linux.proctree import descendants, kill_tree
from runtime.rig import in_event_loop, until

pytestmark = needs_two_cores

CPUS = tuple(sorted(os.sched_getaffinity(0)))
LINUX = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
# It has a thread and a child at once, and one more of each for every line that it is sent.
FAMILY = """
import os, sys, threading, time
while True:
    if os.fork() == 0:
        time.sleep(600)
    threading.Thread(target=time.sleep, args=[600]).start()
    print()
    input()
"""
SPIN = "print()\nwhile True: pass"


@pytest.fixture
def name():
    name = f"roost-test-{uuid.uuid4().hex[:8]}"
    yield name
    assert not made_by(name)


@pytest.fixture
def real(name):
    cgroups = Cgroups.open(name)
    try:
        if reason := cgroups.lacks("cpu") or cgroups.lacks("cpuset"):
            pytest.skip(reason)
        yield cgroups
    finally:
        cgroups.close()


@pytest.fixture(params=["cgroups", "plain"])
def cgroups(request):
    return (
        request.getfixturevalue("real") if request.param == "cgroups" else Cgroups.disabled("off")
    )


@pytest.fixture
def start():
    processes = []

    def start(code, cpus=CPUS):
        code = f"import os; os.sched_setaffinity(0, {cpus})\n{code}"
        command = [sys.executable, "-uS", "-Wignore", "-c", code]
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        processes[-1].stdout.readline()
        return processes[-1]

    yield start
    for process in processes:
        with process:
            if process.poll() is None:
                kill_tree(process.pid)


def made_by(name):
    places = filter(None, map(own_cgroup, CONTROLLERS))
    return {folder for own in places for folder in own.path.glob(name + "*")}


def steered_of(cgroups, cpus=CPUS):
    info = NodeInfo("node", cpus, len(cpus), 2**30, 8, 1.0, 1.0)
    return SteeredWorkers(NodeContext(info, None, None, cgroups, None, Path(), None))


def sandbox_of(steered, process, memory_mb=None):
    sandbox = ProcessSandbox(steered, process.pid, memory_mb)
    sandbox.on_forked(process.pid, None, ()).close()
    return sandbox


async def settled(steered):
    await until(lambda: not steered.node.tasks)


def grow(process):
    process.stdin.write(b"\n")
    process.stdin.flush()
    process.stdout.readline()


def threads(process):
    tree = [process.pid, *descendants(process.pid)]
    return [int(tid) for pid in tree for tid in os.listdir(f"/proc/{pid}/task")]


def affinities(process):
    return {tuple(sorted(os.sched_getaffinity(tid))) for tid in threads(process)}


def nices(process):
    own = os.getpriority(os.PRIO_PROCESS, 0)
    return {os.getpriority(os.PRIO_PROCESS, tid) - own for tid in threads(process)}


def slices_ns(process):
    texts = (Path(f"/proc/{tid}/sched").read_text() for tid in threads(process))
    return {int(re.search(r"se\.slice\s*:\s*(\d+)", text)[1]) for text in texts}


@in_event_loop
async def test_a_pin_holds_the_whole_tree_and_can_be_moved_and_undone(cgroups, start):
    steered, process = steered_of(cgroups), start(FAMILY)
    sandbox = sandbox_of(steered, process, memory_mb=500)
    for cpus in (CPUS[:1], CPUS[1:2], CPUS):
        sandbox.pin(cpus, allowed_mems()[:1])
        await settled(steered)
        grow(process)
        assert affinities(process) == {cpus}
    assert len(threads(process)) == 9
    sandbox.pin(CPUS, allowed_mems()[:1])
    assert not steered.node.tasks


@in_event_loop
async def test_a_worker_stays_inside_its_node(cgroups, start):
    steered, process = steered_of(cgroups, CPUS[1:]), start(FAMILY, CPUS[1:])
    sandbox = sandbox_of(steered, process)
    sandbox.weigh(0.5)
    for cpus in (CPUS, CPUS[:1], (4000,), ()):
        sandbox.pin(cpus, (1000,))
        await settled(steered)
        assert affinities(process) == {CPUS[1:]}


@in_event_loop
async def test_wishes_wait_for_the_fork_and_the_last_one_counts(cgroups, start):
    steered = steered_of(cgroups)
    sandbox = ProcessSandbox(steered, 1, None)
    sandbox.pin(CPUS[:1], ())
    sandbox.pin(CPUS[1:2], ())
    assert not steered.node.tasks
    process = start(FAMILY)
    sandbox.on_forked(process.pid, None, ()).close()
    await settled(steered)
    assert affinities(process) == {CPUS[1:2]}


@in_event_loop
async def test_cpu_time_follows_weights_and_a_sleeper_lends_none(cgroups, start):
    steered = steered_of(cgroups, CPUS[:1])
    light, untouched, sleeper = (start(code, CPUS[:1]) for code in (SPIN, SPIN, FAMILY))
    sandboxes = [sandbox_of(steered, process) for process in (light, untouched, sleeper)]
    sandboxes[0].weigh(0.25)
    sandboxes[2].weigh(100)
    await settled(steered)
    before = [process_cpu_s(process.pid) for process in (light, untouched)]
    await until(lambda: process_cpu_s(untouched.pid) - before[1] > 0.6)
    ratio = (process_cpu_s(light.pid) - before[0]) / (process_cpu_s(untouched.pid) - before[1])
    assert ratio == pytest.approx(0.25, abs=0.08)


@pytest.mark.skipif(
    LINUX < (6, 12) or not os.path.exists("/proc/self/sched"), reason="needs Linux 6.12"
)
@in_event_loop
async def test_a_tree_has_a_long_time_slice_only_while_its_weight_is_low(cgroups, start):
    steered, process = steered_of(cgroups), start(FAMILY)
    sandbox, usual_ns = sandbox_of(steered, process), slices_ns(process)
    for weight, expected_ns in ((0.5, usual_ns), (0.1, {LONG_SLICE_NS}), (1.0, usual_ns)):
        sandbox.weigh(weight)
        await settled(steered)
        grow(process)
        assert slices_ns(process) == expected_ns


@in_event_loop
async def test_cgroups_take_the_tree_change_weights_at_once_and_go_with_it(real, name, start):
    steered, process = steered_of(real), start(FAMILY)
    sandbox = sandbox_of(steered, process)
    sandbox.weigh(1.0)
    sandbox.pin(CPUS[:1], ())
    await settled(steered)
    grow(process)
    folder = own_cgroup("cpu").path / f"{name}+{process.pid:x}"
    assert len((folder / "cgroup.procs").read_text().split()) == 3
    file, expected = ("cpu.shares", [2, 512, 102400])
    if real.version("cpu") == 2:
        file, expected = ("cpu.weight", [1, 50, 10000])
    for weight, written in zip((0.0, 0.5, 1e9), expected, strict=True):
        sandbox.weigh(weight)
        assert int((folder / file).read_text()) == written
        await settled(steered)
    sandbox.kill()
    sandbox.close()
    await settled(steered)
    await until(lambda: steered.sweep() or not made_by(name + "+"))


@in_event_loop
async def test_a_worker_that_has_died_is_no_error(cgroups, name, start):
    steered, process = steered_of(cgroups), start(SPIN)
    sandbox = sandbox_of(steered, process)
    process.kill()
    process.wait()
    sandbox.pin(CPUS[:1], ())
    sandbox.weigh(0.1)
    await asyncio.gather(*steered.node.tasks)
    sandbox.close()
    sandbox.weigh(0.2)
    await settled(steered)
    assert not steered.weighed
    assert not made_by(name + "+")


def test_a_later_process_with_the_same_id_is_left_alone(cgroups, start, monkeypatch):
    process = start(FAMILY)
    with monkeypatch.context() as patch:
        patch.setattr(steering, "_birth", lambda _: b"1")
        tree = SteeredTree(process.pid, cgroups, "w", CPUS)
    tree.pin(CPUS[:1], ())
    tree.weigh(0.1)
    assert (affinities(process), nices(process), tree.has_cgroups) == ({CPUS}, {0}, False)


def test_an_ordinary_user_can_only_lower_a_weight(start):
    process = start(FAMILY)
    code = f"""
import os, resource, subprocess
from roost.host.steering import *
resource.setrlimit(resource.RLIMIT_NICE, (0, 0))
if os.getuid() == 0:
    os.setuid(65534)
child = subprocess.Popen(["sleep", "600"])
tree = SteeredTree(child.pid, Cgroups.disabled("off"), "w", {CPUS})
for weight in (4, 0.5, 1, 0.64, 0.1):
    tree.weigh(weight)
    print(os.getpriority(os.PRIO_PROCESS, child.pid) - os.getpriority(os.PRIO_PROCESS, 0))
child.kill()
"""
    seen = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert seen.split() == ["0", "3", "3", "3", "10"]
    SteeredTree(process.pid, Cgroups.disabled("off"), "w", CPUS).weigh(0.5)
    grow(process)
    assert nices(process) == {3}


@pytest.mark.parametrize(
    ("weight", "own", "nice"), [(1, 0, 0), (0.8, 0, 1), (0.002, 0, 19), (100, 0, -20), (3, 5, 0)]
)
def test_nice_values(weight, own, nice):
    assert nice_for(weight, own) == nice


def test_cgroups_for_steering_are_made_on_need_and_cleared_after_a_crash(real, name):
    real.close()
    code = f"""
from roost.host.cgroups.manager import Cgroups
cgroups = Cgroups.open({name!r})
assert cgroups.provide("cpu", "w", ()) and cgroups.provide("cpuset", "w", ())
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert made_by(name + "+w")
    restarted = Cgroups.open(name)
    assert not made_by(name + "+")
    restarted.close()
    fresh = Cgroups.open(name)
    assert made_by(name) <= {own_cgroup("memory").path / name}
    fresh.close()
