"""`roost run`, on a running server and on its own."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness import is_alive, wait_for

PRINTER = """
    import dataclasses, sys
    import roost

    @dataclasses.dataclass
    class Box:
        value: int

    class Odd(Exception):
        pass

    @roost.function
    def double(box):
        print("doubling", box.value)
        print("careful", file=sys.stderr)
        print("no newline ", end="")
        return Box(2 * box.value)

    @roost.function
    async def outer(box):
        return double.options(retries=1).remote(box)

    @roost.function
    def check(n):
        if n % 2:
            raise Odd(n)

    def main(count: int = 1):
        for n in range(count):
            print(outer.remote(Box(n)))
        try:
            check.remote(1)
        except Odd as odd:
            print("caught", odd)
        check.spawn(3)
        return Box(count)

    if __name__ == "__main__":
        raise SystemExit("never run as a script")
"""

WAITER = """
    import os, time
    import roost

    @roost.function
    def hold(until):
        print(os.getpid())
        while not os.path.exists(until):
            time.sleep(0.01)
        return until

    def main(until):
        return hold.remote(until)
"""


def processes_in(folder):
    """Those that work in the folder or name it, as a run's server, zygotes and workers do."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command = (process / "cmdline").read_bytes()
            if bytes(folder) in command or (process / "cwd").readlink().is_relative_to(folder):
                found.append(command)
        except OSError:
            continue
    return found


def test_prints_come_before_results_and_classes_are_mains_own(server):
    done = server.user.roost("run", server.user.write("printer.py", PRINTER), "--count", 10)
    calls = "".join(f"doubling {n}\nno newline Box(value={2 * n})\n" for n in range(10))
    assert done.stdout == f"{calls}caught 1\nBox(value=10)\n"
    assert done.stderr.startswith("careful\n" * 10)
    assert re.search(r"the spawned call \w+ failed: printer.Odd: 3", done.stderr)


def test_an_edit_that_keeps_the_files_size_and_second_takes_effect(server):
    # A time in the future stands for two edits within the second of the first run.
    edited_at = time.time() + 600
    for n in range(2):
        source = f"import roost\n@roost.function\ndef f(): pass\ndef main(): print({n})"
        os.utime(path := server.user.write("edited.py", source), (edited_at, edited_at))
        assert server.user.roost("run", path).stdout == f"{n}\n"


def test_with_json_standard_output_is_one_document(server):
    done = server.user.roost("run", "--json", "--profiles", server.user.write("j.py", PRINTER))
    document = json.loads(done.stdout)
    assert (document["app"], document["result"]) == ("j", {"value": 1})
    assert [each["profile"]["calls"] for each in document["functions"]] == [2, 1, 1]
    assert "doubling 0" in done.stderr


def test_an_uncaught_error_shows_only_the_users_frames_and_its_input(server):
    source = """
        import roost

        @roost.function
        def invert(n):
            return 1 / n

        def main():
            list(invert.map([1, 0]))
    """
    path = server.user.write("inverse.py", source)
    said = server.user.roost("run", path, status=1).stderr
    frames = re.findall(r'File "(.*)", line (\d+), in (\w+)', said)
    assert frames == [(str(path), "6", "invert"), (str(path), "9", "main")]
    assert "ZeroDivisionError: division by zero\nfrom inverse.invert.map, input 1: 0\n" in said


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("async def main(): raise SystemExit(len(sys.argv) + 4)", 6, ""),
        ("def main(n: int): pass", 2, "n must be of type int, not 'word'"),
        ("def main(): pass\nf.remote()", 1, "move the call into main()"),
    ],
)
def test_exit_status(server, source, status, said):
    path = server.user.write("s.py", f"import sys, roost\n@roost.function\ndef f(): pass\n{source}")
    assert said in server.user.roost("run", path, "word", status=status).stderr


def test_a_run_leaves_the_deployed_app_of_its_name_alone(server):
    source = "import roost\n@roost.function\ndef f(): return {!r}\n"
    version = server.deploy(source.format("deployed"))["version"]
    main = "def main(): print(f.remote(), roost.Function.lookup('app.f').remote())"
    path = server.user.write("app.py", source.format("draft") + main)
    assert server.user.roost("run", path).stdout == "draft deployed\n"
    record = server.call("app.f")
    assert (record["result"], record["version"]) == ("deployed", version)


def test_a_folder_runs_and_deploys_with_its_packages_and_data(server):
    user = server.user
    user.write("site/words/__init__.py", "")
    user.write("site/words/list.txt", "a b c")
    user.write(
        "site/words/count.py",
        """
        from pathlib import Path
        import roost

        @roost.function
        def count(path=Path(__file__).with_name("list.txt")):
            return len(Path(path).read_text().split())
        """,
    )
    main = (
        "from words.count import count\ndef main(path): print(count.remote(), count.remote(path))"
    )
    user.write("site/__main__.py", main)
    assert user.roost("run", "site/", user.write("here.txt", "d e").name).stdout == "3 2\n"
    assert user.json("deploy", "site")["functions"] == ["site.count"]
    assert server.call("site.count")["result"] == 3


def test_two_runs_share_an_embedded_server_that_outlives_the_first_and_not_the_last(user):
    path = user.write("app.py", WAITER)
    runs = {name: user.start("run", path, name) for name in ("first", "second")}
    workers = [int(run.stdout.readline()) for run in runs.values()]
    assert len(processes_in(user.folder)) > 4
    for name, run in runs.items():
        user.write(name, "")
        assert (run.stdout.read(), run.wait(60)) == (f"{name}\n", 0)
    wait_for(lambda: not processes_in(user.folder) and not any(map(is_alive, workers)))
    assert [each["status"] for each in user.json("calls")["calls"]] == ["succeeded"] * 2


@pytest.mark.parametrize(("sign", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_nothing_is_left_running_after_an_interrupted_run(user, sign, status):
    run = user.start("run", user.write("app.py", WAITER), "never")
    worker = int(run.stdout.readline())
    run.send_signal(sign)
    assert run.wait(60) == status
    wait_for(lambda: not processes_in(user.folder) and not is_alive(worker))
    assert "Traceback" not in run.stderr.read()
