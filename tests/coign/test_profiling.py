"""`roost split profile` on a program that was not written for it, with no server."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import User
from roost.formats.splits import read_profile
from roost.model.split.orders import FILES, GUI, PROCESS, TERMINAL, short_name

HABITS = Path(__file__).with_name("habits.py")


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("habits"))
    data = user.write("data.txt", "some data")
    done = user.roost("split", "profile", "--json", HABITS, data)
    (run,) = read_profile(user.folder / "split-profile.json").runs
    names = ["main", *(short_name(each.kind) for each in run.instances)]
    yield SimpleNamespace(user=user, data=data, done=done, run=run, names=names)
    user.close()


def test_it_behaves_as_it_did_and_starts_no_server(habits):
    script = f"import runpy; runpy.run_path({str(HABITS)!r})['main']({str(habits.data)!r})"
    assert habits.done.stderr.endswith(habits.user.python(script).stdout)
    assert not habits.user.home.exists()


def test_classes_that_would_not_are_left_out_with_the_reason(habits):
    reasons = {short_name(k): why for k, why in json.loads(habits.done.stdout)["left_out"].items()}
    expected = {
        "Point": "dataclass",
        "Mailbox": "queue.Queue",
        "Node": "`other is self`",
        "Early": "while the app is imported",
        "Table": "derives from dict",
        "Exact": "type(...)",
        "Base": "its subclass Later",
        "Later": "async def",
    }
    assert reasons.keys() == expected.keys()
    for name, words in expected.items():
        assert words in reasons[name] and f"{name} is left out" in habits.done.stderr


def test_only_what_a_copy_would_change_is_bound(habits):
    bonds = {}
    for one, other, why in habits.run.bonds:
        callee = habits.names[max(one, other)]
        assert habits.names[min(one, other)] == ("Passer" if callee == "Heir" else "main")
        bonds[callee] = why
    assert bonds.keys() == {"Filler", "Lender", "Borrower", "Sharer", "Passer", "Heir", "Locker"}
    assert bonds["Filler"] == "Filler.fill changes an argument"
    assert "the result of Lender.items" in bonds["Lender"]
    assert "an argument of Borrower.__init__" in bonds["Borrower"]
    assert "an argument of Locker.hold cannot travel" in bonds["Locker"]


def test_the_code_and_the_files_opened_tie_classes_to_sites(habits):
    ties = {short_name(kind): list(ties) for kind, ties in habits.run.ties.items() if ties}
    assert ties == {
        "Sizer": [FILES],
        "Talker": [TERMINAL],
        "Window": [GUI],
        "Configured": [PROCESS],
        "Numbered": [PROCESS],
    }
    opened = {each.kind: each.opened for each in habits.run.instances if each.opened}
    assert opened == {"habits:Zipper": str(habits.data)}


def test_messages_are_counted_by_size_and_streams_by_item(habits):
    buckets = {(habits.names[a], habits.names[b]): each for a, b, each in habits.run.traffic}
    count, size_bytes = buckets["Source", "Listener"][13]
    assert count == 1 and 5000 < size_bytes < 5100
    # Its creation, the call, each item and the end.
    assert sum(count for count, _ in buckets["main", "Streamer"].values()) == 4 + 2 + 2 * 1001


@pytest.mark.parametrize("misuse", ["copies", "unpickles"])
def test_a_scenario_that_fails_says_why_and_adds_nothing(habits, misuse):
    done = habits.user.roost("split", "profile", HABITS, habits.data, misuse, status=1)
    assert f"{misuse} an instance of Owner" in done.stderr and "--skip Owner" in done.stderr
    assert len(read_profile(habits.user.folder / "split-profile.json").runs) == 1


def test_a_name_that_is_no_class_is_bad_input(user):
    done = user.roost("split", "profile", "--instrument", "Fresh,Frseh", HABITS, "x", status=2)
    assert done.stderr == "roost: the app has no class or module 'Frseh'\n"


def test_what_a_class_uses_is_read_alike_on_every_python(user):
    # So many names that later ones need a wider instruction.
    wide = "; ".join(f"self.field_{n} = {n}" for n in range(300))
    source = f"""
        import queue

        class Record:
            name: str

        class Wide:
            def fill(self):
                {wide}
                self.waiting = queue.Queue()

        class Plain:
            def work(self): ...

        def main():
            Record(), Wide().fill(), Plain().work()
    """
    left_out = user.roost("split", "profile", "--json", user.write("app.py", source)).stdout
    reasons = {short_name(kind): why for kind, why in json.loads(left_out)["left_out"].items()}
    assert reasons.keys() == {"Record", "Wide"}
    assert "it has no methods" in reasons["Record"] and "queue.Queue" in reasons["Wide"]
