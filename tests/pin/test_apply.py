"""`apply` and `undo` on a made-up machine."""

import json
import os
import signal

import pytest

from roost.host.docker import kernel
from roost.pin.files import existing_pins, history_path, save_plan

PLAN = {"db": ("0-3", "0"), "web": ("4-7", "1")}
FREE = ("0-7", "")
PINNED = {"db1": ("0-3", ""), "web1": ("4-7", ""), "web2": ("4-7", "")}


def plan(services=PLAN, project="shop"):
    placed = {name: {"cpus": cpus, "mems": mems} for name, (cpus, mems) in services.items()}
    return save_plan({"project": project, "services": placed})


def statuses(done):
    return {each["name"]: each["status"] for each in done.json["containers"]}


def fail(name, how):
    """Only its first update."""
    faults = {name: how}
    return lambda updated: faults.pop(updated, None)


@pytest.fixture
def shop(fake):
    fake.add("db1", "shop", "db", cpus="6")
    fake.add("web1", "shop", "web")
    fake.add("web2", "shop", "web", running=False)
    return fake


def test_all_replicas_are_pinned_and_read_back(shop, roost_pin):
    shop.add("other", "blog", "web")
    plan()
    done = roost_pin("apply", "--json").json
    assert shop.cpusets() == PINNED | {"other": ("", "")}
    effective = [each["effective"] for each in done["containers"]]
    assert effective == [{"cpus": "0-3", "mems": "0-1"}, {"cpus": "4-7", "mems": "0-1"}, None]
    assert "Only Docker, not the kernel, confirms web2" in done["notes"][0]
    assert set(statuses(roost_pin("apply", "--json")).values()) == {"unchanged"}


def test_dry_runs_change_nothing(shop, roost_pin, pin_home):
    plan()
    assert "any -> 4-7" in roost_pin("apply", "--dry-run").out
    assert not shop.updates and not (pin_home / "journal.json").exists()
    roost_pin("apply")
    shop.updates.clear()
    assert "0-3 -> 6" in roost_pin("undo", "--dry-run").out
    assert not shop.updates
    assert statuses(roost_pin("undo", "--json"))["db1"] == "restored"


def test_undo_goes_back_to_before_the_first_apply_with_full_lists(shop, roost_pin):
    roost_pin("apply", plan({"web": ("1", "")}))
    roost_pin("apply", plan())
    roost_pin("undo")
    assert shop.cpusets() == {"db1": ("6", ""), "web1": FREE, "web2": FREE}
    assert "nothing to undo" in roost_pin("undo").err


def test_memory_nodes_that_the_first_release_narrowed_are_opened(shop, roost_pin, pin_home):
    roost_pin("apply", plan())
    journal = json.loads((pin_home / "journal.json").read_text())
    entry = journal["containers"][key := shop.named("web1")["Id"]]
    entry["restore"]["mems"], entry["written"][1]["mems"] = "0-1", "1"
    (pin_home / "journal.json").write_text(json.dumps(journal))
    shop.update(key, {"CpusetMems": "1"})
    roost_pin("apply")
    assert shop.cpusets()["web1"] == ("4-7", "0-1")


def test_pages_are_moved_to_the_plans_nodes_or_it_says_why_not(shop, roost_pin, monkeypatch):
    moved = {}

    def move_pages(pid, allowed, preferred):
        moved[pid] = set(preferred)
        if preferred == {1}:
            raise PermissionError

    monkeypatch.setattr(kernel, "move_pages", move_pages)
    roost_pin("apply", plan(), "--dry-run")
    assert not moved
    assert "The memory that web1 already had stays put" in roost_pin("apply").err
    assert [moved[shop.named(name)["State"]["Pid"]] for name in ("db1", "web1")] == [{0}, {1}]


@pytest.mark.parametrize(
    ("services", "project", "complaint"),
    [
        (PLAN | {"web": ("6-9", "")}, "shop", "CPUs 8-9, but the engine's host has only 0-7"),
        (PLAN | {"web": ("6", "2")}, "shop", "memory nodes 2, but the engine's host has only 0-1"),
        (PLAN | {"cart": ("1", "")}, "shop", "no container in the project shop for cart"),
        (PLAN | {"other": ("1", "")}, "shop", "no container in the project shop for other"),
        (PLAN | {"web1": ("1", "")}, "shop", "the container web1 twice"),
        (PLAN, None, "web is a service of blog, shop; give --project"),
    ],
)
def test_what_can_be_known_is_refused_before_any_change(
    shop, roost_pin, services, project, complaint
):
    shop.add("other", "blog", "web")
    assert complaint in roost_pin("apply", plan(services, project), status=2).err
    assert not shop.updates


def test_an_engine_without_cpusets_is_told_what_it_needs(shop, roost_pin):
    shop.info["CPUSet"] = False
    assert "Delegate=cpuset" in roost_pin("apply", plan(), status=1).err
    assert not shop.updates


def test_it_stays_inside_the_allowed_cpus_and_says_what_is_not_enforced(fake, roost_pin):
    fake.allow("2,4-5", "0")
    fake.add("a")
    fake.add("b", running=False)
    assert "allowed only 2,4-5" in roost_pin("apply", plan({"a": ("0-1", "")}, None), status=2).err
    done = roost_pin("apply", plan({"a": ("0-3", "0-1"), "b": ("4-7", "")}, None))
    assert fake.cpusets() == {"a": ("2", ""), "b": ("4-5", "")}
    assert "Not enforced: CPUs 0-1,3 for a. Only 2,4-5 are allowed, so it gets 2." in done.err
    assert "Not enforced: memory nodes 1 for a" in done.err
    roost_pin("undo")
    assert fake.cpusets() == {"a": ("2,4-5", ""), "b": ("2,4-5", "")}


def test_on_another_machine_memory_nodes_are_left_alone(fake, roost_pin):
    fake.add("a", seen=False)
    done = roost_pin("apply", plan({"a": ("2", "1")}, None))
    assert "Only Docker" in done.err
    roost_pin("undo")
    assert [body for _, body in fake.updates] == [{"CpusetCpus": "2"}, {"CpusetCpus": "0-7"}]


@pytest.mark.parametrize(
    ("fault", "complaint", "left"),
    [
        ("refuse", "runc said no", ("", "")),
        ("discard", "Cpuset discarded", ("", "")),
        ("not in the kernel", "the kernel enforces CPUs 0-7", FREE),
    ],
)
def test_a_partial_failure_is_rolled_back(shop, roost_pin, fault, complaint, left):
    shop.on_update = fail("web1", fault)
    said = roost_pin("apply", plan(), status=1).err
    assert complaint in said and "back where it was" in said
    assert shop.cpusets() == {"db1": ("6", ""), "web1": left, "web2": ("", "")}
    assert statuses(roost_pin("undo", "--json")) == {}


def test_a_roll_back_returns_to_the_earlier_plan_which_can_still_be_undone(shop, roost_pin):
    roost_pin("apply", plan())
    shop.on_update = fail("web2", "refuse")
    roost_pin("apply", plan({"db": ("7", "1"), "web": ("0", "0")}), status=1)
    assert shop.cpusets() == PINNED
    roost_pin("undo")
    assert shop.cpusets() == {"db1": ("6", ""), "web1": FREE, "web2": FREE}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_rolls_back(shop, roost_pin, number):
    shop.on_update = lambda name: os.kill(os.getpid(), number)
    assert "interrupted" in roost_pin("apply", plan(), status=130).err
    assert shop.cpusets() == {"db1": ("6", ""), "web1": ("", ""), "web2": ("", "")}


def test_an_update_that_got_no_answer_stays_in_the_journal(shop, roost_pin):
    shop.on_update = fail("web1", "hang up")
    assert "web1 may still be pinned" in roost_pin("apply", plan(), status=1).err
    assert list(statuses(roost_pin("undo", "--json"))) == ["web1"]


def test_undo_after_a_kill_in_the_middle(shop, roost_pin, user):
    user.env["DOCKER_HOST"] = f"unix://{shop.socket}"
    shop.on_update = lambda name: name == "web1" and applying.kill()
    applying = user.start("pin", "apply", plan())
    assert applying.wait(60) == -signal.SIGKILL
    shop.on_update = lambda name: None
    assert shop.cpusets()["db1"][0] == "0-3"
    assert statuses(roost_pin("undo", "--json"))["web2"] == "unchanged"
    assert shop.cpusets()["db1"][0] == "6" and shop.cpusets()["web1"][0] in ("", "0-7")


def test_undo_says_what_is_gone_or_changed_and_keeps_what_failed(shop, roost_pin):
    roost_pin("apply", plan())
    del shop.containers[shop.named("web2")["Id"]]
    shop.named("db1")["HostConfig"]["CpusetCpus"] = "5"
    shop.on_update = fail("web1", "refuse")
    done = roost_pin("undo", "--json", status=1)
    assert statuses(done) == {"db1": "left", "web1": "failed", "web2": "gone"}
    assert "nothing to restore: web2" in done.err
    assert statuses(roost_pin("undo", "--json")) == {"web1": "restored"}
    assert shop.cpusets()["db1"][0] == "5"


def test_undo_keeps_to_its_engine_and_project(shop, roost_pin, monkeypatch, tmp_path):
    roost_pin("apply", plan())
    assert statuses(roost_pin("undo", "--project", "blog", "--json")) == {}
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("DOCKER_HOST", f"unix://{tmp_path}/other")
        assert f"DOCKER_HOST=unix://{shop.socket}" in roost_pin("undo").err
    assert len(statuses(roost_pin("undo", "--project", "shop", "--json"))) == 3


@pytest.mark.parametrize("change", [{"version": 2}, {"containers": {"a": 1}}, {"format": "x"}])
def test_a_damaged_or_newer_journal_stops_both(shop, roost_pin, pin_home, change):
    plan()
    text = json.dumps({"format": "roost-pin-journal", "version": 1} | change)
    (pin_home / "journal.json").write_text(text)
    for command in ("apply", "undo"):
        assert "journal.json" in roost_pin(command, status=2).err
    assert (pin_home / "journal.json").read_text() == text and not shop.updates


def test_a_plan_learns_of_pins_from_the_latest_watch_apply_or_undo(shop, roost_pin):
    def pins():
        return existing_pins(history_path(None))

    roost_pin("watch", "--duration", 0.01)
    assert pins() == {"db": (6,)}
    roost_pin("apply", plan())
    assert pins() == {"db": (0, 1, 2, 3), "web": (4, 5, 6, 7)}
    roost_pin("undo")
    assert pins() == {"db": (6,)}
    shop.named("db1")["HostConfig"]["CpusetCpus"] = "5"
    roost_pin("watch", "--duration", 0.01)
    assert pins() == {"db": (5,)}


def test_apply_needs_a_plan(roost_pin):
    assert "run `roost pin plan`" in roost_pin("apply", status=2).err
