"""No call inherits what another left in its process, and what was kept on purpose stays."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import User, is_alive, wait_for

CHANGES = [
    "os.chdir('/')",
    "with tempfile.TemporaryDirectory() as folder: os.chdir(folder)",
    "sys.stdin = sys.stdout = sys.stderr = io.StringIO()",
    "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
    "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
    "sys.stdout = open(1, 'w')",
    "sys.stdin.close(); sys.stdout.close(); sys.stderr.close()",
    "del sys.stdout",
    "os.closerange(0, 3)",
    "os.dup2(os.open(os.devnull, os.O_WRONLY), 1); os.set_blocking(2, False)",
    "signal.signal(signal.SIGALRM, print); signal.alarm(600)",
    "signal.signal(signal.SIGCHLD, signal.SIG_IGN); signal.setitimer(signal.ITIMER_PROF, 600)",
    "signal.pthread_sigmask(signal.SIG_BLOCK, [15]); signal.raise_signal(15)",
    "os.environ.clear(); os.environ.update(TZ='EST5', NEW='1'); time.tzset()",
    "sys.path.insert(0, '/'); sys.argv = ['tool', '--help']",
    "os.umask(0o777); os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); os.nice(1)",
    "resource.setrlimit(7, (99, resource.getrlimit(7)[1])); resource.setrlimit(4, (0, 0))",
    "sys.setrecursionlimit(200); gc.disable(); sys.set_int_max_str_digits(0)",
    "sys.settrace(lambda *_: None); sys.setprofile(lambda *_: None); tracemalloc.start()",
    "import cProfile; cProfile.Profile().enable()",
    "locale.setlocale(locale.LC_ALL, 'C.UTF-8')",
    "decimal.getcontext().prec = 2",
    "decimal.setcontext(decimal.Context(prec=2)); VARIABLE.set('set')",
    "socket.setdefaulttimeout(0.001); warnings.simplefilter('error')",
    "multiprocessing.set_start_method('spawn'); tempfile.tempdir = '/nowhere'",
    "random.seed(1); random.random()",
    "asyncio.set_event_loop(loop := asyncio.new_event_loop()); loop.close()",
    "asyncio.run(asyncio.sleep(0))",
]
SPOILS = "os.setuid(os.getuid() or 1); resource.setrlimit(7, (99, 99))"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("server"))
    # Short, as a real one is.
    user.env["TMPDIR"] = tempfile.mkdtemp(dir="/tmp")
    server = user.serve()
    server.deploy(Path(__file__).with_name("leftovers_app.py").read_text())
    yield server
    user.close()
    shutil.rmtree(user.env["TMPDIR"])


def value(server, function, **arguments):
    record = server.call(f"app.{function}", **arguments)
    assert record["status"] == "succeeded", record["error"]
    return record["result"]


@pytest.mark.parametrize("code", CHANGES)
def test_a_change_is_undone_on_the_same_worker(server, code):
    before = value(server, "look", code=code)
    assert value(server, "look", code=code) == before
    record = server.call("app.look")
    assert record["result"] == before, record["error"]
    chunks = server.get(f"/v1/calls/{record['id']}/logs")["logs"]
    assert sorted("".join(chunk["text"] for chunk in chunks).split()) == ["logged", "printed"]


def test_a_call_after_asyncio_run_can_get_a_loop(server):
    value(server, "look", code="asyncio.set_event_loop(loop := asyncio.new_event_loop())")
    value(server, "look", code="asyncio.run(asyncio.sleep(0))")
    code = "value = asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 7))"
    assert value(server, "look", code=code)["value"] == 7


def test_what_an_import_sets_up_stays_and_the_rest_of_its_call_does_not(server, tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import os, sys, signal, decimal\n"
        "os.environ['PLUGIN'] = 'on'; sys.path.append('/plugin'); os.umask(0o027)\n"
        "signal.signal(signal.SIGUSR1, signal.SIG_IGN); decimal.getcontext().prec = 3\n"
    )
    code = f"""
sys.path.insert(0, {str(tmp_path)!r}); os.environ['EARLIER'] = '1'
import plugin
os.environ['LATER'] = '1'; signal.signal(signal.SIGUSR2, print); os.umask(0o077)
"""
    expected = value(server, "look", code=code)["state"]
    expected["environment"]["PLUGIN"] = "on"
    expected["path"].append("/plugin")
    expected["handlers"][9] = "<Handlers.SIG_IGN: 1>"
    assert value(server, "look")["state"] == expected | {"umask": 0o027, "third": "0.333"}


def test_what_the_loader_of_a_cache_sets_stays(server):
    value(server, "look", code="cached()")
    before = value(server, "look", code="lazy(); os.chdir('/')")
    value(server, "look", code="cached(); lazy(); os.environ['PASSING'] = '1'")
    state = value(server, "look")["state"]
    assert (state["environment"]["CACHED"], state["path"][-1]) == ("yes", "/lazy")
    assert (state["variable"], state["directory"]) == ("lazy", before["state"]["directory"])
    assert "PASSING" not in state["environment"]


def test_kept_threads_and_children_stay(server):
    code = """
KEPT['child'] = subprocess.Popen(['cat'], stdin=subprocess.PIPE)
KEPT['thread'] = threading.Thread(target=KEPT['child'].wait, daemon=True); KEPT['thread'].start()
"""
    value(server, "look", code=code)
    assert value(server, "look", code="value = KEPT['thread'].is_alive()")["value"]


def test_only_a_task_that_nothing_keeps_is_cancelled(server):
    assert value(server, "start_tasks") == [3, []]
    assert value(server, "start_tasks") == [2, ["stray"]]


@pytest.mark.parametrize("function", ["look", "look_shared"])
def test_a_spoiled_worker_retires_at_no_cost_to_the_calls_behind(server, tmp_path, function):
    gate = tmp_path / "gate"
    waits = f"\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.01)"
    first = server.spawn(
        f"app.{function}", code=f"open({str(gate)!r}, 'w').close(){waits}\n{SPOILS}"
    )
    wait_for(gate.exists)
    behind = [server.spawn(f"app.{function}") for _ in range(3)]
    (tmp_path / "go").touch()
    pid = server.final(first)["result"]["pid"]
    records = [server.final(call) for call in behind]
    assert [(each["status"], each["attempts"]) for each in records] == [("succeeded", 1)] * 3
    assert pid not in {each["result"]["pid"] for each in records}
    reasons = [server.get(f"/v1/calls/{call}/explain")["start_reason"] for call in behind]
    assert any("a call spoiled the worker before it" in str(each) for each in reasons), reasons


def test_a_stream_that_cannot_be_reopened_retires_the_worker(server, tmp_path):
    (tmp_path / "logs.py").write_text("import os, sys; sys.stdout = open(os.devnull, 'w')")
    value(server, "look", code=f"sys.path.append({str(tmp_path)!r}); import logs")
    pid = value(server, "look", code="sys.stdout.close()")["pid"]
    record = server.call("app.look")
    assert (record["status"], record["attempts"]) == ("succeeded", 1)
    assert record["result"]["pid"] != pid


def test_overlapping_calls_keep_their_changes_until_the_last_has_ended(server, tmp_path):
    home = value(server, "look_shared")["directory"]
    call = server.spawn("app.look_shared", code="os.chdir('/')", gate=str(tmp_path / "gate"))
    wait_for(lambda: value(server, "look_shared")["directory"] == "/")
    (tmp_path / "gate").touch()
    assert server.final(call)["result"]["directory"] == "/"
    assert value(server, "look_shared")["directory"] == home


@pytest.mark.long
@pytest.mark.parametrize("code", ["os.chdir('/'); os.environ['NEW'] = '1'", SPOILS])
def test_a_fused_call_leaves_nothing_either(server, code):
    before, _, after = value(server, "look_fused", code=code)
    for part in ("directory", "environment", "limits"):
        assert after["state"][part] == before["state"][part]
    assert (after["pid"] != before["pid"]) == (code == SPOILS)


@pytest.mark.long
@pytest.mark.parametrize(
    "then", ["time.sleep(600)", "os._exit(1)", "x = b'x' * 400_000_000; time.sleep(600)"]
)
def test_a_killed_call_takes_only_its_own_temporary_files(server, tmp_path, then):
    kept, note = value(server, "temporary"), tmp_path / "note"
    call = server.spawn("app.temporary", note=str(note), then=then)
    wait_for(note.exists)
    if then.startswith("time"):
        server.request("POST", f"/v1/calls/{call}/cancel")
    assert server.final(call)["status"] != "succeeded"
    made = note.read_text().split()
    assert len(made) == 5
    wait_for(lambda: not any(map(os.path.exists, made)))
    assert all(map(os.path.exists, kept))


def test_a_kill_spares_results_and_files_of_known_names(server, tmp_path):
    code = f"""
tempfile.mkstemp(prefix='result', dir={str(tmp_path)!r})
KEPT['partial'] = tempfile.TemporaryDirectory(prefix='partial', dir={str(tmp_path)!r})
open(os.path.join(tempfile.gettempdir(), 'meeting'), 'w').close()
os._exit(1)
"""
    assert server.call("app.look", code=code)["error"]["kind"] == "crash"
    wait_for(lambda: [each.name[:6] for each in tmp_path.iterdir()] == ["result"])
    assert Path(server.user.env["TMPDIR"], "meeting").exists()


def test_a_python_child_sees_what_its_parent_sees(server):
    shown = "[tempfile.gettempdir(), *map(os.environ.get, ('TMPDIR', 'PYTHONPATH'))]"
    child = f"import os, sys, tempfile; print({shown}, 'child_site' in str(sys.path))"
    code = f"""
os.environ['PYTHONPATH'] = '/extra'
value = [str({shown}), subprocess.check_output([sys.executable, '-c', {child!r}], text=True)]
"""
    own, childs = value(server, "look", code=code)["value"]
    assert own == str([server.user.env["TMPDIR"]] * 2 + ["/extra"])
    assert childs == f"{own} False\n"


def test_a_retired_worker_leaves_only_what_its_calls_made(server):
    code = "value = subprocess.check_output(['mktemp', '-u'], text=True); context.is_last_call = 1"
    found = value(server, "look", code=code)
    wait_for(lambda: not is_alive(found["pid"]) and not Path(found["value"]).parent.exists())
    found = value(server, "look", code=code.replace(", '-u'", ""))
    wait_for(lambda: not is_alive(found["pid"]))
    value(server, "look")
    assert Path(found["value"].strip()).exists()
