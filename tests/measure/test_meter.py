"""What a worker measures of its own calls, against workloads whose usage is known."""

import shutil
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.long

MB = 1 << 20
UP, DOWN = 1 * MB, 2 * MB


def about(truth):
    return pytest.approx(truth, rel=0.1)


def test_a_call_that_does_nothing_uses_nothing(rig):
    rig.call("burn", 0.05)
    before_s = time.monotonic()
    reading = rig.call("nothing")
    assert before_s <= reading.started_s <= reading.started_s + reading.run_s <= time.monotonic()
    assert 0 <= reading.cpu_s < 0.02
    assert (reading.io_bytes, reading.net_bytes, reading.partial) == (0, 0, set())
    assert rig.ask("running") == [0, 0]
    assert rig.ask("last_started") == 2


def test_cpu_of_the_main_thread_other_threads_and_children(rig):
    assert rig.call("burn", 0.15).cpu_s == about(0.15)
    assert rig.call("sleep", 0.05).cpu_s < 0.02
    threads = rig.call("in_threads", 2, "burn", 0.1)
    assert (threads.cpu_s, threads.partial) == (about(0.2), set())
    grandchild = rig.call("in_fork", "in_fork", "burn", 0.3)
    assert grandchild.cpu_s == about(0.3)
    assert grandchild.partial == {"cpu_wait_s", "net_bytes", "peak_memory_bytes"}


@pytest.mark.parametrize("starter", [[], ["in_threads", 1]], ids=["main_thread", "other_thread"])
def test_a_child_that_outlives_its_call_is_counted_once(start_rig, as_nobody, starter):
    rig = start_rig(as_nobody=as_nobody)
    started = rig.call(*starter, "in_live_fork", "burn", 0.25)
    assert started.cpu_s == about(0.25)
    assert "net_bytes" in started.partial
    assert 0 <= rig.call("nothing").cpu_s < 0.05
    assert 0 <= rig.call("reap_live_fork").cpu_s < 0.05
    assert rig.call("nothing").partial == set()


def test_cpu_wait_includes_threads_that_ended_during_the_call(rig):
    rig.call("contend", 1, 0)
    reading = rig.call("contend", 3, 0.12)
    # The workload cannot time its threads' wait to begin, nor tell stolen time from waiting.
    assert reading.cpu_wait_s == pytest.approx(reading.result, rel=0.3)
    assert reading.partial == set()


def test_disk_counts_real_reads_and_writes(rig, disk_file):
    # Large, because the kernel can charge a few megabytes of metadata for a new file.
    assert rig.call("write_and_read", disk_file, 32 * MB).io_bytes == about(64 * MB)
    assert rig.call("read", disk_file).io_bytes < MB
    for child in ("in_fork", "in_live_fork"):
        reading = rig.call(child, "write_and_read", disk_file + child, 32 * MB)
        assert reading.io_bytes == about(64 * MB)
        assert "io_bytes" not in reading.partial


def test_tcp_is_counted_however_python_uses_it(rig, port, tls_port):
    for way in ("closed", "collected", "duplicated", "in_thread", "urllib", "asyncio", "tls"):
        reading = rig.call(f"tcp_{way}", tls_port if way == "tls" else port, UP, DOWN)
        assert (way, reading.net_bytes, reading.partial) == (way, about(UP + DOWN), set())


def test_a_kept_connection_is_charged_call_by_call(rig, port):
    assert rig.call("tcp_kept", port, UP, DOWN).net_bytes == about(UP + DOWN)
    assert rig.call("nothing").net_bytes == 0
    assert rig.call("tcp_kept", port, UP, 0).net_bytes == about(UP)
    assert rig.call("close_kept").net_bytes == 0


def test_traffic_at_import_is_not_charged_to_a_call(start_rig, port):
    assert start_rig(["tcp_closed", port, UP, DOWN]).call("nothing").net_bytes == 0


def test_bytes_still_queued_at_close_count_as_sent(start_rig):
    reading = start_rig().call("tcp_closed_with_bytes_queued")
    assert reading.net_bytes == about(reading.result)


def test_watching_a_socket_does_not_change_it(start_rig, port):
    rig = start_rig()
    assert rig.call("peer_sees_end_of_dropped_socket").result
    rig.call("tcp_kept", port, 1, 1)
    rig.call("set_default_timeout", 5)
    assert rig.call("kept_socket_blocks").result


def test_traffic_that_cannot_be_counted_is_partial_for_that_call_only(rig, port):
    for workload in (
        ["udp"],
        ["tcp_closed_by_descriptor", port, UP, DOWN],
        ["in_fork", "tcp_closed", port, UP, DOWN],
        ["spawn_programs", 1],
    ):
        assert "net_bytes" in rig.call(*workload).partial, workload
        reading = rig.call("unix")
        assert (reading.net_bytes, reading.partial) == (0, set()), workload


def test_sockets_of_the_c_library_are_partial_and_counted_while_open(rig, port):
    reading = rig.call("tcp_through_libc", port, UP)
    assert (reading.net_bytes, reading.partial) == (about(UP), {"net_bytes"})


def test_a_library_is_partial_only_if_it_imports_a_socket_function(start_rig, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    sources = {
        "defines": "int connect(void) { return 0; }",
        "imports": "int socket(int, int, int); int dial(void) { return socket(2, 1, 0); }",
    }
    rig = start_rig()
    for name, source in sources.items():
        path = str(tmp_path / f"lib{name}.so")
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        assert ("net_bytes" in rig.call("load_library", path).partial) == (name == "imports")


def test_an_extension_that_opens_sockets_is_noticed_in_the_zygote(start_rig):
    assert start_rig(["load", "uvloop"]).call("nothing").partial == {"net_bytes"}


def test_common_libraries_are_not_partial(start_rig):
    # pandas loads PyArrow where that is installed, and PyArrow does have network clients.
    rig = start_rig(["block", "pyarrow"], ["load", "numpy", "pandas", "ssl", "sqlite3", "uuid"])
    assert "net_bytes" not in rig.call("nothing").partial


def test_peak_memory_is_that_of_each_call(rig):
    assert rig.call("steps", ["hold", 64 * MB], ["release"]).peak_memory_bytes == about(64 * MB)
    assert rig.call("nothing").peak_memory_bytes < 8 * MB
    rig.call("hold", 64 * MB)
    assert rig.call("nothing").peak_memory_bytes == about(64 * MB)


def test_the_zygotes_memory_counts_only_once_it_is_written(start_rig, as_nobody):
    rig = start_rig(["hold", 64 * MB], as_nobody=as_nobody)
    assert rig.call("nothing").peak_memory_bytes < 8 * MB
    assert rig.call("spawn_programs", 1).peak_memory_bytes < 8 * MB
    assert rig.call("overwrite").peak_memory_bytes == about(64 * MB)


@pytest.mark.parametrize("child", ["in_fork", "in_live_fork"])
def test_peak_memory_includes_a_forked_child(start_rig, child):
    reading = start_rig().call(child, "hold", 96 * MB)
    assert reading.peak_memory_bytes == about(96 * MB)
    assert "peak_memory_bytes" in reading.partial


def test_peak_memory_includes_a_program(start_rig):
    reading = start_rig().call("run_python", f"b'x' * {128 * MB}")
    assert 128 * MB < reading.peak_memory_bytes < 150 * MB


def test_the_meter_imports_nothing_slow():
    code = """
import sys, roost.wire, roost.worker
before = set(sys.modules)
import roost.wire.workers.board, roost.worker.measuring.meter
roost.worker.measuring.meter.install_hooks()
print(*set(sys.modules) - before)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    slow = {"ctypes", "dataclasses", "enum", "re", "socket", "subprocess", "threading", "typing"}
    assert not slow.intersection(loaded)


def test_hooks_leave_an_apps_own_module_of_the_same_name_alone(tmp_path):
    (tmp_path / "ctypes.py").write_text("MINE = True")
    code = "import roost.worker.measuring.meter as m; m.install_hooks()\n"
    code += "import ctypes; assert ctypes.MINE"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
