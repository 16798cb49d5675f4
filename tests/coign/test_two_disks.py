"""Planned runs whose client has another disk and time zone than the node."""

import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from harness import COMMAND, User, needs_two_cores
from roost.formats.splits import encode, read_plan, read_profile

UNSHARE = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
ZONE = "/usr/share/zoneinfo/Asia/Kathmandu"
PACKAGE = """
    import subprocess
    VERSION = subprocess.run(["cat", "note"], capture_output=True).stdout
"""
ROWS = "a row\n" * 100_000

pytestmark = [pytest.mark.long, needs_two_cores]


class Machines:
    """The node has `work/`. A mount puts `client/` in its place, or `both/` for plain Python."""

    def __init__(self, user):
        self.user = user
        user.write("client/traveller.py", Path(__file__).with_name("traveller.py").read_text())
        user.write("client/package/__init__.py", PACKAGE)
        user.write("client/package/plugin.py", "print('plugged in')")
        user.write("client/package/words", "some words")
        user.write("client/note", "the client's")
        (user.folder / "client/shortcut").symlink_to("far/data")
        user.write("client/alike", "a copy")
        user.write("work/alike", "a copy")
        user.write("client/unlike", "the client's")
        user.write("work/unlike", "stale")
        user.write("work/only_on_the_node.py", "")
        user.write("work/far/data/rows", ROWS)
        (user.folder / "work/far/data/back").symlink_to("../../note")
        shutil.copytree(user.folder / "client", user.folder / "both", symlinks=True)
        shutil.copytree(user.folder / "work/far", user.folder / "both/far", symlinks=True)

    def run(self, disk, *command, status=0):
        zone = f"mount --bind {ZONE} /etc/localtime"
        script = f'mount --bind {disk} work && cd work && {{ {zone} 2>&-; exec "$@"; }}'
        return self.user.roost(script, "sh", *command, command=UNSHARE, status=status)

    def planned(self, plan, *words, status=0):
        command = ("run", "--plan", f"../{plan}", "traveller.py", *words)
        return self.run("client", *COMMAND, *command, status=status)

    def profile(self, method):
        path = self.user.folder / f"{method}.profile"
        scenario = ("traveller.py", "reads_in_a_pool", method)
        self.run("both", *COMMAND, "split", "profile", "--profile", path, *scenario)
        return path


@cache
def can_report_openings():
    module = "roost.components.coign.native.seccomp"
    code = f"import os, {module}; {module}.start_holding([]); os._exit(0)"
    return subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("it needs a mount namespace")
    user = User(tmp_path_factory.mktemp("disks"))
    made = Machines(user)
    user.serve("--label", "disks")
    flags = ("--data", "work/far/data=disks", "--network", "1Mbit,1ms", "--out", "whole")
    user.roost("split", "plan", "--profile", made.profile("fork"), *flags)
    file = read_plan(user.folder / "whole")
    at_the_client = replace(file.plan, main_site="client", placements={}, creations={})
    (user.folder / "at-client").write_bytes(encode(replace(file, plan=at_the_client)))
    yield made
    user.close()


def test_a_pools_reads_and_the_code_count_and_a_program_that_an_import_starts_does_not(machines):
    plan = read_plan(machines.user.folder / "whole").plan
    assert plan.main_site == "disks"
    (run,) = read_profile(machines.profile("spawn")).runs
    (read_bytes,) = (each.size_bytes for each in run.files if each.path.endswith("/rows"))
    assert read_bytes == pytest.approx(len(ROWS), rel=0.01)
    assert run.code[1] > Path(__file__).with_name("traveller.py").stat().st_size
    assert plan.planned_s > run.code[1] * 8 / 1e6


@pytest.mark.parametrize(
    ("plan", "scenario"),
    [
        ("whole", "usual"),
        ("at-client", "usual"),
        ("whole", "reads_with_joblib"),
        ("at-client", "reads_with_joblib"),
        ("whole", "uses_right_files_in_c"),
    ],
)
def test_the_answer_is_plain_pythons(machines, plan, scenario):
    plain = machines.run("both", sys.executable, "traveller.py", scenario)
    ran = machines.planned(plan, scenario)
    assert (ran.stdout, ran.stderr) == (plain.stdout, plain.stderr)


