import json
import os

from typer.testing import CliRunner

from roost.cli.main import build_app
from roost.model.cpusets import parse_cpuset

SPLIT_CACHE = "# CPU,Core,Socket,Node,L3\n0,0,0,0,0\n1,1,0,1,0\n2,0,0,0,0\n3,1,0,1,0\n"


def topology(*arguments, stdin=None):
    return (
        CliRunner()
        .invoke(build_app(), ["topology", *arguments], stdin, catch_exceptions=False)
        .stdout
    )


def test_the_tree_shows_an_l3_that_spans_nodes():
    assert topology("-", stdin=SPLIT_CACHE).splitlines() == [
        "1 package, 2 NUMA nodes, 1 L3 cache, 2 cores, 4 threads: 2 domains",
        "└── Package 0",
        "    ├── NUMA node 0",
        "    │   └── Domain 0: CPUs 0,2; shares its L3 with domain 1",
        "    │       └── 1 core: [0,2]",
        "    └── NUMA node 1",
        "        └── Domain 1: CPUs 1,3; shares its L3 with domain 0",
        "            └── 1 core: [1,3]",
    ]


def test_the_json_has_counts_and_domains_and_is_a_source_itself():
    printed = topology("-", "--json", stdin=SPLIT_CACHE)
    found = json.loads(printed)
    counts = [found[key] for key in ("packages", "numa_nodes", "l3_caches", "cores", "threads")]
    assert counts == [1, 2, 1, 2, 4]
    assert found["domains"] == [{"cpus": "0,2", "mems": "0"}, {"cpus": "1,3", "mems": "1"}]
    assert topology("-", "--json", stdin=printed) == printed


def test_without_a_source_it_is_the_allowed_cpus():
    domains = json.loads(topology("--json"))["domains"]
    assert {cpu for each in domains for cpu in parse_cpuset(each["cpus"])} == os.sched_getaffinity(
        0
    )
