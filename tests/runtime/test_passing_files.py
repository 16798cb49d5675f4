"""Files pass between two versions, and nothing is lost, whenever each of them writes."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from harness import wait_for
from roost.invoker.apps.written import Folder, pass_on


@pytest.fixture
def versions(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "shipped").write_text("a")
        os.utime(tmp_path / name / "shipped", (1, 1))
    return [Folder.record(tmp_path / name, ".") for name in ("old", "new")]


def texts(folder, name):
    return [path.read_text() for path in sorted(folder.cwd.glob(f"{name}*"))]


@pytest.mark.parametrize("name", ["created", "shipped"])
@pytest.mark.parametrize("is_old_loaded", [True, False])
def test_the_earlier_of_two_independent_files_is_kept_beside_the_later(
    versions, name, is_old_loaded
):
    old, new = versions
    for second, folder in enumerate(versions, 10):
        (folder.cwd / name).write_text(folder.root.name)
        os.utime(folder.cwd / name, (second, second))
    for _ in range(2):
        pass_on(versions, []) if is_old_loaded else pass_on([new], [old])
        assert texts(new, name) == texts(old, name) == ["new", "old"]
        if not is_old_loaded:
            break


def test_a_shared_file_that_is_replaced_leaves_no_copy(versions):
    old, new = versions
    (old.cwd / "report").write_text("old")
    os.utime(old.cwd / "report", (10, 10))
    pass_on(versions, [])
    (new.cwd / "draft").write_text("new")
    (new.cwd / "draft").replace(new.cwd / "report")
    pass_on(versions, [])
    assert texts(old, "report") == texts(new, "report") == ["new"]


def test_both_databases_keep_the_rows_in_their_journals(versions):
    open_ones = [sqlite3.connect(each.cwd / "db", isolation_level=None) for each in versions]
    for number, db in enumerate(open_ones):
        db.executescript(f"pragma journal_mode=wal; create table t as select {number} n")
    pass_on(versions, [])
    rows = []
    for path in [versions[1].cwd / "db", *versions[1].cwd.glob("db.conflict-????????")]:
        with closing(sqlite3.connect(path)) as db:
            rows += db.execute("select n from t")
    assert sorted(rows) == [(0,), (1,)]
    for db in open_ones:
        db.close()


def connect_through_link(versions, mode):
    """A connection that the new version has to the old one's database, by the old one's path."""
    with closing(sqlite3.connect(versions[0].cwd / "db")) as db:
        db.executescript(f"pragma journal_mode={mode}; create table t (n)")
    pass_on(versions, [])
    db = sqlite3.connect(versions[1].cwd / "db", isolation_level=None)
    db.execute("pragma synchronous=off")
    return db


EXECUTOR = """
for line in sys.stdin:
    for statement in line.split(";"):
        db.execute(statement)
    print("done", flush=True)
"""
WRITER = """
rows = 0
while not select.select([0], [], [], 0.001)[0]:
    rows += db.execute("insert into t values (1)").rowcount
    print(rows, flush=True)
"""


def start(program, folder):
    """Run a program on the folder's database. Its locks count only in a process of its own."""
    connect = (
        "import select, sqlite3, sys\n"
        "db = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)\n"
        "db.execute('pragma synchronous=off')"
    )
    command = [sys.executable, "-c", connect + program, folder.cwd / "db"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def count_rows(folder):
    assert not (folder.cwd / "db").is_symlink()
    with closing(sqlite3.connect(folder.cwd / "db")) as db:
        return db.execute("select count(*) from t").fetchone()[0]


def test_a_database_is_not_moved_from_under_a_transaction(versions):
    old, new = versions
    connect_through_link(versions, "delete").close()
    with start(EXECUTOR, new) as other:

        def execute(statement):
            print(statement, file=other.stdin, flush=True)
            assert other.stdout.readline() == "done\n"

        execute("begin; insert into t values (1)")
        assert pass_on([new], [old]) == [old] and old.has_busy_database
        execute("commit")
        assert pass_on([new], [old]) == []
        execute("insert into t values (2)")
    assert count_rows(new) == 2


def test_a_connection_outlasts_a_move_from_a_folder_that_stays(versions):
    old, new = versions
    (old.cwd / "shipped").write_text("changed")
    new.bases["shipped"] = b"other content"
    with closing(connect_through_link(versions, "delete")) as db:
        for number in range(2):
            assert pass_on([new], [old]) == [old]
            db.execute("insert into t values (?)", (number,))
    assert count_rows(new) == 2


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_process_that_keeps_writing_loses_no_row_to_a_move(versions, mode):
    old, new = versions
    for number in range(300):
        (old.cwd / f"other-{number}").touch()
    connect_through_link(versions, mode).close()
    with start(WRITER, new) as writer:
        first = writer.stdout.readline()
        wait_for(lambda: not pass_on([new], [old]))
        rows = int((first + writer.communicate()[0]).split()[-1])
    assert writer.returncode == 0 and count_rows(new) == rows
