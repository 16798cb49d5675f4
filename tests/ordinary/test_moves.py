"""A component gives the same answers at every site, or stays, or fails with the cause."""

import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from harness import User, needs_two_cores, wait_for
from roost.components.outside.readings import has_any, mutable_ids
from runtime.support import deploy_app, explain, failure, result, workers

APP = Path(__file__).with_name("outside_app.py")

pytestmark = [pytest.mark.long, needs_two_cores]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("moves"))
    yield user.serve("--nodes", 2, "--label", "disks")
    user.close()


def run(server, *args):
    done = server.user.roost("run", APP, *args)
    return done.stdout, done.stderr


HOLDS = {
    "Mutated": "Mutated.needle uses outside_app.SETTINGS, which the program changes",
    "Rebound": "level uses outside_app.LEVEL, which the program changes",
    "RareWriter": "RareWriter.more changes outside_app.ERRORS",
    "ClassCount": "ClassCount.count",
    "Closure": "count in the closure of counter.step",
    "Default": "a default argument of remember",
    "Cached": "the cache of cached",
    "Environment": "the environment",
    "Files": ".exists, and so files",
    "Dice": "the shared random generator",
    "Printer": "print, and so the terminal",
    "Locked": "outside_app.LOCK",
    "Importer": "shutil",
}


def test_state_outside_a_component_holds_it_and_explain_names_that_state(server):
    client = server.user.start("run", APP, "held", stdin=subprocess.PIPE)
    path = "/v1/calls?function=outside_app.__components__&status=running"
    host = wait_for(lambda: server.get(path)["calls"], 60)[0]["id"]
    wait_for(lambda: len(explain(server, host)["staying"]) == len(HOLDS), 60)
    assert client.communicate("", timeout=60) == ("", "") and client.returncode == 0
    found = {each["name"]: each["reason"] for each in explain(server, host)["staying"]}
    assert {name: why for name, why in found.items() if HOLDS[name] not in why} == {}
    shown = server.user.roost("explain", host).stdout
    assert f"Mutated does not move by itself: {HOLDS['Mutated']}\n" in shown


def test_a_value_that_each_import_makes_anew_holds_it(server):
    said = run(server, "unlike", "Unlike")[0]
    assert said.startswith("client Unlike it uses outside_app.IMPORTED_BY, which has another value")


@pytest.mark.parametrize(("name", "variable"), [("Sharer", "OPTIONS"), ("RowSharer", "TABLE")])
def test_an_object_that_a_move_would_part_from_its_variable_holds_it(server, name, variable):
    said = run(server, "unlike", name)[0]
    assert said.startswith(f"client {name} its state shares an object with outside_app.{variable}")


def test_sharing_is_seen_in_views_and_beside_what_cannot_be_pickled():
    grid, row = np.arange(12).reshape(3, 4), [1]
    cells = np.array([None, row], dtype=object)
    for value, part in [(grid, grid[1]), (cells, row), ({"a": (threading.Lock(), row)}, row)]:
        assert has_any(value, mutable_ids([part]))
        assert not has_any(value, mutable_ids([part.copy(), grid.dtype, "a"]))


LOGGING = """
    import logging, roost
    from roost.components.outside.holds import why_class_held

    log = logging.getLogger("app")

    @roost.component
    class Talker:
        def talk(self):
            log.info("said")

    def main():
        logging.basicConfig(filename="app.log", level=logging.INFO)
        print(why_class_held(Talker, "client"))
"""


def test_a_logger_holds_it_if_the_program_configures_logging(server):
    said = server.user.roost("run", server.user.write("talks/talks.py", LOGGING)).stdout
    assert said == "it may use the settings of logging, which the program changes\n"


def test_constants_hold_nothing_and_a_change_after_the_move_is_seen(server):
    assert "moved" in run(server, "changed_after_the_move")[1]


def test_a_component_placed_by_hand_sees_and_makes_the_programs_changes(server):
    at_the_client = run(server, "by_hand", "local")
    assert "['one', 'two'] {'needle': b'c', 'seen': ['three']} b'late'" in at_the_client[0]
    assert run(server, "by_hand", "moved") == run(server, "by_hand", "anchored") == at_the_client


def test_variables_that_share_their_parts_do_so_at_every_site(server):
    at_the_client = run(server, "aliased", "local")
    assert "(13, [13, 3, 4])" in at_the_client[0]
    assert run(server, "aliased", "anchored") == at_the_client


def test_a_change_that_cannot_follow_is_an_error_that_names_the_variable(server, tmp_path):
    stdout, stderr = run(server, "cannot_follow", tmp_path)
    own, unsent, sent, raced = stdout.splitlines()
    assert (own, sent) == ("False False", "1")
    assert "outside_app.CONNECTION was changed on node-1" in stderr and "has its own" in stderr
    assert "outside_app.HOOK was changed on client, and cannot be sent" in unsent
    assert "outside_app.total was changed on" in raced and "at once" in raced


def test_a_generator_does_what_a_plain_one_does_at_every_site(server):
    plain = run(server, "generators", "plain")
    assert plain[0].startswith("19 980 ['finally']\n979 ['finally', 'finally']\n")
    assert run(server, "generators", "local") == run(server, "generators", "anchored") == plain


def test_a_generator_runs_ahead_if_its_author_allows_it(server):
    assert run(server, "prefetching") == ("", "")


PLANNED = """
    MODE = {"upper": False}

    class Disk:
        def __init__(self):
            self.rows = []

        def read(self):
            with open(__file__) as file:
                text = file.read(9).strip()
            return text.upper() if is_upper() else text

        def sort(self, rows):
            rows.sort()

        def keep(self, rows):
            self.rows = rows

        def all(self):
            return self.rows

        def fresh(self):
            return list(self.rows)

        def size(self):
            return len(self.rows)

    def is_upper():
        return MODE["upper"]

    def main(scenario="usual"):
        disk, rows = Disk(), [2, 1]
        disk.read()
        if scenario == "harmless":
            MODE["upper"] = True
            disk.sort(sorted(rows))
            disk.keep([3])
            disk.fresh().append(4)
            disk.all()
            disk.keep(rows)
            disk.keep([5])
            rows.append(6)
            print(disk.read(), disk.size())
        elif scenario == "sorts":
            disk.sort(rows)
        elif scenario == "keeps":
            disk.keep(rows)
            rows.append(3)
        elif scenario == "aliases":
            disk.all().append(3)
        print(rows, disk.size())
"""


def test_a_plan_gives_the_right_answer_or_an_error_on_a_path_that_was_not_profiled(server):
    user, app = server.user, server.user.write("planned/planned.py", PLANNED)
    user.roost("split", "profile", app)
    user.roost("split", "plan", "--storage", "disks")
    words = ("run", "--plan", "split-plan.json", app)
    assert user.roost(*words, "harmless").stdout == "MODE = { 1\n[2, 1, 6] 1\n"
    for scenario, cause in (
        ("sorts", "Disk.sort changed an argument"),
        ("keeps", "an argument of Disk.keep was changed on client"),
        ("aliases", "the result of Disk.all was changed on client"),
    ):
        failed = user.roost(*words, scenario, status=1)
        assert cause in failed.stderr and failed.stdout == ""


HOLDING = """
    @roost.component
    class Counter:
        count = 0

        def step(self):
            self.count += 1
            return self.count

    kept = []

    def step(make):
        kept[:] = kept or [make()]
        return kept[0].step(), os.getpid()

    @roost.function(max_workers=1, retries=1, retry_backoff_s=0.01)
    def remote():
        return step(Counter.options(anchor="node-1"))

    @roost.function(max_workers=1)
    def local():
        return step(Counter)

    @roost.function(max_workers=1)
    def passing():
        return Counter.options(anchor="node-1")().step(), os.getpid()
"""


def test_components_that_a_function_kept_are_never_started_afresh_in_silence(user):
    server = user.serve("--keep-alive-s", 600)
    deploy_app(server, "app", HOLDING)

    def count(name):
        return result(server.call(f"app.{name}"))[0]

    def assert_lost_once():
        assert count("passing") == 1
        for name in ("remote", "local"):
            said = failure(server.call(f"app.{name}"))["message"]
            assert f"the components that app.{name} kept between its calls were lost" in said
            assert (count(name), count(name)) == (1, 2)

    for name in ("remote", "local", "passing"):
        count(name)
    assert (count("remote"), count("local")) == (2, 2)
    server.request("PUT", "/v1/nodes/node-1/drain")
    wait_for(lambda: not workers(server))
    server.request("DELETE", "/v1/nodes/node-1/drain")
    assert_lost_once()

    server.stop(signal.SIGKILL)
    server = user.serve()
    assert_lost_once()
