"""What a deployed function writes in its working directory stays on its node until `undeploy`."""

import signal
import sqlite3
import sys
import textwrap
from contextlib import closing

import pytest

from dockerd import Dockerd
from harness import wait_for
from runtime.support import deploy, files_holding, result, try_deploy, write_app

pytestmark = pytest.mark.long

APP = """
    import shutil, sqlite3
    from pathlib import Path

    @roost.function
    def run(code):
        scope = dict(globals())
        exec(code, scope)
        return scope.get("result")
"""


def write_version(user, **files):
    for old in user.folder.glob("app/*.txt"):
        old.unlink()
    for name, text in files.items():
        user.write(f"app/{name}.txt", text)
    return write_app(user, "app/app", APP).parent


def run(server, code):
    return result(server.call("app.run", code=textwrap.dedent(code)))


def texts(server):
    code = "result = {str(p): p.read_text() for p in Path().rglob('*.txt') if p.exists()}"
    return run(server, code)


@pytest.fixture(params=["process", "docker"])
def flags(request, user):
    if request.param == "process":
        yield ()
        return
    request.getfixturevalue("network")
    with Dockerd() as engine:
        engine.make_image("python:{}.{}-slim".format(*sys.version_info))
        user.env["DOCKER_HOST"] = f"unix://{engine.socket}"
        yield ("--sandbox", "docker", "--keep-alive-s", 600)
        user.close()


def test_written_files_outlast_deploys_rollbacks_and_restarts(user, flags):
    server = user.serve(*flags)
    deploy(server, write_version(user, own="first", dropped="old"))
    run(server, "Path('out').mkdir(); Path('out/report.txt').write_text('written'.upper())")
    run(server, "Path('taken.txt').write_text('written'.upper())")
    written = {"out/report.txt": "WRITTEN", "taken.txt": "WRITTEN"}

    deploy(server, write_version(user, own="second", taken="shipped"))
    assert texts(server) == written | {"own.txt": "second", "taken.txt": "shipped"}
    broken = write_version(user)
    user.write("app/app.py", "import roost\n1 / 0\n@roost.function\ndef f(): pass")
    assert try_deploy(server, broken).status == 422

    assert server.request("POST", "/v1/apps/app/rollback").status == 200
    first = written | {"own.txt": "first", "dropped.txt": "old"}
    wait_for(lambda: texts(server) == first)
    server.stop(signal.SIGKILL)
    server = user.serve(*flags)
    assert texts(server) == first

    assert server.request("DELETE", "/v1/apps/app").status == 200
    deploy(server, write_version(user))
    assert texts(server) == {}
    wait_for(lambda: not files_holding(user.home / "nodes", "WRITTEN"))


def test_changes_to_shipped_files_stay_unless_a_version_ships_other_content(user):
    def ship(number, **files):
        folder = write_version(user, **files)
        (folder / "db").unlink(missing_ok=True)
        with closing(sqlite3.connect(folder / "db")) as db:
            db.executescript(f"pragma journal_mode=wal; create table t as select {number} n")
        deploy(server, folder)

    def state():
        code = "result = [n for n, in sqlite3.connect('db').execute('select n from t')]"
        return texts(server), run(server, code)

    # The connection stays open, so the row is only in the database's journal.
    change = """
        with open('seed.txt', 'a') as seed: seed.write('+')
        sys.db = sqlite3.connect('db', isolation_level=None)
        sys.db.execute('insert into t values (0)')
    """
    server = user.serve()
    ship(1, seed="a", used="a")
    run(server, change)
    run(server, "os.remove('used.txt')")
    server.stop(signal.SIGKILL)
    server = user.serve()
    assert state() == ({"seed.txt": "a+"}, [1, 0])
    ship(1, seed="a", used="a", new="a")
    assert state() == ({"seed.txt": "a+", "new.txt": "a"}, [1, 0])
    ship(1)
    assert state() == ({"seed.txt": "a+"}, [1, 0])

    ship(2, seed="b")
    assert state() == ({"seed.txt": "b"}, [2])
    run(server, change)
    server.stop()
    server = user.serve()
    assert state() == ({"seed.txt": "b+"}, [2, 0])
    ship(1, seed="a")
    assert state() == ({"seed.txt": "a+"}, [1, 0])
    assert server.request("POST", "/v1/apps/app/rollback").status == 200
    assert state() == ({"seed.txt": "b+"}, [2, 0])


def test_two_versions_at_once_share_what_they_write_and_read_their_own(user, gate):
    server = user.serve()
    deploy(server, write_version(user, own="first"))
    run(server, "for name in 'log gone moved out'.split(): Path(name + '.txt').write_text('a')")
    run(server, "sqlite3.connect('db', isolation_level=None).execute('create table t (n)')")
    code = f"""
        wait_at({gate!r})
        Path('late.txt').write_text('late')
        result = Path('own.txt').read_text(), Path('log.txt').read_text()
    """
    old = server.spawn("app.run", code=textwrap.dedent(code))
    gate.reached()
    deploy(server, write_version(user, own="second"))
    outside = user.folder / "outside.txt"
    code = f"""
        shutil.move('out.txt', {str(outside)!r})
        with open('log.txt', 'a') as log: log.write('b')
        os.remove('gone.txt')
        os.rename('moved.txt', 'renamed.txt')
        sys.db = sqlite3.connect('db', isolation_level=None)
        sys.db.execute('insert into t values (1)')
    """
    run(server, code)
    gate.open()
    assert result(server.final(old)) == ["first", "ab"]

    wait_for(lambda: run(server, "result = not any(p.is_symlink() for p in Path().iterdir())"))
    expected = {"own.txt": "second", "log.txt": "ab", "renamed.txt": "a", "late.txt": "late"}
    wait_for(lambda: texts(server) == expected)
    code = "result = sys.db.execute('insert into t values (2) returning n').fetchall()"
    assert run(server, code) == [[2]]
    assert outside.read_text() == "a" and not outside.is_symlink()


def test_a_node_that_was_away_at_an_undeploy_deletes_the_files_when_it_returns(machines):
    server = machines.serve("server")
    node = machines.join(server, "node")
    deploy(server, write_version(server.user))
    run(server, "Path('report.txt').write_text('written'.upper())")
    node.terminate()
    node.wait(60)
    home = machines.user("node").home
    assert files_holding(home, "WRITTEN")
    assert server.request("DELETE", "/v1/apps/app").status == 200
    machines.joined("node", machines.start_node("node"))
    wait_for(lambda: not files_holding(home, "WRITTEN"))
