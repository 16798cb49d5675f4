"""Histories and plans."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec
import pytest

from roost.formats.graphs.history import Edge, History, Run, Service, history_graph
from roost.model.errors import InvalidInput
from roost.pin import files
from roost.pin.files import add_run, existing_pins, history_path, home_history, load_plan


def run(number=0, period_s=10, edges=(), **services):
    started_at = datetime.fromtimestamp(number, UTC)
    return Run(started_at, period_s, services or {"a": Service()}, list(edges))


def document(*runs, **more):
    return json.loads(msgspec.json.encode(History(runs=list(runs), **more)))


def test_each_figure_is_averaged_over_the_runs_that_could_measure_it():
    blind = Service(cpu_cores=4, traffic_known=False)
    graph = history_graph(
        document(
            run(0, 10, [Edge("a", "b", 1000, 10)], a=Service(cpu_cores=1), b=Service()),
            run(1, 30, a=Service(cpu_cores=2), b=Service(memory_bytes=5)),
            run(2, 40, a=blind, b=blind, c=blind, old=Service()),
            gone=["old"],
        )
    )
    assert graph.period_s == 80
    assert graph.services == {"a": (230 / 80, None, None), "b": (4, 5, None), "c": (4, None, None)}
    # 1,000 bytes in the 40 s that were measured.
    assert graph.edges == {("a", "b"): (2000, 20)}
    assert "traffic of c was never measured" in graph.notes[0] and "old" in graph.notes[1]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"format": "roost-pin-hist', "cut short"),
        ("a,b", "not JSON"),
        (json.dumps(document(run())) * 2, "several JSON values"),
        ("[]", "not a history"),
        (json.dumps(document(run()) | {"version": 2}), "version 2"),
        (json.dumps(document(run(period_s=0))), "not valid.*period_s"),
        (json.dumps(document(run(a=Service(cpu_cores=-1)))), "not valid.*cpu_cores"),
        (json.dumps(document(run(a=Service(cpus="x")))), "not valid.*cpus"),
        (json.dumps(document(run(edges=[Edge("a", "b", 1, 1)]))), "damaged"),
    ],
)
def test_a_damaged_or_newer_history_is_not_overwritten(tmp_path, pin_home, text, complaint):
    (file := tmp_path / "history.json").write_text(text)
    with pytest.raises(InvalidInput, match=complaint):
        add_run(file, None, run(), None)
    assert file.read_text() == text and existing_pins(file) == {}


def test_writers_take_turns_and_leave_nothing_else(tmp_path):
    file = tmp_path / "history.json"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: add_run(file, None, run(number), None), range(12)))
    assert history_graph(json.loads(file.read_text())).period_s == 120
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(("limit", "value"), [("MAX_RUNS", 2), ("MAX_HISTORY_BYTES", 500)])
def test_the_oldest_runs_make_room(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(files, limit, value)
    for number in range(5):
        kept = add_run(tmp_path / "history.json", None, run(number), None)
    assert [each.started_at.timestamp() for each in kept.runs] == [3, 4]


def test_the_default_history_is_the_only_one(pin_home):
    with pytest.raises(InvalidInput, match="nothing has been watched"):
        history_path(None)
    add_run(home_history("../odd"), "../odd", run(), None)
    assert history_path(None).parent == pin_home / "history"
    add_run(home_history("shop"), "shop", run(), None)
    assert history_path("shop") == home_history("shop")
    with pytest.raises(InvalidInput, match=r"one of \.\./odd, shop"):
        history_path(None)
    with pytest.raises(InvalidInput, match="has not been watched"):
        history_path("blog")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bare_plan_is_read_however_it_was_saved(tmp_path, encoding):
    text = '{"services": {\r\n"a": {"cpus": "0-2, 8", "mems": "1"}, "b": {"cpus": "3"}}}'
    (file := tmp_path / "plan.json").write_bytes(text.encode(encoding))
    assert load_plan(file).services == {"a": ((0, 1, 2, 8), (1,)), "b": ((3,), ())}


@pytest.mark.parametrize(
    ("plan", "complaint"),
    [
        ([], "not a plan"),
        ({"format": "other", "services": {}}, "not a plan"),
        ({"version": 2, "services": {}}, "version 2"),
        ({"services": {}}, "no services"),
        ({"project": 3, "services": {}}, "must be a name"),
        ({"services": {"a": {"cpus": 4}}}, "service 'a': cpus and mems must be lists"),
        ({"services": {"a": {"cpus": ""}}}, "no CPUs"),
        ({"services": {"a": {"cpus": "3-1"}}}, "backwards"),
    ],
)
def test_bad_plans(tmp_path, plan, complaint):
    (file := tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(InvalidInput, match=complaint):
        load_plan(file)
