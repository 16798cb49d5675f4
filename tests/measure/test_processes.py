"""What the invoker measures of a worker from outside."""

import os
import socket
import subprocess
import time

import pytest

from harness import wait_for
from roost.host.boards import new_board
from roost.host.network.sockets import SocketTable
from roost.host.processes import WorkerProbe, process_cpu_s
from roost.model.usage import Sample, rates_between, usage_between

pytestmark = pytest.mark.long

MB = 1 << 20


def about(truth):
    return pytest.approx(truth, rel=0.1)


def test_a_running_call_has_usage_without_that_of_earlier_calls(rig, port):
    rig.call("steps", ["in_fork", "burn", 0.05], ["tcp_kept", port, MB, MB])
    rig.call("tcp_closed", port, MB, MB)
    assert rig.sample("call_start") is None
    rig.run_and_pause(
        ["burn", 0.2],
        ["in_live_fork", "burn", 0.2],
        ["tcp_kept", port, MB, 0],
        ["tcp_closed", port, 0, 2 * MB],
    )
    start = rig.sample("call_start")
    assert rig.ask("running") == [3, start.at_s]
    usage = usage_between(start, rig.sample(), None, ())
    assert (usage.cpu_s, usage.net_bytes) == (about(0.4), about(3 * MB))
    assert usage.cpu_wait_s == pytest.approx(rig.resume().cpu_wait_s, rel=0.1, abs=0.1)


def test_a_call_that_has_used_almost_nothing_is_not_unknown(start_rig):
    rig = start_rig()
    rig.call("spawn_programs", 2)
    rig.run_and_pause()
    usage = usage_between(rig.sample("call_start"), rig.sample(), 0, ())
    assert 0 <= usage.cpu_s < 0.02
    assert usage.cpu_wait_s >= 0
    assert (usage.io_bytes, usage.net_bytes) == (0, 0)


def test_a_loop_is_runnable_and_a_sleeper_is_not(start_rig, tmp_path):
    rig = start_rig()
    rig.ask("send", "steps", [["burn_until", str(tmp_path / "end")], ["pause"]])
    try:
        wait_for(lambda: rig.sample().is_runnable)
    finally:
        (tmp_path / "end").touch()
    assert rig.ask("receive") == "paused"
    wait_for(lambda: not rig.sample().is_runnable)
    rig.resume()


def test_disk_of_a_running_call(rig, disk_file):
    rig.call("write_and_read", disk_file, 8 * MB)
    rig.run_and_pause(["in_fork", "write_and_read", disk_file + "2", 32 * MB])
    assert rig.sample().io_bytes - rig.sample("call_start").io_bytes == about(64 * MB)


def test_samples_count_from_the_fork_and_never_fall(start_rig, as_nobody, port):
    created_s = time.monotonic()
    rig = start_rig(["burn", 0.1], ["tcp_closed", port, MB, MB], as_nobody=as_nobody)
    rig.call("in_live_fork", "steps", ["burn", 0.1], ["tcp_kept", port, MB, MB])
    first = rig.sample()
    assert 0.1 <= first.cpu_s < 0.19
    rates = rates_between(Sample.zero(created_s), first)
    assert rates.net_bytes_per_s * rates.interval_s == about(2 * MB)
    rig.call("reap_live_fork")
    rates = rates_between(first, rig.sample())
    assert None not in (rates.cpu_cores, rates.cpu_wait_cores, rates.net_bytes_per_s)


def test_private_memory_leaves_out_the_zygote_and_counts_children_once(start_rig, as_nobody):
    rig = start_rig(["hold", 80 * MB], as_nobody=as_nobody)
    assert rig.ask("private_bytes") < 8 * MB
    rig.run_and_pause(["overwrite"])
    assert rig.ask("private_bytes") == about(80 * MB)
    rig.resume()
    rig.run_and_pause(["in_live_fork", "burn", 0.03])
    assert rig.ask("private_bytes") == about(80 * MB)
    rig.resume()
    rig.run_and_pause(["in_live_fork", "steps", ["overwrite"], ["burn", 0.03]])
    assert rig.ask("private_bytes") == about(160 * MB)


def test_starting_programs_does_not_double_the_memory(start_rig):
    rig = start_rig()
    rig.call("hold", 64 * MB)
    rig.ask("send", "spawn_programs", [60])
    while rig.ask("last_started") < 2 or rig.ask("running")[0]:
        assert rig.ask("private_bytes") < 80 * MB


def test_peak_is_that_of_the_running_call(rig):
    rig.call("steps", ["hold", 96 * MB], ["release"])
    rig.run_and_pause(["hold", 64 * MB], ["release"])
    assert rig.ask("private_bytes") < 8 * MB
    assert rig.ask("peak_bytes") == about(64 * MB)


def test_a_dead_worker_leaves_its_board_and_its_polled_peak(rig):
    rig.run_and_pause(["hold", 64 * MB])
    polled_bytes = rig.ask("private_bytes")
    rig.ask("kill")
    assert (rig.sample(), rig.ask("private_bytes")) == (None, None)
    assert rig.ask("peak_bytes") == polled_bytes
    assert rig.ask("running")[0] == rig.ask("last_started") == 1


def test_a_process_that_is_gone_is_unknown():
    with subprocess.Popen(["true"]) as process:
        process.wait()
    board, fd = new_board()
    os.close(fd)
    probe = WorkerProbe(process.pid, board)
    assert process_cpu_s(process.pid) is None
    assert probe.sample(SocketTable()) is probe.private_bytes() is probe.peak_bytes() is None
    probe.close()
    probe.close()


def test_process_cpu_is_the_processes_own_clock():
    assert time.process_time() <= process_cpu_s(os.getpid()) <= time.process_time()


@pytest.mark.parametrize(
    ("host", "family"), [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)]
)
def test_a_socket_table_is_one_snapshot_taken_at_first_use(host, family):
    table = SocketTable()
    assert table.total_bytes([]) == 0
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"{host} is not configured")
    with listener, socket.create_connection(listener.getsockname()[:2]) as client:
        inodes = [os.fstat(client.fileno()).st_ino]
        client.sendall(bytes(1000))
        assert table.total_bytes(inodes) == 1000
        client.sendall(bytes(500))
        assert table.total_bytes(inodes) == 1000
        assert SocketTable().total_bytes(inodes) == 1500


def test_traffic_is_unknown_without_sock_diag(monkeypatch):
    def refuse(*args):
        raise PermissionError

    monkeypatch.setattr(socket, "socket", refuse)
    assert SocketTable().total_bytes([1]) is None
