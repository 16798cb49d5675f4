"""Finding, pausing and killing a process's descendants."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator

# Not that of `os`, which an app may replace, as gevent does.
from posix import waitid
from signal import SIGCONT, SIGKILL, SIGSTOP

from roost.worker.linux import procfs
from roost.worker.linux.lineage import worker_of

# Kernels built without CONFIG_PROC_CHILDREN lack the file.
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")

# A process in uninterruptible sleep, such as the parent of a vfork, may never show as stopped.
_STOP_WAIT_S = 0.05
# A process that we may not signal could go on forking for ever.
_CHASE_S = 5.0


def children(pid: int) -> list[int]:
    """The children of all of a process's threads, zombies included."""
    return _child_finder({})(pid)


def has_children() -> bool:
    """Whether this process has children, which on some kernels is far quicker than listing them."""
    try:
        # With WNOWAIT this reaps nothing, so the app can still wait for its own.
        waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants(pid: int) -> list[int]:
    """Everything below a process, each parent before its children. A worker's orphans count."""
    return list(_walk(pid, _child_finder({}), set()))


def kill_tree(pid: int) -> None:
    """SIGKILL a process, which may be the caller, and all its descendants.

    The tree is stopped first. Killing it as it runs would miss the children forked meanwhile,
    whose link to the tree dies with their parent.
    """
    if pid <= 0:
        raise ValueError(f"kill_tree needs the id of one process, not {pid}")
    caller = os.getpid()
    members: set[int] = set()
    try:
        _stop_tree(pid, members, lambda member: member != caller and _send(member, SIGSTOP))
    finally:
        for member in members - {pid, caller}:
            _send(member, SIGKILL)
        # The root goes last, since whatever slipped through is found by way of it.
        for member in descendants(pid):
            if member != caller:
                _send(member, SIGKILL)
        _send(pid, SIGKILL)
        if caller in members:
            _send(caller, SIGKILL)


def stop_tree(pid: int) -> list[int]:
    """SIGSTOP another process and its descendants. Returns those that had not been stopped."""
    stopped = []

    def stop(member: int) -> bool:
        if is_stopped := _state(member) not in "Tt" and _send(member, SIGSTOP):
            stopped.append(member)
        return is_stopped

    _stop_tree(pid, set(), stop)
    return stopped


def continue_all(pids: list[int]) -> None:
    """Undo `stop_tree`. Children go first, so that no parent finds one of them stopped."""
    for pid in reversed(pids):
        _send(pid, SIGCONT)


def _stop_tree(pid: int, members: set[int], stop: Callable[[int], bool]) -> None:
    """Stop the tree, adding to `members` each process that is found."""
    stopping = [pid] if stop(pid) else []
    dead: set[int] = set()
    parent_of: dict[int, int] = {}
    began_s = grew_s = time.monotonic()
    while True:
        # A fork that is under way completes despite the signal, so only a walk that begins
        # after everything has stopped proves that there is nothing more.
        states = {member: _state(member) for member in stopping}
        dead.update(member for member, state in states.items() if state in "ZX")
        stopping = [member for member, state in states.items() if state not in "TtZX"]
        parent_of = {child: parent for child, parent in parent_of.items() if parent not in dead}
        known = len(members)
        for member in _walk(pid, _child_finder(parent_of), dead):
            if member not in members:
                members.add(member)
                if stop(member):
                    stopping.append(member)
        now_s = time.monotonic()
        if now_s - began_s > _CHASE_S:
            return
        if len(members) > known:
            grew_s = now_s
        elif not stopping or now_s - grew_s > _STOP_WAIT_S:
            return
        else:
            time.sleep(0.0002)


def _state(pid: int) -> str:
    known = procfs.stat(pid)
    if known is None:
        return "X"
    # A process whose main thread has exited shows as a zombie while its other threads run.
    if known.state == "Z" and len(procfs.numbered(f"/proc/{pid}/task")) > 1:
        return "R"
    return known.state


def _send(pid: int, signal_number: int) -> bool:
    try:
        os.kill(pid, signal_number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _walk(pid: int, find_children: Callable[[int], list[int]], skip: set[int]) -> Iterator[int]:
    seen, parents = {pid}, [pid]
    while parents:
        found = find_children(parent := parents.pop())
        if parent == pid:
            found = found + _orphans(pid, find_children)
        # Newest first: in a tree that keeps forking, that is the one about to fork.
        for child in reversed(found):
            if child not in seen and child not in skip:
                seen.add(child)
                parents.append(child)
                yield child


def _orphans(pid: int, find_children: Callable[[int], list[int]]) -> list[int]:
    """Those descendants of a worker that its own parent has adopted."""
    if worker_of(pid) != pid or (known := procfs.stat(pid)) is None:
        return []
    return [each for each in find_children(known.parent) if worker_of(each) == pid]


def _child_finder(parent_of: dict[int, int]) -> Callable[[int], list[int]]:
    """Without the kernel's lists this scans /proc, reading only what `parent_of` lacks.

    A full scan takes longer than a fork, so repeating it would never catch up with a tree.
    """
    if _KERNEL_LISTS_CHILDREN:
        return _listed_children
    present = procfs.numbered("/proc")
    # A process whose parent has gone has a new one.
    settled = {0, *parent_of.keys() & present}
    by_parent: dict[int, list[int]] = {}
    for pid in present:
        if parent_of.get(pid) not in settled:
            if (known := procfs.stat(pid)) is None:
                continue
            parent_of[pid] = known.parent
        by_parent.setdefault(parent_of[pid], []).append(pid)
    return lambda pid: by_parent.get(pid, [])


def _listed_children(pid: int) -> list[int]:
    return [
        int(child)
        for thread in procfs.numbered(f"/proc/{pid}/task")
        for child in procfs.read(f"/proc/{pid}/task/{thread}/children").split()
    ]
