"""What the resource managers make of calls, counters and samples."""

import os
import time

import pytest

import roost
from roost.components.abacus import links as resources_links
from roost.components.abacus import load, sampling
from roost.components.abacus.graph import Graph, History
from roost.components.abacus.links import Links
from roost.components.abacus.load import Gauge, Reading, others_cores, quota_cores
from roost.components.abacus.sampling import Resident, Sample
from roost.components.objects.monitor import Edge
from roost.components.objects.sizes import Sizes
from roost.components.prefetching import prefetch
from roost.model.limits import KB, MB
from roost.model.split.abacus import MAX_PARTS
from roost.sdk.context import context

READING = Reading(1.0, "machine", frozenset({0}), 1.0, 0.0, 0.0, 1.0)
LINK = ("client", "node")


def sample(duration_s, edges, cpu_s=None, anchored=(), elsewhere=()):
    ids = {end for ends in edges for end in ends} | set(cpu_s or ())
    residents = {
        each: Resident(
            each, (cpu_s or {}).get(each, 0.0), None if each in anchored else Sizes(1, 1), False
        )
        for each in ids - {"main", *elsewhere}
    }
    places = {each: "node" if each in elsewhere else "client" for each in ids}
    return Sample(duration_s, residents, edges, places, READING)


def reading_a_store(duration_s, calls=10):
    edges = {("main", "f"): Edge(calls, 100), ("f", "store"): Edge(10, MB, duration_s / 2)}
    store = Resident("store", 0.0, None, False)
    return {
        "client": sample(duration_s, edges, {"f": duration_s / 4}, elsewhere={"store"}),
        "node": Sample(duration_s, {"store": store}, {}, {}, READING),
    }


def test_a_sample_has_exclusive_cpu_memory_and_the_flows(monkeypatch):
    monkeypatch.setattr(context, "components", [])

    @roost.component
    class Layer:
        def __init__(self, below, size_bytes):
            self.below, self.table = below, bytes(size_bytes)

        def read(self, cpu_s):
            if self.below is not None:
                return self.below.read(cpu_s)[:10]
            until_s = time.thread_time() + cpu_s
            while time.thread_time() < until_s:
                pass
            return bytes(1000)

        @prefetch
        def items(self):
            yield from range(1000)

    lower = Layer(None, MB)
    upper = Layer(lower, 0)
    sampling.sample()
    for _ in range(3):
        upper.read(0.01)
    assert sum(upper.items()) > 0
    taken = sampling.sample()

    up, low = upper._roost_cell.id, lower._roost_cell.id
    assert taken.residents[low].cpu_s >= 0.03
    assert taken.residents[up].cpu_s < taken.residents[low].cpu_s / 2
    assert taken.residents[up].sizes.memory_bytes < 10 * KB
    assert taken.residents[low].sizes == pytest.approx((MB, MB), rel=0.01)
    assert (taken.edges[up, low].calls, taken.edges[up, low].size_bytes) == (3, 3024)
    # A stream that would come in batches is not a thousand round trips.
    (flow,) = (
        f for f in Graph([{"client": taken._replace(duration_s=1)}]).flows() if f.callee == up
    )
    assert flow.calls_per_s < 20 < taken.edges["main", up].calls


def test_the_window_is_the_latest_half_second_and_gives_rates():
    history = History()
    assert history.add(reading_a_store(0.25)) is None
    for _ in range(5):
        graph = history.add(reading_a_store(0.25))
    assert graph.window_s == 0.5 and list(graph.mobile) == ["f"]
    pace = graph.pace({"f"})
    assert (pace.calls_per_s, pace.cpu_cores, pace.stall) == (40, 0.25, 0.5)
    assert graph.links_for({"f"}) == [LINK] and graph.traffic()[LINK].size_bytes == 2 * MB


def test_the_window_grows_to_hold_long_calls_but_not_for_an_endless_one():
    history, endless = History(), History()
    for number in range(16):
        graph = history.add(reading_a_store(0.25, calls=number % 4 == 0))
        stuck = endless.add(reading_a_store(0.25, calls=0))
    assert graph.window_s == 4 and "f" in graph.mobile
    assert stuck.window_s == 0.5 and not stuck.mobile


def test_a_large_program_keeps_its_busiest_components_and_all_its_cpu():
    edges = {("main", f"c{n}"): Edge(5, n) for n in range(400)}
    graph = Graph([{"client": sample(1, edges, {f"c{n}": 0.001 for n in range(400)})}])
    parts = graph.parts(graph.mobile)
    assert len(parts) == MAX_PARTS and "c399" in graph.mobile and "c0" not in graph.mobile
    assert sum(part.cpu_cores for part in parts) == pytest.approx(0.4)


def test_real_calls_tell_a_links_bandwidth_and_latency_as_they_change():
    links = Links()
    links.bound_latency(LINK, 0.001)
    assert links.speeds([LINK]) == []
    other, slow, fast = ("client", "other"), Edge(10, 1e7, 10.01), Edge(10, 1e7, 0.11)
    assert links.observe({LINK: slow, other: slow}, time.monotonic())
    assert links.speeds([LINK])[0].bytes_per_s == pytest.approx(1e6)
    assert not links.observe({LINK: fast}, time.monotonic()) and links.speeds([other]) == []
    assert links.observe({LINK: fast}, time.monotonic())
    assert links.speeds([LINK])[0].bytes_per_s == pytest.approx(1e8)
    links.observe({LINK: Edge(100, 1e4, 0.5001)}, time.monotonic())
    links.bound_latency(LINK, 0.001)
    assert links.speeds([LINK])[0].latency_s == pytest.approx(0.005)


@pytest.mark.parametrize("bytes_per_s", [2e5, 5e6, 1e8])
def test_a_probe_stays_short_on_a_slow_link_and_is_not_soon_repeated(monkeypatch, bytes_per_s):
    echoes_s = []

    def echo_s(where, size_bytes):
        echoes_s.append(0.001 + 2 * size_bytes / bytes_per_s)
        return echoes_s[-1]

    monkeypatch.setattr(resources_links, "_echo_s", echo_s)
    monkeypatch.setattr(resources_links, "monotonic", lambda: sum(echoes_s))
    links = Links()
    links.probe([LINK])
    assert links.speeds([LINK])[0].bytes_per_s == pytest.approx(bytes_per_s)
    count = len(echoes_s)
    links.probe([LINK])
    assert len(echoes_s) == count and sum(echoes_s) < 0.15


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("own_s", "waited_s", "runnable", "wanted_cores"),
    [(0, 0, 4, 3), (0.5, 0.5, 1, 1), (1, 0, 2, 0)],
)
def test_load_is_what_others_want_of_a_full_cpu(
    tmp_path, monkeypatch, own_s, waited_s, runnable, wanted_cores
):
    def after(seconds):
        stat = f"cpu 0\ncpu0 {100 * seconds} 0 0 0 0 0 0 0\nprocs_running {runnable}\n"
        own = f"{int(own_s * seconds * 1e9)} {int(waited_s * seconds * 1e9)} 1"
        write(tmp_path, {"proc/stat": stat, "proc/self/task/1/schedstat": own})
        monkeypatch.setattr(load, "monotonic", lambda: seconds)
        monkeypatch.setattr(load, "process_time", lambda: own_s * seconds)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    after(0)
    gauge = Gauge(tmp_path)
    after(1)
    assert others_cores(gauge.read(), []) == pytest.approx(wanted_cores)


def test_a_programs_own_sites_are_no_load_and_an_unread_load_is_unknown(tmp_path):
    node = READING._replace(others_cores=0.9)
    client = READING._replace(own_cores=0.8)
    assert others_cores(node, [node, client]) == pytest.approx(0.1)
    assert others_cores(node, [node, client._replace(machine="another")]) == 0.9
    assert others_cores(Gauge(tmp_path).read(), []) is None


def test_the_tightest_quota_counts_in_either_version_of_cgroups(tmp_path):
    v2 = {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/cpu.max": "max 100000\n"}
    write(tmp_path / "2", v2)
    assert quota_cores(tmp_path / "2") is None
    write(tmp_path / "2", {"sys/fs/cgroup/a/cpu.max": "50000 100000\n"})
    assert quota_cores(tmp_path / "2") == 0.5
    # In a container, its own cgroup is the mount's root.
    files = {"cpu.cfs_quota_us": "150000\n", "cpu.cfs_period_us": "100000\n"}
    write(tmp_path / "1", {"proc/self/cgroup": "2:cpu,cpuacct:/docker/1\n"})
    write(tmp_path / "1/sys/fs/cgroup/cpu,cpuacct", files)
    assert quota_cores(tmp_path / "1") == 1.5
