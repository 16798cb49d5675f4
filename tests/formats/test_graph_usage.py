import pytest

from roost.formats.graphs import with_usage
from roost.formats.graphs.replicas import match_services
from roost.model.errors import InvalidInput
from roost.policy.cores.graph import Graph, Use

MIB = 2**20
GRAPH = Graph({"web": Use(), "db": Use(io_bytes_per_s=7)}, {})

DOCKER = """\
CONTAINER ID   NAME         CPU %    MEM USAGE / LIMIT   MEM %   NET I/O     BLOCK I/O   PIDS
0a1b2c3d4e5f   shop-web-1   10.00%   500MiB / 7.6GiB     6.40%   1kB / 2kB   0B / 4MB    3
1a1b2c3d4e5f   shop-web-2   15.00%   12MiB / 7.6GiB      0.10%   1kB / 2kB   0B / 4MB    3
2a1b2c3d4e5f   shop-web-3   --       -- / --             --      --          --          --
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "use").write_text(text)
        return with_usage(GRAPH, tmp_path / "use")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "service,cpu,memory\nweb,250m,512Mi\n",
        "Name;CPU (%);Memory (MB);Memory limit\nWEB;25,0;512;9\n",
        "app\tcpuCores\tmemory_bytes\nweb\t0.25\t536,870,912\n",
        "service,millicores,ram\nweb,200,512\nweb,300,512\n",
        '{"web": {"cpu": "25%", "memory": "0.5GiB"}}',
        '{"services": [{"name": "web", "cpu_cores": 0.25, "memory_mb": 512}]}',
        DOCKER,
        f"\x1b[2J\x1b[H{DOCKER}" * 2,
        '{"CPUPerc":"25.00%","Container":"0a1b","ID":"0a1b","MemPerc":"6%","BlockIO":"1B / 0B",'
        '"MemUsage":"512MiB / 2GiB","Name":"shop_web_1","NetIO":"1kB / 0B"}\n',
        "NAME                   CPU(cores)   MEMORY(bytes)\n"
        "web-7b976b6966-mnrrt   200m         500Mi\nweb-7b976b6966-x2k9p   50m          12Mi\n",
        "POD     NAME    CPU(cores)   MEMORY(bytes)\n"
        "web-0   app     200m         500Mi\nweb-0   proxy   50m          12Mi\n",
        "web-0   250m   512Mi\n",
    ],
)
def test_every_form_gives_the_same_use(read, text):
    services = read(text).services
    assert services["web"] == pytest.approx((0.25, 512 * MIB, None))
    assert services["db"] == GRAPH.services["db"]


def test_disk_is_reads_and_writes_and_what_is_not_given_stays(read):
    graph = read("service,memory,disk_read,disk_write\nweb,1.2GB,1MB/s,5\ndb,1Gi,,\n")
    assert graph.services == {"web": (None, 1.2e9, 1_000_005), "db": (None, 2**30, 7)}


def test_what_does_not_match_is_noted(read):
    strangers, missing = read("service,cpu\nweb,1\ncache,2\n").notes
    assert strangers.endswith("no service: cache.") and missing.endswith(": db.")


def test_the_whole_column_tells_the_unit_of_memory(read, monkeypatch):
    monkeypatch.setattr("roost.formats.tables.BATCH_CELLS", 1)
    assert read("service,memory\nweb,100\ndb,300000000\n").services["web"].memory_bytes == 100


def test_replicas_go_to_their_own_service_only():
    services = {"rate", "user", "user-timeline", "timeline", "geo", "reviews.default", "1"}
    expected = {
        "hotel-rate-1": "rate",
        "hotel_user-timeline_2": "user-timeline",
        "stack_user.1.abcdefghij0123456789abcde": "user",
        "reviews-v2-5b64f47978-x2k9p": "reviews.default",
    }
    others = ["hotel-mongodb-rate-1", "hotel-mongodb-geo-1", "user-mongodb", "web-1"]
    assert match_services([*expected, *others], services) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("service,cpu\nother,1\n", "none of its names"),
        ("service,cpu\n", "no rows"),
        ("service,colour\nweb,red\n", "not a table of use"),
        ("service,cpu\nweb,3 GB\n", "line 2: cpu '3 GB' has an unknown unit"),
        ('{"web": {"cpu": -1}}', "negative"),
        ("[1]", "not valid"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(read, text, cause):
    with pytest.raises(InvalidInput, match=f"use: .*{cause}"):
        read(text)
