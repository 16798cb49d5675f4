"""Small programs give the same results, exceptions, output and files as they do in plain Python.

To add one, put a file in programs/. It does not import Roost, and it defines:

- `run(value)`, which may be `async def`, and `INPUTS`, a list of the values to call it with;
- optionally `FILES`, the texts that its working directory starts with. Hidden files that it writes
  there are not compared;
- optionally a class `Subject`. A process's one instance is then the first argument of `run`, and it
  is that which moves;
- `IS_A_SCRIPT = True` if a call leaves its process unfit for another. Plain Python then starts anew
  for each call, also where Roost reuses a worker;
- `MAY_NOT_BE`, a list of the ways that Roost may decline: "forked" and "moved" if `explain` says
  why, and "reused" if it retires the worker after every call.
"""

import ast
import functools
import json
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from harness import COMMAND, is_alive, wait_for

HERE = Path(__file__).parent
NAMES = sorted(path.stem for path in (HERE / "programs").glob("*.py"))

pytestmark = pytest.mark.long


class Run:
    """One or more processes in a new working directory, and all that they leave."""

    def __init__(self, program):
        self._folder = Path(tempfile.mkdtemp(dir=program.folder))
        self._notes = self._folder.with_suffix(".notes")
        self._env = program.env | {"COMPARISON_NOTES": str(self._notes), "SHOP": "the corner"}
        # It would hide what is lost or repeated in a buffer.
        self._env.pop("PYTHONUNBUFFERED", None)
        self._stdout = self._stderr = b""
        for name, text in program.setting("FILES", {}).items():
            (self._folder / name).write_text(text, encoding="utf-8")

    def execute(self, *command):
        done = subprocess.run(
            list(map(str, command)), cwd=self._folder, env=self._env, input=b"", capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        self._stdout += done.stdout
        self._stderr += done.stderr
        # A worker writes its last files as it exits.
        wait_for(lambda: not any(map(is_alive, self.notes["pid"])))
        return self

    @property
    def notes(self):
        notes = defaultdict(list)
        for kind, value in map(json.loads, self._notes.read_text().splitlines()):
            notes[kind].append(value)
        return notes

    def assert_equals(self, plain):
        assert self.notes["outcome"] == plain.notes["outcome"]
        assert self._stdout.decode() == plain._stdout.decode()
        assert self._stderr.decode() == plain._stderr.decode()
        assert self._files() == plain._files()

    def _files(self):
        paths = {str(path.relative_to(self._folder)): path for path in self._folder.rglob("*")}
        return {
            name: (oct(path.stat().st_mode), path.is_file() and path.read_bytes())
            for name, path in paths.items()
            if not name.startswith(".")
        }


class Program:
    def __init__(self, name, folder, env):
        self.folder, self.env = folder, env
        self._code = folder / "code"
        self._code.mkdir()
        source = shutil.copy(HERE / "programs" / f"{name}.py", self._code / "program.py")
        for helper in ("observing.py", "compared_app.py"):
            shutil.copy(HERE / helper, self._code)
        # Read, since importing it would change the test's own process.
        self._settings = {
            ast.unparse(node.targets[0]): node.value
            for node in ast.parse(source.read_bytes()).body
            if isinstance(node, ast.Assign)
        }
        self.calls = len(self._settings["INPUTS"].elts)

    def setting(self, name, default):
        return ast.literal_eval(self._settings[name]) if name in self._settings else default

    def may_not_be(self, way):
        return way in self.setting("MAY_NOT_BE", [])

    def through_roost(self, way):
        return Run(self).execute(*COMMAND, "run", self._code / "compared_app.py", way)

    def plain(self, *processes):
        """Each of `processes` has the indexes of the calls that one process makes."""
        run = Run(self)
        for indexes in processes:
            run.execute(sys.executable, self._code / "observing.py", *indexes)
        assert len(run.notes["outcome"]) == self.calls
        return run

    @functools.cached_property
    def in_new_processes(self):
        return self.plain(*([index] for index in range(self.calls)))

    @functools.cached_property
    def in_one_process(self):
        return self.plain(range(self.calls))

    @property
    def as_on_one_worker(self):
        """A worker keeps what a program means to keep, and nothing that a script leaves behind."""
        return self.in_new_processes if self.setting("IS_A_SCRIPT", False) else self.in_one_process


@pytest.fixture(scope="module", params=NAMES)
def program(request, server, tmp_path_factory):
    return Program(request.param, tmp_path_factory.mktemp(request.param), server.user.env)


def explanations(server, run):
    return [server.get(f"/v1/calls/{call}/explain") for call in run.notes["call"]]


def starts(explained):
    return [each["call"]["start"] for each in explained]


def test_cold(server, program):
    run = program.through_roost("cold")
    run.assert_equals(program.in_new_processes)
    assert starts(explanations(server, run)) == ["cold"] * program.calls


def test_forked(server, program):
    run = program.through_roost("forked")
    run.assert_equals(program.in_new_processes)
    explained = explanations(server, run)
    if starts(explained) != ["fork"] * program.calls:
        assert program.may_not_be("forked"), explained
        assert starts(explained) == ["cold"] * program.calls
        assert all("cannot be forked: " in each["start_reason"] for each in explained)


def test_reused(server, program):
    run = program.through_roost("reused")
    run.assert_equals(program.as_on_one_worker)
    later_starts = starts(explanations(server, run))[1:]
    if program.may_not_be("reused"):
        assert "warm" not in later_starts
        assert len(set(run.notes["pid"])) == program.calls
    else:
        assert later_starts == ["warm"] * (program.calls - 1)
        assert len(set(run.notes["pid"])) == 1


def test_fused(server, program):
    run = program.through_roost("fused")
    run.assert_equals(program.as_on_one_worker)
    callers = [each["cores"]["fused_into"] for each in explanations(server, run)]
    assert callers == ["compared_app.caller"] * program.calls


def test_moved(server, program):
    run = program.through_roost("unmoved" if program.may_not_be("moved") else "moved")
    run.assert_equals(program.in_one_process)
    (host,) = run.notes["call"]
    assert server.final(host)["node"] == "node-1"
    if program.may_not_be("moved"):
        (staying,) = explanations(server, run)[0]["staying"]
        assert staying["name"] == "Mobile" and "observing" not in staying["reason"]
    else:
        assert run.notes["site"] == ["client"] + ["node-1"] * (program.calls - 1)
