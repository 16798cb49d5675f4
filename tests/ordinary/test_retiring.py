"""A worker that is no longer wanted ends as a Python process does."""

import gzip
import signal
import zipfile

import pytest

import roost
from harness import is_alive, wait_for

APP = """
    import asyncio, atexit, csv, gzip, logging.handlers, os, sys, threading, time, zipfile
    import roost

    FOLDER = {folder!r}
    KEPT = {{}}
    AUDIT = open(f"{{FOLDER}}/audit", "a")

    def note(text):
        with open(f"{{FOLDER}}/{{os.getpid()}}.steps", "a") as file:
            print(text, file=file)

    atexit.register(note, "atexit")

    def close():
        note("teardown")
        print("closed")

    async def close_async():
        note("teardown" if KEPT["loop"] is asyncio.get_running_loop() else "on another loop")

    def outlast():
        threading.main_thread().join()
        note("thread")

    def begin():
        threading.Thread(target=outlast).start()
        return os.getpid()

    @roost.function(teardown=close, keep_alive_s={keep_alive_s})
    def plain():
        return begin()

    @roost.function(teardown=close, keep_alive_s={keep_alive_s})
    def other():
        return begin()

    @roost.function(teardown=close, keep_alive_s=0, fork=False)
    def unforked():
        return begin()

    @roost.function(teardown=close_async, keep_alive_s=0)
    async def awaited():
        KEPT["loop"] = asyncio.get_running_loop()
        return begin()

    @roost.function(teardown=close_async, keep_alive_s=0, concurrency=4)
    async def shared():
        return await awaited()

    @roost.function(keep_alive_s=0)
    def write():
        KEPT["gzip"] = gzip.open(f"{{FOLDER}}/rows.gz", "wt")
        KEPT["gzip"].write("packed")
        KEPT["csv"] = csv.writer(open(f"{{FOLDER}}/rows.csv", "w"))
        KEPT["zip"] = zipfile.ZipFile(f"{{FOLDER}}/rows.zip", "w")
        KEPT["zip"].writestr("name", "zipped")
        atexit.register(KEPT["csv"].writerow, ["last", "row"])
        target = logging.FileHandler(f"{{FOLDER}}/log", delay=True)
        logging.getLogger().addHandler(logging.handlers.MemoryHandler(100, target=target))
        logging.warning("held back")
        return os.getpid()

    @roost.function(max_workers=1)
    def append(line, name=None, crashes=False):
        if crashes:
            os.kill(os.getpid(), 9)
        if name and name not in KEPT:
            KEPT[name] = open(f"{{FOLDER}}/{{name}}", "w")
        print(line, file=KEPT.get(name, AUDIT))

    def refuse():
        raise OSError("the pool is stuck")

    @roost.function(teardown=refuse, keep_alive_s=0)
    def failing():
        return begin()

    @roost.function(teardown=lambda: time.sleep(600), keep_alive_s=0)
    def hanging():
        return os.getpid()

    def lock():
        os.mkdir(f"{{FOLDER}}/lock")

    def unlock():
        time.sleep(0.2)
        os.rmdir(f"{{FOLDER}}/lock")

    @roost.function(setup=lock, teardown=unlock, keep_alive_s=0, max_workers=1)
    def exclusive():
        return os.getpid()

    def main():
        print("pid", plain.remote())
"""
STEPS = ["teardown", "thread", "atexit"]


def source(folder, keep_alive_s=0):
    return APP.format(folder=str(folder), keep_alive_s=keep_alive_s)


def steps(folder, pid):
    wait_for(lambda: not is_alive(pid))
    return (folder / f"{pid}.steps").read_text().split("\n")[:-1]


def value(server, function, **arguments):
    record = server.call(function, **arguments)
    assert record["status"] == "succeeded", record["error"]
    return record["result"]


def logs(server, record):
    return "".join(each["text"] for each in server.get(f"/v1/calls/{record['id']}/logs")["logs"])


@pytest.fixture(scope="module")
def folder(server):
    server.deploy(source(server.user.folder))
    return server.user.folder


@pytest.mark.parametrize("function", ["plain", "unforked", "awaited", "shared"])
def test_teardown_threads_and_exit_handlers_run_in_order(server, folder, function):
    assert steps(folder, value(server, f"app.{function}")) == STEPS


def test_whatever_is_still_open_is_completed(server, folder):
    steps(folder, value(server, "app.write"))
    assert gzip.decompress((folder / "rows.gz").read_bytes()) == b"packed"
    assert (folder / "rows.csv").read_text() == "last,row\n"
    assert (folder / "log").read_text() == "held back\n"
    with zipfile.ZipFile(folder / "rows.zip") as archive:
        assert archive.read("name") == b"zipped"


def test_objects_are_destroyed(server, tmp_path):
    app = f"""
        import os, roost

        class Session:
            def __del__(self, mkdir=os.mkdir):
                mkdir({str(tmp_path / "destroyed")!r})

        @roost.function(keep_alive_s=0)
        def keep():
            global SESSION
            SESSION = Session()
    """
    server.deploy(app, "objects")
    value(server, "objects.keep")
    wait_for((tmp_path / "destroyed").exists)


@pytest.mark.parametrize("name", [None, "opened-later"])
def test_a_kill_loses_no_line_of_an_earlier_call(server, folder, name):
    value(server, "app.append", line="-", name="other")
    for line in "abc":
        value(server, "app.append", line=line, name=name)
    assert server.call("app.append", line="d", crashes=True)["error"]["kind"] == "crash"
    assert (folder / (name or "audit")).read_text() == "a\nb\nc\n"


def test_a_failing_teardown_is_logged_and_the_rest_still_runs(server, folder):
    record = server.call("app.failing")
    assert steps(folder, record["result"]) == STEPS[1:]
    wait_for(lambda: "OSError: the pool is stuck" in logs(server, record))
    wait_for(lambda: "the pool is stuck" in server.log.read_text())


def test_a_capped_worker_starts_only_once_the_last_has_retired(server, folder):
    # The next worker's setup fails unless the last one's teardown has ended.
    first = value(server, "app.exclusive")
    wait_for(lambda: value(server, "app.exclusive") != first)


@pytest.mark.long
def test_a_worker_that_does_not_end_is_killed(server, folder):
    record = server.call("app.hanging")
    wait_for(lambda: not is_alive(record["result"]))
    wait_for(lambda: "killed 10 s after it began to retire" in logs(server, record))


@pytest.mark.long
def test_every_way_of_losing_a_worker_retires_it(user):
    server, folder = user.serve("--max-workers", 1), user.folder
    app = source(folder, keep_alive_s=600).replace(
        "600)\n    def other", '600, secrets=["KEY"])\n    def other'
    )
    user.roost("secret", "set", "KEY", stdin="first")
    server.deploy(app)
    ways = [
        lambda: value(server, "app.plain"),
        lambda: user.roost("secret", "set", "KEY", stdin="second"),
        lambda: server.deploy(app + "\n    # changed\n"),
        lambda: server.request("DELETE", "/v1/apps/app"),
    ]
    for lose in ways:
        pid = value(server, "app.other")
        lose()
        assert steps(folder, pid) == STEPS
    server.deploy(app)
    pid = value(server, "app.other")
    assert server.stop(signal.SIGTERM) == 0
    assert steps(folder, pid) == STEPS


@pytest.mark.long
@pytest.mark.parametrize("is_embedded", [True, False])
def test_a_run_returns_once_its_workers_have_retired(server, user, is_embedded):
    user = user if is_embedded else server.user
    app = source(user.folder, keep_alive_s=600).replace(
        'note("teardown")', 'time.sleep(0.3); note("teardown")'
    )
    _, pid, *_ = user.roost("run", user.write("run.py", app)).stdout.split()
    assert (user.folder / f"{pid}.steps").read_text().split() == STEPS


@pytest.mark.long
def test_a_teardown_can_make_calls_and_an_exit_handler_starts_no_chain_of_workers(server):
    app = """
        import atexit
        import roost

        @roost.function
        def report(who):
            print("from", who)

        @roost.function(teardown=lambda: report.remote("teardown"))
        def work(): ...

        atexit.register(lambda: report.remote("a handler"))

        def main():
            work.remote()
    """
    ran = server.user.roost("run", server.user.write("chain.py", app))
    assert sorted(ran.stdout.splitlines()) == ["from a handler", "from teardown"]
    assert "report was called remotely from a worker's exit handler" in ran.stderr


def test_inline_calls_each_teardown_once_at_its_end():
    events = []

    async def close():
        events.append("teardown")

    @roost.function(setup=lambda: events.append("setup"), teardown=close)
    def work():
        events.append("call")

    with roost.inline():
        work.remote()
        work.remote()
        assert events == ["setup", "call", "call"]
    assert events[3:] == ["teardown"]
