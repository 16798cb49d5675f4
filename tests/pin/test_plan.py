import ctypes
import json
import shutil
import subprocess
from collections import Counter
from html.parser import HTMLParser
from itertools import pairwise
from statistics import geometric_mean

import numpy as np
import pymetis
import pytest
import yaml
from scipy.sparse import coo_array

from roost.formats.graphs import read_graph
from roost.formats.topologies import read_topology
from roost.model.cpusets import format_cpuset
from roost.pin.files import home_history, latest_plan_path, load_plan
from roost.pin.planning import propose
from roost.policy.cores import planner
from roost.policy.cores.graph import Graph, Traffic, Use
from roost.policy.cores.plans import PinOptions
from roost.policy.cores.topology import Cpu, Topology
from traces import SHARED, needs_shared

LEFT, RIGHT = "0-1,4-5", "2-3,6-7"
PAIRS = "source,target,calls\nweb,api,900\njobs,mail,800\napi,jobs,3\n"


@pytest.fixture
def plan(roost_pin, tmp_path, monkeypatch):
    """On two packages of one domain each, and by default for two chatty pairs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(planner, "THOROUGH", planner.QUICK)
    rows = (f"{cpu},{cpu % 4},{cpu % 4 // 2},{cpu % 4 // 2},{cpu % 4 // 2}" for cpu in range(8))
    (tmp_path / "machine").write_text("# CPU,Core,Socket,Node,L3\n" + "\n".join(rows))

    def run(*words, graph=PAIRS, **options):
        if graph is not None:
            (tmp_path / "graph.csv").write_text(graph)
            words = ("--graph", "graph.csv", *words)
        return roost_pin("plan", "--topology", "machine", *words, **options)

    return run


def cpus_of(document):
    return {name: pin["cpus"] for name, pin in document["services"].items()}


def watched(**pins):
    names = ["web", "api", "jobs", "mail"]
    run = {
        "started_at": "2026-01-01T00:00:00Z",
        "period_s": 60,
        "services": {name: {"cpu_cores": 1, "cpus": pins.get(name, "")} for name in names},
        "edges": [
            {"caller": caller, "callee": callee, "bytes": 10**6, "messages": 10}
            for caller, callee in (names[:2], names[2:])
        ],
    }
    path = home_history("shop")
    path.parent.mkdir(parents=True, exist_ok=True)
    history = {"format": "roost-pin-history", "version": 1, "project": "shop", "runs": [run]}
    path.write_text(json.dumps(history))


def test_the_document_is_printed_and_kept(plan):
    document = plan("--distances", "1:10:100", "--json").json
    cpus = cpus_of(document)
    assert cpus["web"] == cpus["api"] != cpus["jobs"] == cpus["mail"]
    assert {(p["cpus"], p["mems"]) for p in document["services"].values()} == {
        (LEFT, "0"),
        (RIGHT, "1"),
    }
    assert (document["format"], document["version"]) == ("roost-pin-plan", 1)
    assert document["graph"] == {"services": 4, "edges": 3, "calls": 1703, "bytes": None}
    assert list(document["comparison"]) == ["hierarchical", "flat", "round-robin"]
    assert document["comparison"]["hierarchical"]["cost"] == 300
    assert [group["services"] for group in document["groups"]] == [["web", "api"], ["jobs", "mail"]]
    assert "project" not in document
    assert json.loads(latest_plan_path().read_text()) == document
    assert load_plan(latest_plan_path()).services["web"][0] in {(0, 1, 4, 5), (2, 3, 6, 7)}


def test_the_table_shows_baselines_groups_and_assumptions(plan):
    out = plan("--method", "flat").out
    for words in (LEFT, "flat METIS (this plan)", "round-robin", "web, api", "weigh the same"):
        assert words in out


def test_usage_decides_the_number_of_domains(plan, tmp_path):
    (tmp_path / "use.csv").write_text("service,cpu_cores\nweb,0.5\napi,0.5\njobs,0.5\nmail,0.5\n")
    assert set(cpus_of(plan("--usage", "use.csv", "--json").json).values()) == {LEFT}


def test_constraints(plan):
    words = "--fixed", "web=2,6", "--apart", "web, api", "--together", "api,mail", "--json"
    cpus = cpus_of(plan(*words).json)
    assert (cpus["web"], cpus["api"], cpus["mail"]) == ("2,6", LEFT, LEFT)


def test_a_previous_plan_is_kept_to(plan, tmp_path):
    fresh = cpus_of(plan("--json").json)
    mirrored = {name: LEFT if cpus == RIGHT else RIGHT for name, cpus in fresh.items()}
    services = {name: {"cpus": cpus} for name, cpus in mirrored.items()}
    (tmp_path / "old.json").write_text(json.dumps({"services": services}))
    document = plan("--previous", "old.json", "--json").json
    assert (cpus_of(document), document["moved"]) == (mirrored, [])
    assert document["comparison"]["previous"] == document["comparison"]["hierarchical"]


def test_by_default_it_plans_what_was_watched_and_knows_its_pins(plan):
    assert "roost pin watch" in plan(graph=None, status=2).err
    watched(web="2", api="0-7")
    document = plan("--json", graph=None).json
    assert document["project"] == "shop"
    assert cpus_of(document) == {"web": RIGHT, "api": RIGHT, "jobs": LEFT, "mail": LEFT}
    assert document["moved"] == ["web"]
    kept = plan("--project", "shop", "--keep-pins", "--json", graph=None).json
    assert (cpus_of(kept)["web"], cpus_of(kept)["api"], kept["moved"]) == ("2", RIGHT, [])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--domains 3", "has 2 domains"),
        ("--domains 0", "--domains"),
        ("--distances 1:10", "1:10:100"),
        ("--fixed web", "NAME=CPUS"),
        ("--fixed web=0 --fixed web=1", "fixed twice"),
        ("--apart web", "two or more"),
        ("--together web,apu", "did you mean 'api'"),
        ("--project shop", "--graph"),
        ("--previous graph.csv", "not JSON"),
        ("--html graph.csv", "overwrite"),
        ("--html nowhere/plan.html", "no folder"),
        ("--html out --compose out", "overwrite"),
    ],
)
def test_bad_input_is_one_line(plan, words, message):
    done = plan(*words.split(), status=2)
    assert message in done.err and done.err.count("\n") == 1 and not done.out
    assert not latest_plan_path().exists()


def test_the_plan_is_printed_though_nothing_can_be_written(plan, pin_home):
    pin_home.parent.write_text("not a folder")
    done = plan("--json", "--html", "/dev/full", status=1)
    assert len(done.json["services"]) == 4
    assert "will not find this plan" in done.err and "No space" in done.err


def test_the_override_has_only_quoted_cpusets_and_spares_the_users_file(plan, tmp_path):
    for _ in range(2):
        done = plan("--compose", "pins.yaml", "--fixed", "no=1", graph="source,target\nno,a b\n")
    assert yaml.safe_load((tmp_path / "pins.yaml").read_text()) == {
        "services": {"no": {"cpuset": "1"}}
    }
    assert "a b" in done.err
    (tmp_path / "compose.yaml").write_text("services: {}\n")
    assert "did not write" in plan("--compose", "compose.yaml", status=2).err
    assert (tmp_path / "compose.yaml").read_text() == "services: {}\n"


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
@pytest.mark.parametrize("version", [{}, {"version": "3.8"}])
def test_compose_accepts_the_override(plan, tmp_path, version):
    cpus = cpus_of(plan("--compose", "pins.yaml", "--json").json)
    base = {**version, "services": {name: {"image": "none"} for name in cpus}}
    (tmp_path / "base.yaml").write_text(yaml.safe_dump(base))
    merged = subprocess.check_output(
        ["docker-compose", "-f", "base.yaml", "-f", "pins.yaml", "config"]
    )
    assert {n: each["cpuset"] for n, each in yaml.safe_load(merged)["services"].items()} == cpus


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = Counter(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("more", "labels"), [(0, 5), (200, 2)])
def test_the_picture_stands_alone_and_keeps_names_as_text(plan, tmp_path, more, labels):
    name = "<script src=//x>&"
    graph = PAIRS + f"web,{name},500\n" + "".join(f"web,s{at},1\n" for at in range(more))
    plan("--html", "plan.html", graph=graph)
    page = Page((tmp_path / "plan.html").read_text())
    assert not page.tags["script"] and page.attributes.isdisjoint({"src", "href"})
    assert name in page.text and f"CPUs {RIGHT}" in page.text
    assert page.tags["text"] == labels


def test_metis_cannot_spoil_the_json(capfd, monkeypatch):
    """With a few heavy vertices, k-way METIS prints that it cannot bisect an empty graph."""
    monkeypatch.setattr(planner, "THOROUGH", planner.QUICK)
    machine = Topology(tuple(Cpu(cpu, cpu, cpu // 16, 0, 0) for cpu in range(256)))
    services = {f"s{at}": Use(1.0 if at < 3 else 0.0) for at in range(18)}
    graph = Graph(services, dict.fromkeys(pairwise(services), Traffic(messages=1)))

    def printed_by(call):
        call(graph, machine, PinOptions(domains=16, method="flat"))
        ctypes.CDLL(None).fflush(None)
        return capfd.readouterr().out

    assert "Cannot bisect" in printed_by(planner.plan)
    assert printed_by(propose) == ""


@needs_shared
@pytest.mark.long
def test_real_graphs_cost_at_most_77_percent_of_flat_metis(roost_pin):
    """The costs and the baseline are worked out here, not taken from the document."""
    machine = SHARED / "topologies/epyc-7451/hwloc-v2.xml"
    domains = [format_cpuset(domain.cpus) for domain in read_topology(machine).domains]
    at = np.arange(16)
    distances = np.select([at[:, None] // n == at // n for n in (1, 2, 8)], [0, 1, 10], 100)
    ratios = []
    for path in (
        "call-graphs/jaeger-ui-large.jaeger-deps.json",
        "metis/add20.graph",
        "metis/4elt.graph",
    ):
        words = "--topology", machine, "--domains", 16, "--distances", "1:10:100", "--json"
        cpus = cpus_of(roost_pin("plan", "--graph", SHARED / path, *words).json)
        ours = np.array([domains.index(each) for each in cpus.values()])
        assert np.bincount(ours).max() <= 1.03 * len(ours) / 16

        index, edges = {name: at for at, name in enumerate(cpus)}, read_graph([SHARED / path]).edges
        ends = np.array([(index[a], index[b]) for a, b in edges]).T
        calls = coo_array(([int(each.messages) for each in edges.values()], ends), (len(ours),) * 2)
        both = (calls + calls.T).tocsr()
        adjacency = pymetis.CSRAdjacency(both.indptr.tolist(), both.indices.tolist())
        flat = np.array(pymetis.part_graph(16, adjacency, eweights=both.data, recursive=False)[1])
        costs = [(calls.data * distances[p[ends[0]], p[ends[1]]]).sum() for p in (ours, flat)]
        ratios.append(costs[0] / costs[1])
    assert geometric_mean(ratios) <= 0.77, ratios
