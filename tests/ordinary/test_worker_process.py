"""What a function can see of its worker, and limits that hold whatever it does to that process."""

import os
import signal

import pytest

from harness import User, is_alive, wait_for

pytestmark = pytest.mark.long


def as_under_nohup():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("server"))
    yield user.serve(preexec_fn=as_under_nohup)
    user.close()


def output(server, record):
    chunks = server.get(f"/v1/calls/{record['id']}/logs")["logs"]
    return tuple(
        "".join(chunk["text"] for chunk in chunks if chunk["stream"] == stream)
        for stream in ("stdout", "stderr")
    )


def test_a_function_sees_a_plain_python_however_the_server_was_started(server):
    source = """
        import logging, signal, sys, warnings
        import roost

        @roost.function
        def look():
            changed = [n for n in range(1, 32) if signal.getsignal(n) is not signal.SIG_DFL]
            seen = {
                "signals": {signal.Signals(n).name: repr(signal.getsignal(n)) for n in changed},
                "mask": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
                "wakeup": signal.set_wakeup_fd(-1),
                "flags": (sys.flags.safe_path, sys.flags.isolated, sys._xoptions),
                "filters": repr(warnings.filters),
                "handlers": len(logging.root.handlers),
                "stdin": sys.stdin.read(),
            }
            logging.basicConfig(level=logging.DEBUG, format="%(message)s")
            nothing.remote()
            logging.debug("kept \\N{SNOWMAN}")
            return seen

        @roost.function
        def nothing(): ...
    """
    server.deploy(source, "seen")
    record = server.call("seen.look")
    ignored, interrupt = repr(signal.SIG_IGN), repr(signal.default_int_handler)
    filters = server.user.python("import warnings; print(warnings.filters)").stdout.strip()
    assert record["result"] == {
        "signals": {"SIGINT": interrupt, "SIGPIPE": ignored, "SIGXFSZ": ignored},
        "mask": [],
        "wakeup": -1,
        "flags": [False, 0, {}],
        "filters": filters,
        "handlers": 0,
        "stdin": "",
    }
    assert output(server, record) == ("", "kept \N{SNOWMAN}\n")


SETUP = """
    import logging, sys
    import roost

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    print("importing")

    def load():
        print("loading")
        logging.info("loaded")

    @roost.function(setup=load)
    def work():
        logging.info("called")

    def main():
        work.remote()
"""


def test_what_setup_prints_is_in_the_log_of_the_first_call(server):
    server.deploy(SETUP, "setups")
    assert output(server, server.call("setups.work")) == ("loading\n", "loaded\ncalled\n")
    assert output(server, server.call("setups.work")) == ("", "called\n")
    ran = server.user.roost("run", "setups.py")
    assert (ran.stdout, ran.stderr) == ("importing\nloading\n", "loaded\ncalled\n")


def test_what_a_failing_setup_prints_is_shown_by_the_run_and_the_deploy(server):
    server.user.write("unready.py", SETUP.replace('logging.info("loaded")', "raise ValueError"))
    assert server.user.roost("run", "unready.py", status=1).stdout == "importing\nloading\n"
    assert "loading\nTraceback" in server.user.roost("deploy", "unready.py", status=1).stderr


GREEN = """
    from gevent import monkey

    monkey.patch_all()

    import time
    import gevent, roost

    @roost.function
    def double(n):
        print("doubling")
        return 2 * n

    @roost.function
    def fan_out():
        return [each.get() for each in [gevent.spawn(double.remote, n) for n in range(3)]]

    @roost.function(timeout_s=0.2)
    def slow():
        time.sleep(600)

    def main():
        print(fan_out(), fan_out.remote())
        try:
            slow.remote()
        except roost.RemoteError as error:
            print(error.kind)
"""


def test_an_app_that_gevent_has_patched_runs_and_is_held_to_its_timeout(server):
    ran = server.user.roost("run", server.user.write("green.py", GREEN))
    assert (ran.stdout, ran.stderr) == ("doubling\n" * 6 + "[0, 2, 4] [0, 2, 4]\ntimeout\n", "")
    server.deploy(GREEN, "green")
    assert server.call("green.fan_out")["result"] == [0, 2, 4]
    assert server.call("green.slow")["error"]["kind"] == "timeout"


FUSED = """
    from gevent import monkey

    monkey.patch_all()

    import os, socket, time
    import gevent, roost
    from roost.sdk.context import context

    socket.setdefaulttimeout(600)

    @roost.function
    def is_fused(awaited=None):
        while awaited and not os.path.exists(awaited):
            time.sleep(0.01)
        return context.is_lent

    @roost.function(timeout_s=60)
    def caller(path):
        while not is_fused.remote():
            pass
        # Only another greenlet of the caller's can end this call.
        gevent.spawn(lambda: open(path, "w").close())
        return is_fused.remote(path)

    @roost.function(concurrency=2)
    async def shared():
        return socket.getdefaulttimeout()
"""


def test_green_sockets_and_a_default_timeout_leave_a_workers_links_alone(server, tmp_path):
    server.deploy(FUSED, "fusing")
    assert server.call("fusing.caller", path=str(tmp_path / "go"))["result"] is True
    assert [server.call("fusing.shared")["result"] for _ in range(2)] == [600, 600]


UNRULY = """
    import os, signal, sys, time
    import roost

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    signal.signal(signal.SIGUSR2, lambda *_: time.sleep(600))

    class Endless:
        def write(self, text): ...
        def flush(self): time.sleep(600)

    class Unpicklable:
        def __reduce__(self): time.sleep(600)

    @roost.function(timeout_s=0.2)
    def misbehave(how):
        if how == "hangs as it is flushed":
            sys.stdout = Endless()
            return
        if how == "hangs as it is pickled":
            return Unpicklable()
        if how == "stops itself":
            os.kill(os.getpid(), signal.SIGSTOP)
        if how == "stops its parent":
            os.kill(os.getppid(), signal.SIGSTOP)
        if how == "stalls its parent":
            os.kill(os.getppid(), signal.SIGUSR2)
        if how == "closes its descriptors":
            os.closerange(0, 1024)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        time.sleep(600)

    @roost.function
    def pickled():
        try:
            misbehave.remote("hangs as it is pickled")
        except roost.RemoteError as error:
            return error.kind

    @roost.function(timeout_s=0.2, concurrency=2)
    async def blocks_its_loop():
        time.sleep(600)

    @roost.function
    def pid():
        return os.getpid()

    @roost.function
    def pid_in_time():
        return pid.options(timeout_s=1, retries=9).remote()
"""


def test_a_timeout_holds_whatever_a_function_does(server):
    server.deploy(UNRULY, "unruly")
    ways = ("hangs as it is flushed", "stops itself", "closes its descriptors")
    calls = {how: server.spawn("unruly.misbehave", how=how) for how in ways}
    calls["blocks"] = server.spawn("unruly.blocks_its_loop")
    assert server.call("unruly.pickled")["result"] == "timeout"
    kinds = {how: server.final(call)["error"]["kind"] for how, call in calls.items()}
    assert kinds.pop("closes its descriptors") in ("timeout", "crash")
    assert set(kinds.values()) == {"timeout"}
    assert server.call("unruly.misbehave", how="stops its parent")["error"]["kind"] == "timeout"
    stopped = server.call("unruly.pid")["result"]
    os.kill(stopped, signal.SIGSTOP)
    assert server.call("unruly.pid_in_time")["result"] not in (None, stopped)
    wait_for(lambda: not is_alive(stopped))
    assert server.call("unruly.misbehave", how="stalls its parent")["error"]["kind"] == "timeout"


def test_a_timeout_holds_in_an_app_that_has_frozen_every_clock(server):
    source = """
        import sys, time
        import roost

        def freeze():
            real = time.monotonic
            for module in list(sys.modules.values()):
                if vars(module).get("monotonic") is real:
                    module.monotonic = lambda: 2e9

        @roost.function(timeout_s=0.2, setup=freeze)
        def slow():
            time.sleep(600)
    """
    server.deploy(source, "frozen")
    assert server.call("frozen.slow")["error"]["kind"] == "timeout"
