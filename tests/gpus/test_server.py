"""Real servers and workers, with the real nvidia-ml-py on a fake driver."""

import os
import subprocess
from pathlib import Path

import pytest

from daemons import program
from harness import is_alive, wait_for

pytestmark = pytest.mark.long

MB = 2**20
FIRST, SECOND = "GPU-aaaa-0", "GPU-bbbb-1"

PRELUDE = """
import os, subprocess, time, roost

AT_IMPORT = os.environ.get("CUDA_VISIBLE_DEVICES")

def wait_at(gate):
    with open(gate + ".visits", "a") as visits:
        print(os.getpid(), file=visits)
    while not os.path.exists(gate + ".open"):
        time.sleep(0.01)
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("driver.c")
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        subprocess.run(
            [program("gcc"), "-shared", "-fPIC", "-o", folder / name, source], check=True
        )
    return folder


@pytest.fixture
def held(user, driver):
    """The folder of the fake driver's allocations. The user's commands find that driver."""
    (folder := user.folder / "held").mkdir()
    paths = filter(None, (str(driver), user.env.get("LD_LIBRARY_PATH")))
    user.env |= {"LD_LIBRARY_PATH": os.pathsep.join(paths), "FAKE_GPUS": str(folder)}
    user.env.pop("CUDA_VISIBLE_DEVICES", None)
    return folder


def test_workers_get_a_device_each_and_its_use_is_shown(user, held, gate):
    server = user.serve()
    server.deploy(f"""{PRELUDE}
@roost.function(gpus=1)
def model(gate):
    child = subprocess.Popen(["sleep", "600"])
    for pid, mb in ((os.getpid(), 200), (child.pid, 100)):
        with open(f"{held}/{{AT_IMPORT[-1]}}-{{pid}}", "w") as file:
            file.write(str(mb))
    wait_at(gate)
    return AT_IMPORT

@roost.function
def plain():
    return os.environ.get("CUDA_VISIBLE_DEVICES")
""")
    calls = [server.spawn("app.model", gate=gate) for _ in range(2)]
    gate.reached(2)

    def used_bytes():
        return [gpu["used_bytes"] for gpu in server.get("/v1/nodes")["nodes"][0]["gpus"]]

    wait_for(lambda: used_bytes() == [300 * MB] * 2)
    plain = server.call("app.plain")
    assert (plain["status"], plain["result"], plain["gpu"]) == ("succeeded", None, None)
    gate.open()
    for call, device in zip(calls, (FIRST, SECOND), strict=True):
        record = server.final(call)
        assert record["result"] == device
        assert record["gpu"]["devices"] == [device]
        assert record["gpu"]["memory_bytes"] == 300 * MB
        assert record["gpu"]["busy_fraction"] == pytest.approx(0.4)
    assert f"GPU: {FIRST}; its worker held 300" in user.roost("explain", calls[0]).stdout
    assert SECOND in user.roost("nodes").stdout


def test_a_redeploy_starts_on_a_full_device_once_the_old_worker_has_exited(user, tmp_path):
    user.env.pop("CUDA_VISIBLE_DEVICES", None)
    server = user.serve("--gpus", "0")
    user.roost("secret", "set", "KEY", stdin="old")
    source = f"""{PRELUDE}
import fcntl

def load():
    global device
    device = open({str(tmp_path / "device")!r}, "w")
    fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)

@roost.function(gpus=1, min_warm=1, secrets=["KEY"], setup=load, teardown=lambda: time.sleep(1))
def model():
    return [NUMBER, os.getpid()]
"""
    server.deploy(source.replace("NUMBER", "1"))
    _, old_pid = server.call("app.model")["result"]
    assert server.deploy(source.replace("NUMBER", "2"))["not_warmed"] == []
    assert not is_alive(old_pid)
    record = server.call("app.model")
    assert (record["result"][0], record["start"]) == (2, "warm")
    # This time the start is not the message that evicts.
    user.roost("secret", "set", "KEY", stdin="new")
    assert server.call("app.model")["status"] == "succeeded"
    assert "prewarm_failed" not in server.log.read_text()


def test_a_run_keeps_to_the_visible_devices_and_fails_for_too_many(user, held):
    user.write(
        "app.py",
        f"""{PRELUDE}
@roost.function(gpus=0.5)
def shared():
    return AT_IMPORT

@roost.function
def plain():
    return AT_IMPORT

@roost.function(gpus=2)
def greedy(): ...

def main():
    print(shared.remote(), plain.remote())
    greedy.remote()
""",
    )
    ran = user.roost("run", "app.py", env={"CUDA_VISIBLE_DEVICES": "1"}, status=1)
    assert ran.stdout == f"{SECOND} 1\n"
    assert "app.greedy has gpus=2, but no node has more than 1" in ran.stderr


def test_a_run_offers_the_devices_that_its_flag_names(user, held):
    source = "@roost.function(gpus=1)\ndef f(): return AT_IMPORT\ndef main(): print(f.remote())\n"
    user.write("app.py", PRELUDE + source)
    assert user.roost("run", "--gpus", "1", "app.py").stdout == f"{SECOND}\n"
    assert "--gpus 7 is not one GPU" in user.roost("run", "--gpus", "7", "app.py", status=1).stderr
    user.serve()
    assert "--gpus has no effect" in user.roost("run", "--gpus", "1", "app.py").stderr


def test_an_import_that_starts_cuda_is_not_forked(user, held):
    server = user.serve()
    source = "import ctypes, roost\ncuda = ctypes.CDLL('libcuda.so.1')\n"
    source += "@roost.function\ndef f(): ...\n"
    assert server.deploy(source)["fork_hazard"] is None
    assert "started CUDA" in server.deploy(source + "cuda.cuInit(0)\n")["fork_hazard"]
