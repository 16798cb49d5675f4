"""What `watch` selects, says and keeps, on an engine whose containers are on another machine."""

import json
import threading

import pytest

from harness import wait_for
from roost.cli.durations import parse_duration_s
from roost.formats.docker_stats import Stats
from roost.model.usage import Sample
from roost.pin import watch
from roost.pin.usage import Meter

BRIEFLY = ("watch", "--duration", 0.01)


@pytest.fixture
def stacks(fake):
    for name, project, service in [
        ("web1", "shop", "web"),
        ("web2", "shop", "web"),
        ("db1", "shop", "db"),
        ("posts", "blog", "web"),
        ("loner", None, None),
    ]:
        fake.add(name, project, service, seen=False)
    fake.add("asleep", running=False)
    return fake


def test_use_is_summed_over_replicas_and_traffic_is_unknown(stacks, roost_pin):
    run = roost_pin("watch", "-p", "shop", "--duration", 0.5, "--json").json
    assert run["services"]["web"] == {
        "containers": 2,
        "cpu_cores": 1.0,
        "memory_bytes": 2**21,
        "io_bytes_per_s": None,
        "traffic_known": False,
        "cpus": "",
    }
    assert "Traffic is unknown for db, web" in run["notes"][0]
    assert "engine's own machine" in run["notes"][0]


def test_an_engine_without_cgroups_is_not_believed(stacks, roost_pin):
    stacks.info["CgroupDriver"] = "none"
    assert "no cgroups" in roost_pin(*BRIEFLY, "-p", "shop", status=2).err


@pytest.mark.parametrize(
    ("words", "services"),
    [(["-p", "shop", "db"], ["db"]), (["web1", "/loner"], ["loner", "web1"])],
)
def test_selection(stacks, roost_pin, words, services):
    assert list(roost_pin(*BRIEFLY, "--json", *words).json["services"]) == services


def test_a_container_can_be_named_by_its_id(stacks, roost_pin):
    assert "loner" in roost_pin(*BRIEFLY, stacks.named("loner")["Id"][:12]).out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "give --project, one of blog, shop"),
        (["-p", "shpo"], "running: blog, shop"),
        (["-p", "shop", "cart"], "no service of shop is called cart"),
        (["nobody"], "no container is called nobody"),
        (["asleep"], "asleep: not running"),
        (["loner", "--duration", "soon"], "--duration must be"),
        (["loner", "--duration", "0"], "above 0"),
        (["loner", "--duration", "31d"], "at most 30d"),
        (["loner", "--history", "/no/such/folder/h.json"], "cannot write"),
    ],
)
def test_refusals(stacks, roost_pin, words, complaint):
    assert complaint in roost_pin("watch", *words, status=2).err


def test_engines_that_cannot_be_used(roost_pin, monkeypatch):
    assert "no answer from Docker" in roost_pin("watch", status=1).err
    monkeypatch.setenv("DOCKER_HOST", "ssh://elsewhere.invalid")
    assert "an engine on this machine" in roost_pin("watch", status=2).err


def test_durations():
    assert list(map(parse_duration_s, ["90", "1.5m", "90 S", "2h"])) == [90, 90, 90, 7200]


def test_later_runs_add_to_a_history_and_removed_services_leave_it(stacks, roost_pin, tmp_path):
    file = tmp_path / "history.json"
    roost_pin(*BRIEFLY, "-p", "shop", "--history", file)
    del stacks.containers[stacks.named("db1")["Id"]]
    assert "run 2 of" in roost_pin(*BRIEFLY, "-p", "shop", "--history", file).err
    assert json.loads(file.read_text())["gone"] == ["db"]
    refusal = roost_pin(*BRIEFLY, "-p", "blog", "--history", file, status=2)
    assert "history of the project shop" in refusal.err


def test_a_long_watch_is_saved_as_it_goes_and_outlasts_its_engine(
    stacks, roost_pin, tmp_path, monkeypatch
):
    file = tmp_path / "history.json"
    monkeypatch.setattr(watch, "SAVE_S", 0.01)
    threading.Thread(target=lambda: wait_for(file.exists) and stacks.hang_up.set()).start()
    done = roost_pin("watch", "loner", "--history", file, status=1)
    assert "loner" in done.out and "hung up" in done.err
    (run,) = json.loads(file.read_text())["runs"]
    assert "The engine was lost" in run["notes"][-1]


def test_a_meter_counts_a_new_container_from_its_start_and_no_dip_twice():
    meter = Meter(started_s=100)
    meter.take(Stats(Sample(101, 1.0, None, None, None, 10)))
    meter.take(Stats(Sample(104, 1.0, None, None, None, 30)))
    meter.take(None)
    for at_s, total_bytes in enumerate([1000, 1300, 1100, 1300]):
        meter.take_process_io(at_s, total_bytes)
    assert meter.use() == (0.25, 20, 100)
