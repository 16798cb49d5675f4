"""A worker's numerical libraries follow each call's grant, unless their user has sized them."""

import os
import shutil
import subprocess
import sys

import pytest

from roost.worker.starting.thread_pools import THREAD_VARIABLES

PRELUDE = """
import os, signal, sys
from roost.worker.granted_threads import GrantedThreads
from roost.worker.starting.thread_pools import watch_thread_settings
watch_thread_settings(user_sets_threads=False)
granted = GrantedThreads()

def blas():
    import numpy, threadpoolctl
    assert (numpy.ones((200, 200)) @ numpy.ones((200, 200)) == 200).all()
    print(threadpoolctl.threadpool_info()[0]["num_threads"])
"""
TORCH = """
threads = 1
def get_num_threads(): return threads
def set_num_threads(count): globals()["threads"] = count
"""
OPENMP = """
int team(void) {
    int count = 0;
    #pragma omp parallel reduction(+:count)
    count += 1;
    return count;
}
"""


def run(code, folder):
    env = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    command = [sys.executable, "-u", "-c", PRELUDE + code]
    return subprocess.check_output(command, cwd=folder, env=env, text=True).split()


def test_a_library_that_a_call_imports_gets_that_calls_grant_and_then_the_next(tmp_path):
    code = "for each in (3, 1, 2): granted.grant(each); blas(); print(granted.was_wide)"
    assert run(code, tmp_path) == ["3", "True", "1", "False", "2", "True"]


@pytest.mark.parametrize(
    ("choice", "threads"),
    [
        ("os.environ['OMP_NUM_THREADS'] = '1'", "1"),
        ("import numpy, threadpoolctl; threadpoolctl.threadpool_limits(2)", "2"),
    ],
)
def test_what_the_app_has_chosen_stays(tmp_path, choice, threads):
    assert run(f"{choice}\ngranted.grant(3); blas()", tmp_path) == [threads]


@pytest.mark.parametrize(("choice", "threads"), [("", "3"), ("torch.set_num_threads(1)", "1")])
def test_pytorch_follows_unless_the_app_has_sized_it(tmp_path, choice, threads):
    (tmp_path / "torch.py").write_text(TORCH)
    code = f"import torch\n{choice}\ngranted.grant(3); print(torch.get_num_threads())"
    assert run(code, tmp_path) == [threads]


def test_a_fork_after_openmp_has_one_thread_and_does_not_hang(tmp_path):
    build = ["cc", "-shared", "-fPIC", "-fopenmp", "-xc", "-", "-o", str(tmp_path / "team.so")]
    if not shutil.which("cc") or subprocess.run(build, input=OPENMP, text=True).returncode:
        pytest.skip("there is no C compiler with OpenMP")
    code = """
import ctypes
team = ctypes.CDLL("./team.so").team
granted.grant(3)
print(team())
if not os.fork():
    signal.alarm(30)
    print(team())
    os._exit(0)
os.wait()
assert granted.threads != 3
granted.grant(3)
print(team())
"""
    assert run(code, tmp_path) == ["3", "1", "3"]


def test_a_worker_without_such_libraries_loads_nothing_for_them(tmp_path):
    code = "granted.grant(3); import json; print('ctypes' in sys.modules, granted.was_wide)"
    assert run(code, tmp_path) == ["False", "False"]
