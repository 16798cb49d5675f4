import gzip
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.formats.topologies import archives, read_topology
from roost.formats.topologies.lscpu import read_lscpu
from roost.formats.topologies.saved import read_saved, topology_json
from roost.host import topology as host
from roost.model.errors import InvalidInput
from roost.policy.cores.topology import Place, Topology, name_cpus
from traces import SHARED, needs_shared

REAL = {
    "epyc-7451": (2, 8, 16, 48, 96),
    "epyc-7763": (2, 2, 16, 128, 128),
    "xeon-6230-snc2": (2, 4, 2, 40, 80),
    "xeon-snc2-pmem": (2, 8, 2, 56, 112),
    "kunpeng-920": (2, 4, 4, 128, 128),
    "core-i7-1370p-hybrid": (1, 1, 1, 14, 20),
    "haswell-offline-cpu0-node0": (2, 1, 2, 17, 17),
    "xeon-2s-24t": (2, 2, 2, 12, 24),
}
TWO_SOCKETS = [((0, 1, 2, 3), (0,)), ((4, 5, 6, 7), (8,))]


def domains(topology):
    return [(domain.cpus, domain.mems) for domain in topology.domains]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_topology(tmp_path / "file")

    return read


@pytest.fixture
def system(tmp_path):
    """An old kernel's two sockets: masks only, ids of -1, sparse nodes, and CPU 8 offline."""
    files = {"cpu/cpu8/online": 0}
    for cpu in range(8):
        socket = "0f" if cpu < 4 else "f0"
        files |= {
            f"cpu/cpu{cpu}/topology/physical_package_id": -1,
            f"cpu/cpu{cpu}/topology/thread_siblings": f"{3 << (cpu & ~1):x}",
            f"cpu/cpu{cpu}/topology/core_siblings": f"00000000,000000{socket}",
            f"cpu/cpu{cpu}/cache/index2/level": 3,
            f"cpu/cpu{cpu}/cache/index2/shared_cpu_map": socket,
            f"cpu/cpu{cpu}/cache/index3/level": 4,
            f"cpu/cpu{cpu}/cache/index3/shared_cpu_map": "ff",
        }
    for node, cpus, row in ((0, "0f", "10 40 80"), (8, "f0", "40 10 20"), (255, "00", "80 20 10")):
        files |= {
            f"node/node{node}/cpumap": cpus,
            f"node/node{node}/distance": row,
            f"node/node{node}/meminfo": f"\nNode {node} MemTotal:   1024 kB",
        }
    system = tmp_path / "dump/host/sys/devices/system"
    for name, value in files.items():
        (system / name).parent.mkdir(parents=True, exist_ok=True)
        (system / name).write_text(f"{value}\n")
    return system


@needs_shared
@pytest.mark.parametrize("machine", REAL)
def test_every_format_of_a_real_machine_agrees(machine):
    files = (SHARED / "topologies" / machine).iterdir()
    first, *others = [read_topology(file) for file in files if "lstopo" not in file.name]
    assert first.counts == REAL[machine]
    for other in others:
        assert (other.cpus, other.domains, other.counts) == (
            first.cpus,
            first.domains,
            first.counts,
        )
        if first.node_distances and other.node_distances:
            assert other.node_distances == first.node_distances


def test_a_dump_is_found_from_any_folder_above_it(system):
    for folder in (system / "cpu", system, *system.parents[:4]):
        topology = read_topology(folder)
        assert topology.counts == (2, 3, 2, 4, 8)
        assert domains(topology) == TWO_SOCKETS
    assert topology.node_distances[8, 255] == 20
    assert topology.node_memory_bytes[255] == 2**20


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "xztar", "zip"])
def test_an_archive_reads_like_its_folder_unless_cut_short(system, tmp_path, read, kind):
    with open(shutil.make_archive(tmp_path / "a", kind, system.parent), "rb") as file:
        data = file.read()
    assert read(data) == read_topology(system)
    with pytest.raises(InvalidInput, match="truncated"):
        read(data[: len(data) // 2])


def test_links_are_followed_inside_an_archive(system, tmp_path):
    expected = read_topology(system)
    (system / "cpu/cpu4/cache").rename(system / "elsewhere")
    (system / "cpu/cpu4/cache").symlink_to("../../elsewhere")
    (system / "cpu/online").symlink_to("online")
    (system / "node/node8/meminfo").unlink()
    (system / "node/node8/meminfo").hardlink_to(system / "node/node0/meminfo")
    with tarfile.open(tmp_path / "a", "w") as tar:
        tar.add(system, "system")
    assert read_topology(tmp_path / "a") == expected


def test_archives_have_a_limit_and_hold_one_machine(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a", "w") as archive:
        for name in "ab":
            archive.writestr(f"{name}/system/cpu/online", "0-1")
    with pytest.raises(InvalidInput, match="several machines"):
        read_topology(tmp_path / "a")
    monkeypatch.setattr(archives, "MAX_ENTRIES", 5)
    with pytest.raises(InvalidInput, match="over the limit"):
        read_topology(tmp_path / "a")


def test_a_node_without_memory_uses_the_nearest(system):
    (system / "node/node8/meminfo").write_text("Node 8 MemTotal: 0 kB")
    assert [mems for _, mems in domains(read_topology(system))] == [(0,), (255,)]


def test_without_caches_and_nodes_the_packages_are_the_domains(system):
    for folder in (*system.glob("cpu/*/cache"), system / "node"):
        shutil.rmtree(folder)
    topology = read_topology(system)
    assert topology.counts == (2, 1, 0, 4, 8)
    assert domains(topology) == [((0, 1, 2, 3), (0,)), ((4, 5, 6, 7), (0,))]
    assert "one node" in topology.notes[0]


def test_this_machine_is_what_the_process_may_use(system, monkeypatch):
    root = system.parents[2]
    (root / "proc/self").mkdir(parents=True)
    (root / "proc/self/status").write_text("Name:\tx\nMems_allowed_list:\t0\n")
    monkeypatch.setattr(host, "allowed_cpus", lambda: [1, 4, 5])
    assert domains(host.this_machine(root)) == [((1,), (0,)), ((4, 5), (0,))]
    (system / "cpu/online").write_text("garbage")
    assert domains(host.this_machine(root)) == [((1, 4, 5), (0,))]
    shutil.rmtree(root / "sys")
    assert host.this_machine(root).counts == (1, 1, None, 3, 3)


def test_this_machine_loads_nothing_heavy():
    code = "import sys, roost.host.topology as t; t.this_machine(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "xml", "tarfile", "msgspec"} & set(loaded)


def hwloc(version, machine="", inside=""):
    """Each of two packages has a node and an L3 of two CPUs."""
    packages = ""
    for n in (0, 1):
        cpus = "".join(f'<object type="PU" os_index="{2 * n + i}"/>' for i in (0, 1))
        node = (
            f'<object type="NUMANode" os_index="{n + 1}" cpuset="{3 << 2 * n:#x}" local_memory="9"'
        )
        core = f'<object type="Core">{cpus}</object></object></object>'
        if version == 1:
            packages += (
                f'{node}><object type="Socket"><object type="Cache" depth="3">{core}</object>'
            )
        else:
            packages += f'<object type="Package">{node}/><object type="L3Cache">{core}'
    top = "<topology>" if version == 1 else f'<topology version="{version}.0">'
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc.dtd">\n{top}'
        f'<object type="Machine" {machine}>{inside}{packages}</object></topology>'
    )


@pytest.mark.parametrize("version", [1, 2, 3])
def test_hwloc_within_what_is_allowed(read, version):
    assert read(hwloc(version, 'allowed_cpuset="0xf...f"').encode("utf-16")).counts == (
        2,
        2,
        2,
        2,
        4,
    )
    limited = read(hwloc(version, 'allowed_cpuset="0x7" allowed_nodeset="0x2"'))
    assert domains(limited) == [((0, 1), (1,)), ((2,), (1,))]


def test_hwloc_memory_that_is_only_near_has_no_cpus(read):
    near = '<object type="NUMANode" os_index="0" subtype="HBM" cpuset="0x1" local_memory="5"/>'
    topology = read(hwloc(2, inside=near))
    assert domains(topology) == [((0, 1), (1,)), ((2, 3), (2,))]
    assert topology.node_memory_bytes == {0: 5, 1: 9, 2: 9}


def test_hwloc_1_distances_are_multiples_of_a_base(read):
    values = "".join(f'<latency value="{value}"/>' for value in (1, 2.1, 3, 1))
    matrix = f'<distances nbobjs="2" relative_depth="1" latency_base="10.0">{values}</distances>'
    distances = read(hwloc(1, inside=matrix)).node_distances
    assert distances == {(1, 1): 10, (1, 2): 21, (2, 1): 30, (2, 2): 10}


PARSABLE = "# A title\n# CPU,Core,Socket,Node,,L1d,L1i,L2,L3\n0,0,0,0,,0,0,0,0\n1,0,0,0,,0,0,0,0\n"
PARSABLE += "2,1,1,,,1,1,1,1\n"


@pytest.mark.parametrize(
    "content",
    [
        PARSABLE + "3,,,,,2,2,2\n",
        PARSABLE.split("\n", 2)[2],
        PARSABLE.replace(",", "\t"),
        f"```\n$ lscpu -p\n{PARSABLE}```\n",
        gzip.compress(PARSABLE.replace("\n", "\r\n").encode("utf-16")),
        "# L1d,L2,L3,CPU,Node,Core,Socket\n0:0:0,0,0,0,0\n0:0:0,1,0,0,0\n1,1,1,2,,0,7\n",
        "CPU NODE SOCKET CORE L1d:L2:L3 ONLINE\n"
        "0 0 0 0 0:0:0 ja\n1 0 0 0 0:0:0 ja\n2 - 1 1 1:1:1 ja\n3 - - - :: nein\n",
        '{"cpus": [{"cpu": 0, "node": 0, "socket": 0, "core": 0, "l2:l3": "0:0"},'
        '{"cpu": "1", "node": "0", "socket": "0", "core": "0", "l2:l3": "0:0", "online": "yes"},'
        '{"cpu": 2, "node": -, "socket": 1, "core": 1, "l2:l3": "1:1"},'
        '{"cpu": 3, "node": null, "socket": 1, "core": 2, "l2:l3": "2", "online": false}]}',
    ],
)
def test_lscpu_in_its_many_forms(read, content):
    topology = read(content)
    assert topology.cpus == ((0, 0, 0, 0, 0), (1, 0, 0, 0, 0), (2, 2, 2, None, 1))
    assert topology.counts == (2, 1, 2, 2, 3)


def test_what_lscpu_was_not_asked_for_is_unknown(read):
    topology = read("# CPU,Core\n0,0\n1,0\n")
    assert topology.counts == (1, None, None, 1, 2)
    assert domains(topology) == [((0, 1), ())] and len(topology.notes) == 3


def test_arm_cores_of_two_kinds_are_not_threads_and_share_a_domain(read):
    rows = "".join(f"{cpu},{cpu % 2},0,,,{cpu},{cpu},{cpu},0\n" for cpu in range(4))
    assert read(rows).counts == (1, 1, 1, 4, 4)
    clusters = read("# CPU,Core,Socket,L3\n0,0,0,0\n1,0,1,0\n")
    assert clusters.counts.packages == 2 and len(clusters.domains) == 1


def test_a_cpu_outside_the_l3_is_a_domain_apart(read):
    assert domains(read(PARSABLE + "3,2,0,0,,2,2,2\n"))[1] == ((3,), (0,))


@given(
    st.text("0123,:- \n", max_size=40), st.sampled_from(["# CPU,Core,,L2,L3,Node", "CPU NODE L3"])
)
def test_any_rows_are_read_or_refused(rows, header):
    with suppress(InvalidInput):
        topology = read_lscpu(f"{header}\n{rows}")
        assert sum(len(domain.cpus) for domain in topology.domains) == len(topology.cpus)


LABEL = st.none() | st.integers(0, 3)


@given(
    st.dictionaries(st.integers(0, 40), st.builds(Place, LABEL, LABEL, LABEL, LABEL), min_size=1)
)
def test_the_json_reads_back(places):
    distances = {(a, b): 10 + a + 2 * b for a in range(4) for b in range(4)}
    topology = Topology(name_cpus(places), {0: 5, 1: 0, 2: None, 3: 7}, distances)
    assert read_saved(json.loads(json.dumps(topology_json(topology)))) == topology


def test_domains_may_be_written_by_hand(read):
    written = [{"cpus": "0-3", "mems": "0"}, {"cpus": "4-7", "mems": 8}]
    topology = read(json.dumps({"domains": written}))
    assert domains(topology) == TWO_SOCKETS
    with pytest.raises(InvalidInput, match="disagree"):
        read(json.dumps(topology_json(topology) | {"domains": written[:1]}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (b"\0\1\2", "not text"),
        ("hello", "not a topology"),
        ("Architecture: x86_64\nCPU(s): 4\n", "use `lscpu -p`"),
        (PARSABLE + "3,2", "line 6"),
        (PARSABLE + "2,1,1,,,1,1,1,1", "CPU 2 is listed twice"),
        ("# CPU,Core\n", "no CPU"),
        ("# CPU,Core\n99999,0", "below 16,384"),
        (hwloc(2)[:-30], "cut short"),
        (hwloc(4), "versions 1 to 3"),
        ("<html/>", "not hwloc"),
        ('<!DOCTYPE t [<!ENTITY a "b">]><topology>&a;</topology>', "entities"),
        ('{"version": 2, "domains": []}', "version 2"),
        ('{"domains": [{"cpus": "0-1"}, {"cpus": "1"}]}', "CPU 1 is in two"),
        ('{"domains": [3]}', "not valid"),
        ("[1]", "this JSON is not"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(read, content, cause):
    with pytest.raises(InvalidInput, match=f"file: .*{cause}"):
        read(content)
