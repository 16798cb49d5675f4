"""A forked worker equals one that imports the app itself, or else the app is not forked."""

import gzip
import random
import signal
from pathlib import Path

import pytest

from runtime.support import Gate, deploy, deploy_app, result, write_app

pytestmark = pytest.mark.long


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


def on_three_workers(server, function, gate):
    calls = [server.spawn(function, gate=gate) for _ in range(3)]
    gate.reached(3)
    gate.open()
    return [server.final(call) for call in calls]


def test_unseeded_generators_differ_and_seeded_ones_keep_their_sequence(server, gate):
    source = """
        import random, numpy as np
        random.seed(7)
        unseeded = [random.Random()]

        @roost.function(setup=lambda: unseeded.append(np.random.default_rng()))
        def roll(gate):
            wait_at(gate)
            return random.random(), [np.random.rand(), *(each.random() for each in unseeded)]
    """
    deploy_app(server, "dice", source)
    records = on_three_workers(server, "dice.roll", gate)
    assert "fork" in {record["start"] for record in records}
    seeded, unseeded = zip(*map(result, records), strict=True)
    assert seeded == (random.Random(7).random(),) * 3
    assert len({value for values in unseeded for value in values}) == 9


def test_a_line_buffered_at_import_is_written_once(server, gate, tmp_path):
    journal = tmp_path / "journal.txt"
    source = f"""
        journal = open({str(journal)!r}, "a")
        journal.write("imported\\n")

        @roost.function
        def note(gate):
            wait_at(gate)
            print("called", file=journal, flush=True)
    """
    deploy_app(server, "journal", source)
    records = on_three_workers(server, "journal.note", gate)
    assert "fork" in {record["start"] for record in records}
    assert journal.read_text().split() == ["imported", "called", "called", "called"]


def test_a_value_drawn_at_import_is_each_workers_own_and_both_commands_say_why(server, gate):
    source = """
        import uuid
        NAME = uuid.uuid4().hex

        @roost.function
        def name(gate):
            wait_at(gate)
            return NAME
    """
    path = write_app(server.user, "named", source)
    line = path.read_text().splitlines().index("NAME = uuid.uuid4().hex") + 1
    why = f"importing it drew a UUID (named.py:{line})"
    assert why in server.user.roost("deploy", path).stderr
    records = on_three_workers(server, "named.name", gate)
    assert len(set(map(result, records))) == 3
    started = next(record for record in records if record["start"] == "cold")
    assert why in server.user.roost("explain", started["id"]).stdout


def test_a_setups_temporary_folder_is_not_shared(server, gate):
    source = """
        import tempfile
        folders = []

        @roost.function(setup=lambda: folders.append(tempfile.TemporaryDirectory()))
        def scratch(gate):
            wait_at(gate)
            return folders[0].name, os.path.isdir(folders[0].name)
    """
    deploy_app(server, "scratchy", source)
    records = on_three_workers(server, "scratchy.scratch", gate)
    names, exist = zip(*map(result, records), strict=True)
    assert len(set(names)) == 3 and all(exist)
    started = next(record for record in records if record["start"] != "warm")
    said = server.user.roost("explain", started["id"]).stdout
    assert "its setup left a temporary folder (scratchy.py:" in said


def test_the_import_that_describes_an_app_leaves_whole_files_and_no_folder(server, tmp_path):
    log = tmp_path / "log.gz"
    source = f"""
        import gzip, tempfile
        # A worker may be started ahead of need, and import it again.
        if not os.path.exists({str(log)!r}):
            log = gzip.open({str(log)!r}, "wt")
            log.write(tempfile.mkdtemp())

        @roost.function
        def unused(): ...
    """
    assert deploy(server, write_app(server.user, "described", source))["fork_hazard"]
    scratch = Path(gzip.decompress(log.read_bytes()).decode())
    assert scratch.is_absolute() and not scratch.exists()


def test_a_fork_has_the_signal_state_of_the_import(server):
    source = """
        import signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])

        @roost.function
        def state():
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
            return [signal.getsignal(signal.SIGCHLD), signal.set_wakeup_fd(-1), *blocked]

        @roost.function
        def leave():
            os._exit(3)
    """
    deploy_app(server, "masked", source)
    record = server.call("masked.state")
    assert record["start"] != "cold"
    assert result(record) == [signal.SIG_IGN, -1, signal.SIGCHLD]
    assert "status 3" in server.call("masked.leave")["error"]["message"]
