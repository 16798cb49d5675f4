"""A function's daemon is no child of its worker's, yet is measured and killed with it."""

import os

import pytest

from harness import User, is_alive, wait_for

pytestmark = pytest.mark.long

APP = """
    import os, signal, subprocess, sys, time
    import roost

    LAUNCHER = '''
    import subprocess, sys
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-c", sys.argv[1] + "; import time; time.sleep(300)"]
    print(subprocess.Popen(command, stdout=quiet, env={}, start_new_session=True).pid)
    '''

    def daemon(code="pass"):
        return int(subprocess.check_output([sys.executable, "-c", LAUNCHER, code]))

    @roost.function(timeout_s=60)
    def stop_and_await():
        pid = daemon()
        try:
            children = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            children = None
        own = subprocess.Popen(["sh", "-c", "exit 7"])
        os.kill(pid, signal.SIGTERM)
        while os.path.exists(f"/proc/{pid}"):
            time.sleep(0.01)
        return children, own.wait()

    @roost.function(max_workers=1)
    def keep(crash=False):
        return os._exit(1) if crash else daemon()

    @roost.function(max_workers=1)
    def keep_too(crash=False):
        return os._exit(1) if crash else daemon()

    @roost.function(timeout_s=60)
    def burn(done):
        daemon(f"import time\\nwhile time.process_time() < 0.5: pass\\nopen({done!r}, 'w')")
        while not os.path.exists(done):
            time.sleep(0.02)

    @roost.function(memory_mb=100, timeout_s=60)
    def grow():
        daemon("held = b'x' * 300_000_000")
        time.sleep(600)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("server"))
    server = user.serve()
    server.deploy(APP, "daemons")
    yield server
    user.close()


def test_a_daemon_that_is_killed_vanishes_and_takes_no_childs_status(server):
    assert server.call("daemons.stop_and_await")["result"] == [None, 7]


def test_a_daemon_dies_with_its_own_worker_and_with_no_other(server):
    first, second = (server.call(f"daemons.{name}")["result"] for name in ("keep", "keep_too"))
    assert server.call("daemons.keep", crash=True)["error"]["kind"] == "crash"
    assert not is_alive(first) and is_alive(second)
    server.call("daemons.keep_too", crash=True)
    wait_for(lambda: not os.path.exists(f"/proc/{second}"))


def test_a_daemons_cpu_time_and_memory_are_its_calls(server, tmp_path):
    assert server.call("daemons.burn", done=str(tmp_path / "done"))["usage"]["cpu_s"] >= 0.5
    assert server.call("daemons.grow")["error"]["kind"] == "memory"
