"""Usage as a real server records it, against workloads whose truth is known."""

import os
import shutil
import socketserver
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

import pytest
from pytest import approx

import roost
from harness import User, wait_for
from runtime.support import MB, deploy, result

NOBODY = 65534
# The suite's own interpreter may be in a folder that only root can enter.
SYSTEM_PYTHON = "/usr/bin/python3"
KNOWN = """
    import os, socket, subprocess, sys, time
    import roost

    def own_bytes():
        with open("/proc/self/io") as io:
            return sum(int(line.split()[1]) for line in io if line.startswith("write_bytes"))

    @roost.function
    def burn(seconds, in_child=False):
        if in_child:
            code = f"import time\\nwhile time.process_time() < {seconds}: pass"
            subprocess.run([sys.executable, "-S", "-c", code], check=True)
            return
        end = time.process_time() + seconds
        while time.process_time() < end:
            pass

    @roost.function
    def write_and_read(path, size):
        before = own_bytes()
        with open(path, "w+b", buffering=0) as file:
            file.write(os.urandom(size))
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            file.seek(0)
            file.read()
        os.unlink(path)
        return own_bytes() > before

    EXCHANGE = '''if True:
        import socket
        with socket.create_connection(("127.0.0.1", {port})) as peer:
            peer.sendall(bytes({size}))
            peer.shutdown(socket.SHUT_WR)
            while peer.recv(2**20):
                pass
    '''

    @roost.function
    def exchange(port, size, in_child=False):
        code = EXCHANGE.format(port=port, size=size)
        if in_child:
            subprocess.run([sys.executable, "-S", "-c", code], check=True)
        else:
            exec(code)
"""


def as_nobody(folder):
    """The options that start a server as an ordinary user, from a copy of Roost it can read."""
    if os.geteuid() != 0:
        pytest.skip("the suite already runs as an ordinary user")
    shutil.copytree(Path(roost.__file__).parent, folder / "lib" / "roost")
    for path in (folder, *folder.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
    env = {"PYTHONPATH": f"{folder / 'lib'}:{sysconfig.get_path('purelib')}", "HOME": str(folder)}
    identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    try:
        check = [SYSTEM_PYTHON, "-c", "import msgspec, uvloop"]
        subprocess.run(check, env=env, cwd=folder, check=True, **identity)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"an ordinary user cannot load the suite's packages with {SYSTEM_PYTHON}")
    return {"command": [SYSTEM_PYTHON, "-m", "roost"], "env": env, **identity}


@pytest.fixture(scope="module", params=["this_user", "nobody"])
def known(request):
    # Not under pytest's own folder, which other users cannot enter and which may be in memory.
    with tempfile.TemporaryDirectory(prefix="roost-usage-", dir="/var/tmp") as name:
        user = User(Path(name))
        options = as_nobody(user.folder) if request.param == "nobody" else {}
        try:
            server = user.serve(**options)
            deploy(server, user.write("known.py", KNOWN))
            yield server
        finally:
            user.close()


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read())


@pytest.fixture(scope="module")
def port():
    with socketserver.TCPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def usage(record):
    result(record)
    return record["usage"]


@pytest.mark.parametrize("in_child", [False, True])
def test_cpu_time_is_within_a_tenth(known, in_child):
    used = usage(known.call("known.burn", seconds=0.3, in_child=in_child))
    assert used["cpu_s"] == approx(0.3, rel=0.1)
    assert "cpu_s" not in used["partial"]


def test_disk_traffic_is_within_a_tenth(known):
    record = known.call("known.write_and_read", path=str(known.user.folder / "data"), size=8 * MB)
    if not result(record):
        pytest.skip("the kernel counts no block I/O in /var/tmp (tmpfs or overlay)")
    assert record["usage"]["io_bytes"] == approx(16 * MB, rel=0.1)
    assert record["usage"]["peak_memory_bytes"] >= 8 * MB
    assert known.get("/v1/functions/known.write_and_read")["profile"]["io_bytes_per_s"] > 0


def test_loopback_traffic_is_within_a_tenth_and_not_carried_to_the_next_call(known, port):
    for size in (4 * MB, MB):
        used = usage(known.call("known.exchange", port=port, size=size))
        assert used["net_bytes"] == approx(2 * size, rel=0.1)
        assert "net_bytes" not in used["partial"]


def test_a_childs_traffic_is_marked_partial(known, port):
    used = usage(known.call("known.exchange", port=port, size=MB, in_child=True))
    assert "net_bytes" in used["partial"]


def test_heartbeats_show_each_workers_usage_and_roosts_overhead(work, gate):
    work.spawn("work.spin", gate=gate)
    work.spawn("work.hold", gate=gate)
    gate.reached(2)

    def wanted_cores(node):
        usages = {each["function"]: each["usage"] for each in node["workers"] if each["usage"]}
        return {name: u["cpu_cores"] + u["cpu_wait_cores"] for name, u in usages.items()}

    def tells_them_apart(node):
        cores = wanted_cores(node)
        return cores.get("work.spin", 0) > 0.7 and cores.get("work.hold", 1) < 0.3

    wait_for(lambda: tells_them_apart(work.get("/v1/nodes")["nodes"][0]))
    (node,) = wait_for(lambda: [n for n in nodes_by_command(work) if tells_them_apart(n)])
    assert 0 < node["overhead_cores"] < node["cores"]
    assert node["running"] == 2


def nodes_by_command(server):
    return server.user.json("nodes")["nodes"]


def test_heartbeats_show_the_load_of_other_processes(work):
    hog = work.user.start("-c", "while True: pass", command=[sys.executable])
    try:
        wait_for(lambda: (work.get("/v1/nodes")["nodes"][0]["foreign_cores"] or 0) > 0.5)
        assert nodes_by_command(work)[0]["foreign_cores"] > 0.25
    finally:
        hog.kill()
        hog.wait()
