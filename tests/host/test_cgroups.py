"""Real cgroups, made beneath the test's own; skipped where the host gives none.

On v2 the tests need the root cgroup or one that hands the memory controller down, as in a VM.
"""

import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from roost.cli.cluster import checks
from roost.host.cgroups import files as cgroups_files
from roost.host.cgroups.manager import (
    CONTROLLERS,
    Cgroups,
    memory_limit_bytes,
    total_memory_bytes,
)
from roost.host.cgroups.quota import cpu_limit_cores, cpu_quota

MB = 2**20
JOIN = "import os, sys, time\nwith open(sys.argv[1], 'w') as f: f.write('0')\n"
IMPORTS = "from roost.host.cgroups.manager import *\n"


def wait_until(condition):
    deadline_s = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.005)


@pytest.fixture
def start():
    """Starts Python code in a process that first joins a cgroup."""
    processes = []

    def start(join_path, code):
        command = [sys.executable, "-u", "-c", JOIN + code, str(join_path)]
        pipe = subprocess.PIPE
        processes.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def name():
    return f"roost-test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def cgroups(name):
    opened = Cgroups.open(name)
    if not opened.limits_memory:
        pytest.skip(opened.lacks("memory"))
    yield opened
    opened.close()
    assert not made_by(name)


@pytest.fixture
def delegated(cgroups):
    """An empty v2 cgroup with the memory controller, as systemd's Delegate=yes gives."""
    if cgroups.version("memory") != 2:
        pytest.skip("needs cgroup v2")
    return folder_of(cgroups.create("scope", None))


def made_by(name):
    places = filter(None, map(cgroups_files.own_cgroup, CONTROLLERS))
    return {folder for own in places for folder in own.path.glob(name + "*")}


def folder_of(worker):
    return Path(worker.join_path).parent


def subfolders(folder):
    return [path.name for path in folder.iterdir() if path.is_dir()]


def test_a_worker_past_its_limit_is_killed_and_the_next_one_works(cgroups, start):
    greedy = cgroups.create("greedy", 32 * MB)
    assert greedy.oom_kills() == 0
    assert start(greedy.join_path, f"b'x' * {96 * MB}").wait() == -signal.SIGKILL
    assert greedy.oom_kills() == 1
    modest = cgroups.create("modest", 32 * MB)
    assert start(modest.join_path, f"b'x' * {8 * MB}").wait() == 0
    assert modest.oom_kills() == 0


def test_kill_reaches_descendants_that_left_the_session(cgroups, start):
    worker = cgroups.create("w", None)
    code = "if os.fork() == 0:\n os.setsid(); print('ready')\ntime.sleep(600)"
    process = start(worker.join_path, code)
    assert process.stdout.readline() == "ready\n"
    assert not worker.remove()
    worker.kill()
    assert process.stdout.read() == ""  # Both have closed the pipe.
    wait_until(worker.remove)
    worker.kill()
    assert worker.remove()


def test_close_kills_workers_and_the_cgroups_they_made(cgroups, start):
    inner = folder_of(cgroups.create("w", None)) / "inner"
    inner.mkdir()
    process = start(inner / "cgroup.procs", "print('ready'); time.sleep(600)")
    process.stdout.readline()
    cgroups.close()
    assert process.wait() == -signal.SIGKILL
    assert not cgroups.limits_memory
    assert cgroups.create("late", None) is None


def test_a_live_servers_workers_are_left_alone(cgroups, name):
    worker = cgroups.create("w", None)
    second = Cgroups.open(name)
    assert not second.limits_memory
    assert "another running Roost" in second.lacks("memory")
    second.close()
    assert folder_of(worker).exists()


def test_a_crashed_servers_workers_are_killed(cgroups, name, start):
    cgroups.close()
    code = f"print(Cgroups.open({name!r}).create('w', None).join_path)"
    crashed = subprocess.check_output([sys.executable, "-c", IMPORTS + code], text=True)
    orphan = start(crashed.strip(), "print('ready'); time.sleep(600)")
    orphan.stdout.readline()
    restarted = Cgroups.open(name)
    try:
        assert orphan.wait() == -signal.SIGKILL
        assert restarted.create("w", None) is not None
    finally:
        restarted.close()


def test_a_refused_cgroup_is_none_and_leaves_nothing(cgroups, name):
    cgroups.create("w", None)
    before = made_by(name)
    assert cgroups.create("w", None) is None
    assert cgroups.create("x/../../y", None) is None
    assert cgroups.create("negative", -5) is None
    assert made_by(name) == before


def test_a_process_sees_the_limit_of_its_cgroups_parent(cgroups, start):
    inner = folder_of(cgroups.create("w", 200 * MB)) / "inner"
    inner.mkdir()
    process = start(inner / "cgroup.procs", IMPORTS + "print(memory_limit_bytes())")
    assert int(process.stdout.read()) == 200 * MB


def test_an_unprivileged_user_is_told_what_to_do(cgroups, start):
    if os.geteuid() != 0:
        pytest.skip("needs root, to become another user")
    code = IMPORTS + "os.setuid(65534); print(Cgroups.open('inner').lacks('memory'))"
    reason = start(cgroups.create("w", None).join_path, code).stdout.read()
    assert "may not make cgroups" in reason
    assert "start Roost" in reason


@pytest.mark.parametrize("uid", [0, 65534])
def test_v2_steps_into_a_leaf_and_back(delegated, start, uid):
    if os.geteuid() != 0:
        pytest.skip("needs root, to delegate")
    for file in (".", "cgroup.procs", "cgroup.subtree_control"):
        os.chown(delegated / file, uid, uid)
    code = f"""
os.setuid({uid})
cgroups = Cgroups.open("inner")
if os.fork() == 0:
    time.sleep(600)
worker = cgroups.create("w", {32 * MB})
if os.fork() == 0:
    with open(worker.join_path, "w") as f: f.write("0")
    b"x" * {96 * MB}
    os._exit(0)
os.wait()
print(worker.oom_kills()); input()
cgroups.close()
print("closed"); input()
"""
    server = start(delegated / "cgroup.procs", IMPORTS + code)
    assert server.stdout.readline() == "1\n"
    members = (delegated / "inner/server/cgroup.procs").read_text().split()
    assert len(members) == 2
    print(file=server.stdin, flush=True)
    assert server.stdout.readline() == "closed\n"
    assert sorted((delegated / "cgroup.procs").read_text().split()) == sorted(members)
    assert (delegated / "cgroup.subtree_control").read_text().strip() == ""
    assert subfolders(delegated) == []


def test_v2_hands_down_what_is_delegated_and_takes_it_back(delegated, start):
    (delegated / "cgroup.subtree_control").write_text("+cpu +cpuset")
    (scope := delegated / "scope").mkdir()
    for file in (".", "cgroup.procs", "cgroup.subtree_control"):
        os.chown(scope / file, 65534, 65534)
    code = """
import subprocess
from roost.host.steering import SteeredTree
os.setuid(65534)
os.sched_setaffinity(0, [1])
cgroups = Cgroups.open("inner")
print(cgroups.lacks("memory"))
child = subprocess.Popen(["sleep", "600"])
SteeredTree(child.pid, cgroups, "w", [1]).weigh(0.5)
print(cgroups.lacks("cpu"), cgroups.lacks("cpuset"), *map(os.sched_getaffinity, (0, child.pid)))
input()
cgroups.close()
print(os.sched_getaffinity(0))
"""
    server = start(scope / "cgroup.procs", IMPORTS + code)
    assert "the memory controller is not delegated" in server.stdout.readline()
    assert server.stdout.readline() == "None None {1} {1}\n"
    assert (scope / "inner+w/cpu.weight").read_text() == "50\n"
    assert len((scope / "inner+w/cgroup.procs").read_text().split()) == 1
    assert server.communicate("\n")[0] == "{1}\n"
    assert (scope / "cgroup.subtree_control").read_text().strip() == ""
    assert subfolders(scope) == []


def test_v2_moves_nobody_else(delegated, start):
    other = start(delegated / "cgroup.procs", "print('ready'); time.sleep(600)")
    other.stdout.readline()
    server = start(
        delegated / "cgroup.procs", IMPORTS + "print(Cgroups.open('inner').lacks('memory'))"
    )
    assert "other processes share" in server.stdout.read()
    assert str(other.pid) in (delegated / "cgroup.procs").read_text().split()
    assert subfolders(delegated) == []


def test_v2_without_the_controller_says_so(delegated, start):
    (delegated / "bare").mkdir()
    code = IMPORTS + "print(Cgroups.open('inner').lacks('memory'))"
    assert "not delegated" in start(delegated / "bare/cgroup.procs", code).stdout.read()
    assert subfolders(delegated / "bare") == []


@pytest.mark.parametrize("bad_name", ["", "..", "../beside", "a/b", "a\0", "x" * 300])
def test_a_bad_name_is_a_reason(bad_name):
    assert "cannot be the name" in Cgroups.open(bad_name).lacks("memory")


def test_disabled():
    disabled = Cgroups.disabled("turned off")
    assert (disabled.version("memory"), disabled.limits_memory) == (None, False)
    assert disabled.create("w", MB) is None
    disabled.close()
    assert disabled.lacks("memory") == "turned off"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Lays out /proc and cgroup files as another kind of host has them."""

    def host(membership, mounts, files):
        escaped = str(tmp_path / "sys fs").replace(" ", r"\040")
        mountinfo = "".join(
            f"30 20 0:30 {root} {escaped}/{folder} rw shared:9 - {kind} cgroup rw,{options}\n"
            for root, folder, kind, options in mounts
        )
        files = {f"sys fs/{file}": text for file, text in files.items()}
        for file, text in {"self/cgroup": membership, "self/mountinfo": mountinfo, **files}.items():
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_text(f"{text}\n")
        monkeypatch.setattr(cgroups_files, "PROC", tmp_path)

    return host


def test_v2_limits_are_the_tightest_of_the_ancestors(host):
    files = {
        "cg/a/memory.max": 512 * MB,
        "cg/a/cpu.max": "150000 100000",
        "cg/a/b/memory.max": "max",
        "cg/a/b/memory.high": 1024 * MB,
        "cg/a/b/cpu.max": "max 100000",
    }
    host("0::/a/b", [("/", "cg", "cgroup2", "nsdelegate")], files)
    assert (memory_limit_bytes(), cpu_limit_cores()) == (512 * MB, 1.5)


def test_v1_limits_in_a_container_that_sees_only_its_own_cgroup(host):
    files = {
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {256 * MB}",
        "cpu/cpu.cfs_quota_us": 50000,
        "cpu/cpu.cfs_period_us": 100000,
    }
    mounts = [
        ("/docker/1", "memory", "cgroup", "memory"),
        ("/docker/1", "cpu", "cgroup", "cpu,cpuacct"),
    ]
    host("4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n0::/", mounts, files)
    assert (memory_limit_bytes(), cpu_limit_cores()) == (256 * MB, 0.5)
    assert total_memory_bytes() == 256 * MB


def test_v2_counts_the_use_of_the_cgroup_that_has_the_quota(host):
    files = {
        "cg/a/cpu.max": "200000 100000",
        "cg/a/cpu.stat": "usage_usec 7000000\nuser_usec 1",
        "cg/a/b/cpu.max": "200000 100000",
        "cg/a/b/cpu.stat": "usage_usec 1000000",
    }
    host("0::/a/b", [("/", "cg", "cgroup2", "nsdelegate")], files)
    assert (cpu_quota().cores, cpu_quota().used_s()) == (2, 7)


@pytest.mark.parametrize(("counted_in", "used_s"), [("/a/b", 7), ("/", None)])
def test_v1_counts_a_quotas_use_only_in_a_cgroup_of_the_same_name(host, counted_in, used_s):
    files = {
        "cpu/a/cpu.cfs_quota_us": 200000,
        "cpu/a/cpu.cfs_period_us": 100000,
        "cpu/a/b/cpu.cfs_quota_us": -1,
        "acct/cpuacct.usage": 9 * 10**9,
        "acct/a/cpuacct.usage": 7 * 10**9,
        "acct/a/b/cpuacct.usage": 10**9,
    }
    mounts = [("/", "cpu", "cgroup", "cpu"), ("/", "acct", "cgroup", "cpuacct")]
    host(f"2:cpuacct:{counted_in}\n1:cpu:/a/b", mounts, files)
    assert (cpu_quota().cores, cpu_quota().used_s()) == (2, used_s)


def test_v1_without_limits(host):
    files = {
        "cg/memory.limit_in_bytes": 9223372036854771712,
        "cg/cpu.cfs_quota_us": -1,
        "cg/cpu.cfs_period_us": 100000,
    }
    host("1:cpu,memory:/", [("/", "cg", "cgroup", "cpu,memory")], files)
    assert (memory_limit_bytes(), cpu_limit_cores()) == (None, None)
    assert total_memory_bytes() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_doctor_says_what_is_not_enforced_without_delegation(host):
    host("0::/a", [("/", "cg", "cgroup2", "")], {"cg/a/cgroup.controllers": "pids"})
    found = {check.name: check for check in checks._enforcement()}
    assert {check.status for check in found.values()} == {"limited"}
    assert "CPUs are set by affinity" in found["pinning"].detail
    assert "the cpuset controller is not delegated" in found["pinning"].detail
    assert "the cpu controller is not delegated" in found["CPU weights"].detail


@pytest.mark.parametrize("membership", ["", "0::/../outside", "4:memory:/"])
def test_a_cgroup_that_no_mount_shows(host, membership):
    host(membership, [("/", "cg", "cgroup2", "")], {"cg/memory.max": MB, "outside/memory.max": MB})
    assert memory_limit_bytes() is None
    assert "not mounted" in Cgroups.open("roost").lacks("memory")
