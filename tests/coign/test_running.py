"""Profiles, plans and planned runs, on a real server."""

import gzip
import json
import signal
import sys
from pathlib import Path

import pytest

from harness import User, needs_two_cores, wait_for
from roost.formats.splits import read_network, read_plan, read_profile

WEBLOG = Path(__file__).parents[2] / "examples" / "weblog.py"
LODGER = Path(__file__).with_name("lodger.py")

pytestmark = [pytest.mark.long, needs_two_cores]

# It reports where its objects are by their processes.
PLAIN = """
    import os

    class Disk:
        def __init__(self):
            pass

        def read(self, verbose=False):
            if verbose:
                print("reading")
            with open(__file__, "rb") as file:
                return file.read() * 5000

        def __iter__(self):
            return iter(os.listdir(os.path.dirname(__file__)))

        def helper(self):
            return Helper()

        def pid(self):
            return os.getpid()

    class Helper:
        def __init__(self):
            pass

        def size(self, disk):
            return len(disk.read())

        def pid(self):
            return os.getpid()

    def main(scenario="usual"):
        disk = Disk()
        near = Helper()
        assert near.size(disk) > 0 and "plain.py" in list(disk)
        parts = [disk, near]
        if scenario != "usual":
            parts += [disk.helper(), elsewhere(Helper), elsewhere(Disk)]
        if scenario == "move":
            import roost
            roost.move(near, "client")
            roost.move(disk, "client")
        return ["client" if part.pid() == os.getpid() else "node" for part in parts]

    def elsewhere(cls):
        return cls()
"""

ANCHORED = """
    import roost

    @roost.component
    class Store:
        def read(self):
            return bytes(100_000)

        def index(self):
            return Index(self)

    @roost.component
    class Index:
        def __init__(self, store):
            self.size = len(store.read())

    @roost.component
    class Filter:
        def run(self, store):
            return len(store.read())

    def first(store):
        return Filter()

    def second(store):
        return Filter()

    def main():
        stores = [Store.options(anchor=node)() for node in roost.nodes()]
        filters = [make(store) for make, store in zip((first, second), stores)]
        assert all(each.run(store) for each, store in zip(filters, stores))
        return [roost.where(each) for each in (*filters, *(store.index() for store in stores))]
"""


# It filters a folder, and with "wide" prints much more than it finds.
SIFTER = """
    import logging, os, pathlib, shutil, sys, tempfile
    from sifting import Finder, matches

    def main(folder, word, mode=""):
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
        print("before")
        found = []
        for name in sorted(Finder(folder)):
            try:
                found += matches(os.path.join(folder, name), word, mode, found[:0])
            except Exception as error:
                print("skipped:", error)
        print(*(line * (5000 if mode == "wide" else 1) for line in found), sep="\\n")
        if mode == "writes":
            with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
                file.write(sys.stdin.read())
            os.replace(file.name, kept := pathlib.Path(folder, "kept"))
            shutil.copy(kept, "copy.txt")
            kept.unlink()
            print(open("copy.txt").read(), [each.name for each in os.scandir(folder)].count("kept"))
            open("unclosed.txt", "w").write(os.environ["GREETING"])
        return len(found)

    if __name__ == "__main__":
        sys.exit(main(*sys.argv[1:]))
"""

SIFTING = """
    import logging, os

    class Finder:
        def __init__(self, folder):
            self.folder = folder

        def __iter__(self):
            return iter([*os.listdir(self.folder), "missing"])

    def matches(path, word, mode, scratch):
        print("in", path)
        logging.getLogger("sifting").info("looking for %s", word)
        if mode == "changes":
            scratch.append(path)
        if mode == "starts":
            os.system("true")
        with open(path) as file:
            return [line.strip() for line in file if word in line]
"""

# With "all", it prints what would differ if `look` had copies, or a process of its own.
LOOKER = """
    import os, random, sys, threading

    MISSING, SETTINGS, BORN = object(), {"k": 1}, os.urandom(8).hex()

    def hash_of(text):
        return hash(text)

    def look(path, mode, given=None):
        with open(path) as file:
            file.read()
        if mode == "thread":
            threading.Timer(0, print).start()
        if mode == "view":
            return SETTINGS.keys()
        if mode == "all":
            os.write(1, b"raw")
            open(made := f"{path}.made", "w").close()
            facts = given[0] is MISSING, hash_of("a"), BORN, random.random(), os.stat(made).st_mode
            os.remove(made)
            return facts, MISSING, SETTINGS, given[1]

    if __name__ == "__main__":
        os.umask(0o077)
        random.seed(1)
        given = [MISSING, own := []] if sys.argv[2] == "all" else None
        found = look(sys.argv[1], sys.argv[2], given)
        print("wide" * 100_000 if found is None else "")
        if found is not None:
            (is_missing, hashed, born, *others), missing, settings, back = found
            settings["k"] = 2
            print(is_missing, hashed == hash("a"), born == BORN, others, random.random())
            print(missing is MISSING, SETTINGS, back is own, look(sys.argv[1], "quiet"))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("coign"))
    yield user.serve("--nodes", 2, "--label", "disks")
    user.close()


def planned(user, app, *flags, scenario=()):
    """Profiles it, and returns the plan's file."""
    profile, plan = (
        user.folder / f"{app.parent.name}-{app.stem}.{end}" for end in ("prof", "plan")
    )
    user.roost("split", "profile", "--profile", profile, app, *scenario)
    user.roost("split", "plan", "--profile", profile, "--out", plan, *flags)
    return plan


def sites(user, plan, *words):
    done = user.roost("run", "--json", "--no-adapt", "--plan", plan, *words)
    return json.loads(done.stdout)["result"], done.stderr


def test_the_example_prints_the_same_under_a_plan_for_another_scenario(server):
    user = server.user
    user.roost(WEBLOG, "logs", "sample", command=[sys.executable])
    flags = ("--data", "logs=disks", "--at", "Screen=client")
    plan = planned(user, WEBLOG, *flags, scenario=["logs", "pages"])
    placed = {(p.kind, p.made_in): p.site for p in read_plan(plan).plan.placements.values()}
    assert placed["weblog:Tally", "Report.count"] == "disks"
    assert placed["weblog:Tally", "Report.draw"] == "client"
    scenario = [WEBLOG, "logs", "hours", "errors"]
    done = user.roost("run", "--plan", plan, *scenario)
    assert (done.stdout, done.stderr) == (
        user.roost(*scenario, command=[sys.executable]).stdout,
        "",
    )

    done = user.roost(
        "split", "classifiers", "--json", "--profile", plan.with_suffix(".prof"), *scenario
    )
    scores = {each["classifier"]: each for each in json.loads(done.stdout)["classifiers"]}
    assert len(scores) == 7 and scores["ifcb"]["new"] == 0 < scores["incremental"]["new"]
    ranked = [scores[name]["correlation"] for name in ("incremental", "st", "ib", "ifcb")]
    assert ranked == sorted(set(ranked))


def test_a_script_gives_the_plain_answer_wherever_it_is_cut_or_stops_with_the_cause(server):
    user, app = server.user, server.user.write("five/sifter.py", SIFTER)
    user.write("five/sifting.py", SIFTING)
    for name in ("old/a", "new/a", "new/b"):
        user.write(f"texts/{name}", "".join(f"line {n}\n" for n in range(20_000)))
    options = {"stdin": "typed", "env": {"GREETING": "hello"}, "status": 22}
    scenario = (app, "texts/new", "e 1999", "writes")
    plain = user.roost(*scenario, command=[sys.executable], **options)
    user.roost(
        "split", "profile", "--profile", "sifter", app, "texts/old", "e 19999", "wide", status=1
    )
    # Left to itself, the plan is a cut: the program reads much, and prints much.
    for flags, functions in (
        (["--at", "main=disks"], None),
        (["--at", "sifting=client"], {}),
        ([], {"sifting:matches()": "disks"}),
    ):
        slow = ("--data", "texts=disks", "--network", "1Mbit,1ms")
        user.roost("split", "plan", "--profile", "sifter", *slow, *flags)
        assert functions in (None, read_plan(user.folder / "split-plan.json").plan.functions)
        (user.folder / "unclosed.txt").unlink()
        ran = user.roost("run", "--plan", "split-plan.json", *scenario, **options)
        assert (ran.stdout, ran.stderr) == (plain.stdout, plain.stderr)
        assert (user.folder / "unclosed.txt").read_text() == "hello"
    # The program catches every exception, and must not go on.
    for mode, cause in (
        ("changes", "matches() changed an argument"),
        ("starts", "another program"),
    ):
        ran = user.roost("run", "--plan", "split-plan.json", app, "texts/new", "x", mode, status=1)
        assert cause in ran.stderr and "skipped" not in ran.stdout


def test_a_cut_keeps_identities_and_the_state_of_the_process(server):
    user, app = server.user, server.user.write("six/looker.py", LOOKER)
    rows = user.write("rows/a", "a row\n" * 100_000)
    flags = ("--data", "rows=disks", "--network", "1Mbit,1ms")
    plan = planned(user, app, *flags, scenario=[rows, "quiet"])
    assert read_plan(plan).plan.functions == {"looker:look()": "disks"}
    ran = user.roost("run", "--plan", plan, app, rows, "all")
    plain = user.roost(app, rows, "all", command=[sys.executable])
    assert (ran.stdout, ran.stderr) == (plain.stdout, "")
    for mode, cause in (("thread", "starts a thread on"), ("view", "a view of a dict")):
        assert cause in user.roost("run", "--plan", plan, app, rows, mode, status=1).stderr


@pytest.fixture(scope="module")
def lodger(server):
    """The words that run it under a plan, but for its mode; and those for plain Python."""
    user, app = server.user, server.user.write("seven/lodger.py", LODGER.read_text())
    rows = user.write("lodging/rows", "a row\n")
    flags = ("--data", "lodging=disks", "--at", "main=client", "--at", "Store=disks")
    plan = planned(user, app, *flags, "--at", "Screen=client", scenario=[rows, "usual"])
    return ("run", "--plan", plan, app, rows), (app, rows)


def test_a_part_on_a_node_does_as_in_plain_python_what_was_not_profiled(server, lodger):
    user, left = server.user, server.user.folder / "lodging/rows.left"
    ran = user.roost(*lodger[0], "all")
    assert left.read_bytes() == gzip.decompress(Path(f"{left}.gz").read_bytes()) == b"never closed"
    plain = user.roost(*lodger[1], "all", command=[sys.executable])
    assert (ran.stdout, ran.stderr) == (plain.stdout, plain.stderr)
    assert user.roost(*lodger[0], "exit", status=7).stdout == "shown\nleaving\n"
    assert user.roost(*lodger[0], "input", stdin="typed").stdout == "shown\n-1\n"


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        ("signal", "calls signal.alarm"),
        ("atexit", "calls atexit.register"),
        ("stdout", "changes sys.stdout"),
        ("redirect", "changes sys.stdout"),
        ("logging", "calls logging."),
        ("cache", "size_of.cache_clear"),
        ("table", "TABLE was changed on client"),
        ("late-table", "TABLE was changed on client"),
        ("own-table", "TABLE was changed on node-1"),
        ("dialect", "calls csv.register_dialect on client"),
        ("own-dialect", "calls csv.register_dialect on node-1"),
        ("patch", "changes string.Template.delimiter on client"),
        ("local", "LOCAL was changed on client"),
        ("context", "VARIABLE was changed on client"),
    ],
)
def test_a_change_to_one_sites_process_alone_stops_the_run(server, lodger, mode, cause):
    ran = server.user.roost(*lodger[0], mode, status=1)
    assert cause in ran.stderr and ran.stdout == "shown\n"


def test_instances_go_where_the_plan_says_and_unseen_ones_with_their_creators(server):
    user, app = server.user, server.user.write("one/plain.py", PLAIN)
    plan = planned(user, app, "--storage", "disks")
    found, said = sites(user, plan, app, "other")
    # A Disk is tied to the files, whoever makes it.
    assert found == ["node", "node", "node", "client", "node"]
    assert "no classification for some instances (2 Helper)" in said

    failed = user.roost("run", "--plan", plan, app, "move", status=1)
    assert "Disk cannot move: it uses files" in failed.stderr
    assert "Helper cannot move" not in failed.stderr

    call = user.roost("run", "--detach", "--plan", plan, app).stdout.strip()
    assert server.final(call)["result"] == ["node", "node"]

    plan.write_text(plan.read_text().replace('"disks"', '"tapes"'))
    assert "no node has the label" in user.roost("run", "--plan", plan, app, status=2).stderr


def test_an_app_with_its_own_environment_is_profiled_and_planned(server):
    user, app = (
        server.user,
        server.user.write("two/plain.py", "# /// script\n# dependencies = []\n# ///\n"),
    )
    app.write_text(app.read_text() + user.write("two/body.txt", PLAIN).read_text())
    assert sites(user, planned(user, app, "--storage", "disks"), app)[0] == ["node", "node"]
    assert list((user.home / "envs").iterdir())


def test_periodic_profiles_refresh_a_plan_that_has_gone_stale(server):
    user, app = server.user, server.user.write("three/plain.py", PLAIN)
    plan = planned(user, app, "--storage", "disks", "--reprofile", "0.01s")
    assert "the plan is still good" in sites(user, plan, app)[1]
    assert "had gone stale: it lacks 4 of the classifications" in sites(user, plan, app, "other")[1]
    assert len(read_plan(plan).plan.placements) == 6

    app.write_text(app.read_text() + "# edited\n")
    assert "source has changed" in user.roost("split", "refresh", "--check", plan, status=1).stdout
    user.roost("split", "profile", "--profile", plan.with_suffix(".prof"), app)
    assert "source" in json.loads(user.roost("split", "refresh", "--json", plan).stdout)["stale"]
    user.roost("split", "refresh", "--check", plan)


def test_anchored_components_are_profiled_on_their_nodes_and_make_three_sites(server):
    user, app = server.user, server.user.write("four/anchored.py", ANCHORED)
    user.roost("split", "network", "--out", "links.json", "node-1", "node-2")
    assert len(read_network(user.folder / "links.json").links) == 3
    plan = planned(user, app, "--network", "1Mbit,1ms")
    (run,) = read_profile(plan.with_suffix(".prof")).runs
    assert [function for _, function in run.stacks[run.instances[-1].stack]] == [
        "Store.index",
        "main",
    ]
    assert sites(user, plan, app) == (["node-1", "node-2"] * 2, "")


@pytest.mark.parametrize("at", [("main=disks",), ("main=client", "--at", "wait=disks")])
def test_ctrl_c_reaches_the_code_on_a_node_and_the_program_that_it_waits_for(server, at):
    source = """
        import subprocess, sys
        def wait(command):
            open(__file__).read()
            try:
                subprocess.run(command, shell=True)
            finally:
                open("cleaned", "w").close()
        if __name__ == "__main__":
            try:
                wait(sys.argv[1])
            except KeyboardInterrupt:
                sys.exit(3)
    """
    user, app = server.user, server.user.write("eight/waiter.py", source)
    plan = planned(user, app, "--storage", "disks", "--at", *at, scenario=["true"])
    for name in ("cleaned", "began"):
        (user.folder / name).unlink(missing_ok=True)
    run = user.start("run", "--plan", plan, app, "touch began; exec sleep 1000")
    wait_for((user.folder / "began").exists)
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 3 and (user.folder / "cleaned").exists()
