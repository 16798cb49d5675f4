"""Two versions that write by one name between two passes lose nothing."""

import os
import sqlite3
from contextlib import closing

import pytest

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
