"""Planned runs whose client has another disk and time zone than the node."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from harness import COMMAND, User, needs_two_cores, wait_for
from roost.components.coign.native.syscalls import SYSCALLS
from roost.formats.splits import encode, read_plan, read_profile

UNSHARE = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
ZONE = "/usr/share/zoneinfo/Asia/Kathmandu"
PACKAGE = """
    import subprocess
    VERSION = subprocess.run(["cat", "note"], capture_output=True).stdout
"""
ROWS = "a row\n" * 100_000
DATA = ("--data", "work/far/data=disks")
# It takes the one listener that a process can have, as some container runtimes do.
WITHOUT_SECCOMP = """
import os, sys
from roost.components.coign.native.seccomp import start_holding
os.set_inheritable(start_holding([]), True)
os.execv(sys.argv[1], sys.argv[1:])
"""

pytestmark = [pytest.mark.long, needs_two_cores]


@cache
def has_seccomp():
    command = [sys.executable, "-c", WITHOUT_SECCOMP, shutil.which("true")]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


class Machines:
    """The node has `work/`. A mount puts `client/` in its place, or `both/` for plain Python."""

    def __init__(self, user):
        self.user, self.folder = user, user.folder

    def fill(self, *, is_node_stale=True):
        user, folder = self.user, self.folder
        for disk in ("client", "work", "both"):
            shutil.rmtree(folder / disk, ignore_errors=True)
        for script in ("traveller.py", "outsider.py"):
            user.write(f"client/{script}", Path(__file__).with_name(script).read_text())
        user.write("client/package/__init__.py", PACKAGE)
        user.write("client/package/plugin.py", "print('plugged in')")
        user.write("client/package/words", "some words")
        user.write("client/note", "the client's")
        (folder / "client/shortcut").symlink_to("far/data")
        user.write("client/alike", "a copy")
        user.write("work/alike", "a copy")
        user.write("client/unlike", "the client's")
        if is_node_stale:
            user.write("work/unlike", "stale")
            user.write("work/only_on_the_node.py", "")
        user.write("work/far/data/rows", ROWS)
        (folder / "work/far/data/back").symlink_to("../../note")
        with closing(sqlite3.connect(folder / "work/far/data/base")) as base, base:
            base.execute("create table t as select 42")
        shutil.copytree(folder / "client", folder / "both", symlinks=True)
        shutil.copytree(folder / "work/far", folder / "both/far", symlinks=True)

    def files(self, disk, within="."):
        paths = (self.folder / disk / within).rglob("*")
        return {
            str(path.relative_to(self.folder / disk)): path.is_file() and path.read_bytes()
            for path in paths
            if "__pycache__" not in path.parts and not path.is_symlink()
        }

    def run(self, disk, *command, status=0):
        zone = f"mount --bind {ZONE} /etc/localtime"
        script = f'mount --bind {disk} work && cd work && {{ {zone} 2>&-; exec "$@"; }}'
        return self.user.roost(script, "sh", *command, command=UNSHARE, status=status)

    def planned(self, script, plan, *words, status=0, prefix=()):
        command = ("run", "--plan", f"../{script}-{plan}", f"{script}.py", *words)
        return self.run("client", *prefix, *COMMAND, *command, status=status)

    def profile(self, script, *words):
        path = self.folder / "-".join((script, *words)).replace("/", "-")
        self.run("both", *COMMAND, "split", "profile", "--profile", path, f"{script}.py", *words)
        return path

    def plan(self, profile, name, *flags):
        flags = ("--profile", profile, "--network", "1Mbit,1ms", "--out", name, *flags)
        self.user.roost("split", "plan", *flags)
        return read_plan(self.folder / name).plan

    def in_one_piece(self, name, new_name, site="client"):
        file = read_plan(self.folder / name)
        plan = replace(file.plan, main_site=site, placements={}, creations={}, functions={})
        (self.folder / new_name).write_bytes(encode(replace(file, plan=plan)))

    def compare(self, script, plan, scenario):
        plain = self.run("both", sys.executable, f"{script}.py", scenario)
        ran = self.planned(script, plan, scenario)
        assert (ran.stdout, ran.stderr) == (plain.stdout, plain.stderr)
        on_node, wanted = self.files("work", "far/data"), self.files("both")
        assert on_node == {name: each for name, each in wanted.items() if name[:9] == "far/data/"}
        return {name: each for name, each in wanted.items() if not name.startswith("far")}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("it needs a mount namespace")
    if not has_seccomp():
        pytest.skip("it needs seccomp's user notification")
    user = User(tmp_path_factory.mktemp("disks"))
    (made := Machines(user)).fill()
    user.serve("--label", "disks")
    profile = made.profile("traveller", "reads_in_a_pool", "fork")
    made.plan(profile, "traveller-whole", *DATA)
    made.plan(profile, "traveller-storage", "--storage", "disks", "--at", "main=disks")
    profile = made.profile("outsider", "profiled")
    made.plan(profile, "outsider-allowed", *DATA, "--at", "main=disks")
    made.plan(profile, "outsider-cut", *DATA, "--at", "main=client")
    made.in_one_piece("traveller-whole", "traveller-client")
    made.in_one_piece("traveller-storage", "traveller-storage-client")
    made.plan(profile, "outsider-storage", "--storage", "disks", "--at", "main=disks")
    made.in_one_piece("outsider-storage", "outsider-storage-client")
    made.in_one_piece("outsider-cut", "outsider-client")
    made.in_one_piece("outsider-cut", "outsider-whole", "disks")
    yield made
    user.close()


@pytest.fixture
def machines(cluster):
    cluster.fill()
    return cluster


def test_a_pools_reads_and_the_code_count_and_a_program_that_an_import_starts_does_not(machines):
    plan = read_plan(machines.folder / "traveller-whole").plan
    assert plan.main_site == "disks"
    (run,) = read_profile(machines.profile("traveller", "reads_in_a_pool", "spawn")).runs
    (read_bytes,) = (each.size_bytes for each in run.files if each.path.endswith("/rows"))
    assert read_bytes == pytest.approx(len(ROWS), rel=0.01)
    assert run.code[1] > Path(__file__).with_name("traveller.py").stat().st_size
    assert plan.planned_s > run.code[1] * 8 / 1e6


@pytest.mark.parametrize("plan", ["whole", "client"])
@pytest.mark.parametrize("scenario", ["usual", "reads_with_joblib"])
def test_the_answer_is_plain_pythons(machines, plan, scenario):
    assert machines.compare("traveller", plan, scenario) == machines.files("client")


@pytest.mark.parametrize("plan", ["storage", "storage-client"])
@pytest.mark.parametrize(
    ("script", "scenario"), [("traveller", "overlaid"), ("outsider", "starts_a_shell_over_copies")]
)
def test_what_the_storage_node_lacks_is_the_clients(machines, plan, script, scenario):
    machines.fill(is_node_stale=False)
    assert machines.compare(script, plan, scenario) == machines.files("client")


@pytest.mark.parametrize(
    ("script", "plan", "scenario"),
    [
        ("traveller", "whole", "follows_links"),
        ("traveller", "client", "follows_links"),
        ("outsider", "client", "reads"),
    ],
)
def test_the_clients_stale_copy_of_the_data_is_never_read(machines, script, plan, scenario):
    machines.user.write("client/far/data/rows", "stale")
    machines.compare(script, plan, scenario)


def test_what_native_code_reads_decides_the_plan(machines):
    cut = read_plan(machines.folder / "outsider-cut").plan
    assert cut.functions == {"outsider:work()": "disks"}
    assert cut.baseline_s == pytest.approx(len(ROWS) * 8 / 1e6, rel=0.05)


@pytest.mark.parametrize(
    ("scenario", "need"),
    [
        (["starts_a_program_in_c"], "it starts another program"),
        (["connects_in_c"], "it uses the network"),
        (["maps_for_writing"], "it maps .*/work/note"),
        (["changes_in_place", "note"], "native code changes .*/work/note in place"),
    ],
)
def test_what_only_the_client_can_do_for_native_code_keeps_it_there(machines, scenario, need):
    plan = machines.plan(machines.profile("outsider", *scenario), "needy", *DATA)
    held = [each for each in plan.placements.values() if re.fullmatch(need, each.stays or "")]
    assert [plan.main_site, *(each.site for each in held)] == ["client", "client"]


def test_a_script_goes_to_the_file_that_native_code_changes_in_place(machines):
    # It has no parts, and prints more than it reads.
    source = """
        import ctypes, os
        os.write(ctypes.CDLL(None).open(b"far/data/rows", os.O_WRONLY), b"A")
        if __name__ == "__main__":
            print("a row" * 200_000)
    """
    machines.user.write("both/patcher.py", source)
    profile = machines.profile("patcher")
    assert machines.plan(profile, "needy", *DATA).main_site == "disks"
    (note, *_) = machines.plan(profile, "needy", *DATA, "--at", "main=client").notes
    assert re.match("main is not on disks, although native code changes .*rows in place", note)


@pytest.mark.parametrize(
    ("plan", "scenario"),
    [
        *((plan, each) for plan in ("whole", "cut", "client") for each in ("reads", "writes")),
        ("whole", "uses_temporary_files"),
        ("cut", "uses_temporary_files"),
        ("whole", "reads_in_a_pool"),
        ("client", "reads_in_a_pool"),
        ("whole", "leaves_a_file_open"),
        ("client", "leaves_a_file_open"),
        ("allowed", "starts_a_shell"),
        ("client", "starts_a_shell"),
        ("allowed", "shares_files_with_a_shell"),
        ("client", "shares_files_with_a_shell"),
        ("client", "looks_amid_signals"),
    ],
)
def test_native_code_has_the_files_that_python_has(machines, plan, scenario):
    assert machines.compare("outsider", plan, scenario) == machines.files("client")
    assert (machines.folder / "work/unlike").read_text() == "stale"


@pytest.mark.parametrize(
    ("plan", "scenario", "cause"),
    [
        ("whole", "changes_in_place note", "work/note in place, and that file is the client's"),
        ("client", "changes_in_place far/data/rows", "rows in place, and that file is on node-1"),
        ("cut", "changes_what_c_has_open note", "has a copy of .*/work/note open"),
        ("cut", "leaves_a_file_open", "still has .*/work/unclosed open"),
        ("whole", "starts_a_program_in_c", "native code starts another program on node-1"),
        ("whole", "reads_input_in_c", "native code on node-1 opens /dev/stdin"),
        ("cut", "connects_in_c", "native code uses the network on node-1"),
    ],
)
def test_what_no_copy_can_serve_stops_the_program(machines, plan, scenario, cause):
    ran = machines.planned("outsider", plan, *scenario.split(), status=1)
    assert re.search(cause, ran.stderr)
    if "in_place" in scenario:
        assert (machines.folder / "client/note").read_text() == "the client's"
        assert (machines.folder / "work/far/data/rows").read_text() == ROWS


def test_no_walk_reaches_the_real_files_by_way_of_their_copies(machines):
    (folder := machines.folder / "temporary").mkdir()
    prefix = ("env", f"TMPDIR={folder}")
    ran = machines.planned("outsider", "client", "walks_temporary_folder", prefix=prefix)
    assert "/root/" not in ran.stdout.replace(str(folder), "")
    assert "Permission denied" in ran.stderr
    assert not any(folder.iterdir())


def test_a_program_that_outlives_the_run_can_still_use_files(machines):
    os.mkfifo(machines.folder / "go")
    machines.planned("outsider", "client", "leaves_a_program_running")
    (machines.folder / "go").write_text("on")
    went = machines.folder / "went"
    wait_for(lambda: went.exists() and went.read_text() == "on")


def test_without_a_guard_only_pure_python_runs(machines):
    prefix = (sys.executable, "-c", WITHOUT_SECCOMP)
    ran = machines.planned("traveller", "client", "follows_links", prefix=prefix)
    assert ran.stdout.split() == [str(len(ROWS)), "12", "True"]
    ran = machines.planned("traveller", "client", "modules", prefix=prefix, status=1)
    assert "starts another program, and Roost cannot check its files" in ran.stderr


@pytest.mark.parametrize(
    ("column", "header"), [(0, "x86_64-linux-gnu/asm/unistd_64.h"), (1, "asm-generic/unistd.h")]
)
def test_the_system_calls_numbers_are_the_kernels(column, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip("it needs the kernel's headers")
    numbers = dict(re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", path.read_text()))
    numbers.setdefault("newfstatat", numbers.get("fstatat"))
    known = {name: int(numbers[name]) for name in SYSCALLS if name in numbers}
    assert len(known) > 30
    assert known == {name: SYSCALLS[name].numbers[column] for name in known}
