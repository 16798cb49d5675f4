import select
import subprocess
import sys

import pytest

from roost.worker.linux import proctree

# Every process in a tree holds its standard output, so the end of that pipe proves all are dead.
# The alarms clear up after a failure.
PRELUDE = """
import ctypes, os, signal, threading, time
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER, as a zygote is
def stay():
    signal.alarm(60)
    threading.Event().wait()
def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")
"""

FAMILY = """
def start_child():
    if not os.fork():
        os.setsid()
        if grandchild := os.fork():
            say(os.getpid(), grandchild)
        stay()
    threading.Event().wait()
threading.Thread(target=start_child).start()
"""

# Each generation forks the next and then does the given thing.
KEEPS_FORKING = """
if not os.fork():
    for generation in range(300):
        if generation == 10:
            say("forking")
        if os.fork():
            {}
"""


@pytest.fixture(params=["children_file", "scan"])
def start_tree(request, monkeypatch):
    if request.param == "scan":
        monkeypatch.setattr(proctree, "_KERNEL_LISTS_CHILDREN", False)
    roots = []

    def start(code):
        command = [sys.executable, "-S", "-c", f"{PRELUDE}{code}\nstay()"]
        roots.append(subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0))
        return roots[-1], roots[-1].stdout.readline().split()

    yield start
    for root in roots:
        root.kill()
        root.wait()
        root.stdout.close()


def assert_all_dead(root):
    assert select.select([root.stdout], [], [], 20)[0]
    assert root.stdout.read() == b""
    assert root.wait() == -9


def test_descendants_are_found_across_threads_and_sessions(start_tree):
    root, family = start_tree(FAMILY)
    child, grandchild = map(int, family)
    assert proctree.children(root.pid) == [child]
    assert proctree.descendants(root.pid) == [child, grandchild]
    proctree.kill_tree(root.pid)
    assert_all_dead(root)


@pytest.mark.parametrize("then", ["stay()", "os._exit(0)"])
def test_a_tree_that_keeps_forking_is_killed(start_tree, then):
    root, _ = start_tree(KEEPS_FORKING.format(then))
    proctree.kill_tree(root.pid)
    assert_all_dead(root)


def test_a_process_can_kill_its_own_tree():
    code = f"""{PRELUDE}
from roost.worker.linux.proctree import kill_tree
if not os.fork():
    stay()
kill_tree(os.getpid())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as root:
        assert_all_dead(root)


def test_a_process_that_is_gone_has_no_tree():
    no_such_pid = 2**22 + 1  # above the kernel's highest possible pid_max
    assert proctree.children(no_such_pid) == proctree.descendants(no_such_pid) == []
    proctree.kill_tree(no_such_pid)


@pytest.mark.parametrize("pid", [0, -1])
def test_ids_that_mean_many_processes_are_refused(pid, monkeypatch):
    monkeypatch.setattr(proctree, "_send", lambda *_: pytest.fail("a signal was sent"))
    with pytest.raises(ValueError, match="one process"):
        proctree.kill_tree(pid)
