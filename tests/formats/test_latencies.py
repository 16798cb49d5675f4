"""Files of latencies, and `roost budget`."""

import gzip
import json
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from roost.cli.main import build_app
from roost.formats.latencies import read_latencies
from roost.model.errors import InvalidInput, RoostError

TIMES_S = pytest.approx([0.0125, 0.02])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("latencies") / "file"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_latencies(path, **options)

    return read


def budget(line, **options):
    return CliRunner().invoke(build_app(), ["budget", *shlex.split(line)], **options)


def figures(line):
    return json.loads(budget(f"--slo p99<100ms --json {line}", catch_exceptions=False).stdout)


@pytest.mark.parametrize(
    "content",
    [
        "12.5\n20\n",
        "# run 3\n12,5\n\nNaN\n20",
        "12500 µs\n0.02s\n",
        "Latency (s)\r\n0.0125\r\n0.02\r\n".encode("utf-16"),
        gzip.compress(b"latency_us\n12500\n20000\n"),
        "latency_ms\n12,5\n20,0\n",
        "Latency report,2024\n\ntime,status,latencyMs\n1700000000,200,12.5\n1700000001,200,20\n",
        "sep=;\nid;Duration [ms]\n1;12,5\n2;20\n",
        "path  elapsed\n/a  12.5\n/b  20\n",
        "path,latency\n,(s)\n/a,0.0125\n/b,0.02\nTotal,0.0325\n",
        "path,latency_ms\n/x,n/a\n/a,12.5\n/b,20\n",
        "[12.5, null, 20]",
        '{"latencies_s": [0.0125, 0.02]}',
        '{"unit": "s", "values": [0.0125, 0.02]}',
        '{"id": 1, "timing": {"queue_s": 1, "run_s": 0.0125}}\n{"timing": {"run_s": 0.02}}',
    ],
)
def test_one_set_of_latencies(read, content):
    assert read(content).seconds_by_node == {None: TIMES_S}


@pytest.mark.parametrize(
    "content",
    [
        "Host Name,ms\na,12.5\nb,1\na,20\n",
        '{"a": [12.5, 20], "b": [1]}',
        '{"node": ["a", "b", "a"], "latency": [12.5, 1, 20]}',
    ],
)
def test_unlike_nodes(read, content):
    assert read(content).seconds_by_node == {"a": TIMES_S, "b": pytest.approx([0.001])}


def test_subtotals_are_no_node(read):
    found = read("node,latency_ms\na,1\nTotal,1\nb,2\nTotal,2\n").seconds_by_node
    assert list(found) == ["a", "b"]


def test_columns_and_units_can_be_named_and_a_guess_is_told(read):
    found = read("rack,x,y\n7,0.0125,1\n7,0.02,1\n", column="X", node_column="rack", unit="s")
    assert found.seconds_by_node == {"7": TIMES_S}
    assert "taken as ms" in read("1\n2\n").notes[0] and not read("1ms\n2ms\n").notes


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "empty"),
        ("latency\n", {}, "no latencies"),
        ("5\n", {}, "at least two"),
        ("0\n0\n", {}, "not all zero"),
        ("1\n2\n-3\n", {}, "line 3.*negative"),
        ("1\n2\nslow\n4\n", {}, "line 3.*not a number"),
        ("1\nslow\n3\n4\n", {}, "line 2.*not a number"),
        ("latency\nslow\n3\n4\n", {}, "line 2.*not a number"),
        ("1\n2\n3 kg\n", {}, "unknown unit"),
        ("node,latency\na,slow\na,1\nb,2\n", {}, "line 2.*not a number"),
        ("1,12\n2,15\n", {}, "add a header"),
        ("x,y\n1,2\n3,4\n", {}, "--column.*x, y"),
        ("x,y\n1,2\n3,4\n", {"column": "z"}, "no column 'z'"),
        ("latency_ms\n1\n2\n", {"unit": "s"}, "--unit is s"),
        ("time\n1700000000\n1700000001\n", {}, "over a week"),
        ("[1, 2", {}, "JSON is broken"),
    ],
)
def test_bad_files(read, content, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content, **options)


@given(st.lists(st.sampled_from([*'012,;.\n\n\t "#[]{}:-', "ms", "node", "latency"])).map("".join))
def test_any_text_is_read_or_refused(read, text):
    try:
        found = read(text)
    except InvalidInput as error:
        assert "file: " in str(error)
    else:
        assert all(min(times) >= 0 for times in found.seconds_by_node.values())


def test_a_budget_from_flags():
    found = figures("--fanout 100 --cv 1")
    assert (found["task_mean_ms"], found["task_variance_ms2"]) == pytest.approx(
        (10.86322, 118.0097)
    )
    assert found["network"] is found["compute"] is found["measured"] is None
    assert 10.87 < figures("--fanout '1: 100, 10: 10, 100: 1'")["task_mean_ms"] < 21.7

    split = "--fanout 100 --cpu-ms 7 --moved-mb 3 --link-mb-per-s 1000 --network-cv 1"
    found = figures(split)
    assert found["network"]["mean_ms"] == pytest.approx(4.44350)
    assert found["compute"]["job_min_cores"] == pytest.approx(100 * 7 / 10.36816)
    assert "67.51 cores" in budget(f"--slo p99<100ms {split}").stdout


def test_a_target_that_cannot_be_met_fails_and_offers_one_that_can():
    line = "--fanout 100 --cpu-ms 10 --cores 8 --json"
    refused = budget(f"--slo p99<100ms {line}")
    assert type(refused.exception) is RoostError and "13 waves" in str(refused.exception)
    offered = json.loads(refused.stdout)["would_fit"]
    assert json.loads(budget(f"--slo {offered} {line}").stdout)["fits"]


@pytest.mark.parametrize(("samples", "basis"), [(100, "forktail"), (2000, "measured")])
def test_a_budget_from_a_file_of_unlike_nodes(tmp_path, samples, basis):
    quantiles = -np.log1p(-(np.arange(samples) + 0.5) / samples)
    rows = [f"{node},{mean * q}" for node, mean in (("a", 10), ("b", 30)) for q in quantiles]
    (path := tmp_path / "tasks.csv").write_text("\n".join(["node,latency_ms", *rows]))
    found = figures(f"{path} --fanout 2")
    # The slow node's own p99 is nearly the job's.
    assert found["measured"]["job_tail_ms"] == pytest.approx(138.2, rel=0.04)
    assert (found["basis"], found["measured"]["meets_slo"]) == (basis, False)
    budgets = [node["budget_ms"] for node in found["measured"]["nodes"]]
    assert budgets == pytest.approx([7.24, 21.7], rel=0.04)
    assert "misses the target" in budget(f"{path} --slo p99<100ms --fanout 2").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--fanout 0", "from 1 to"),
        ("--fanout 1,000", "whole number"),
        ("--fanout 1:0", "above 0"),
        ("--cv nan", "--cv must be"),
        ("--cpu-ms -1", "--cpu-ms must be"),
        ("--moved-mb 1", "needs --link-mb-per-s"),
        ("--cores 4", "needs --cpu-ms"),
        ("--unit s", "needs a FILE"),
        ("missing.csv", "missing.csv: no such file"),
        ("missing.csv --cv 1", "leave out --cv"),
        ("missing.csv --unit kg", "--unit is"),
    ],
)
def test_bad_flags(line, cause):
    with pytest.raises(InvalidInput, match=cause):
        figures(line)


def test_a_comma_beside_whole_numbers_is_not_taken_for_a_decimal_mark(read):
    with pytest.raises(InvalidInput, match=r"line 2: .*'1,234' may have a decimal mark"):
        read("987\n1,234\n1,100\n")
    for rows, times_s in (("1,234\n2,500", [1.234, 2.5]), ("1,234\n2,5\n3", [1.234, 2.5, 3])):
        found = read(f"latency_s\n{rows}\n").seconds_by_node[None]
        assert list(found) == pytest.approx(times_s)
