"""`roost split profile` on a program that was not written for it, with no server."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import User
from roost.formats.splits import read_profile
from roost.model.split.orders import short_name

HABITS = Path(__file__).with_name("habits.py")


@pytest.fixture(scope="module")
def habits(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("habits"))
    data = user.write("data.txt", "some data " * 10_000)
    done = user.roost("split", "profile", "--json", HABITS, data)
    (run,) = read_profile(user.folder / "split-profile.json").runs
    names = ["main", *(short_name(each.kind) for each in run.instances)]
    yield SimpleNamespace(user=user, data=data, done=done, run=run, names=names)
    user.close()


def test_it_behaves_as_it_did_and_starts_no_server(habits):
    script = f"import runpy; runpy.run_path({str(HABITS)!r})['main']({str(habits.data)!r})"
    assert habits.done.stderr == habits.user.python(script).stdout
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
    }
    assert reasons.keys() == expected.keys()
    for name, words in expected.items():
        assert words in reasons[name]


def test_only_what_a_copy_would_change_is_bound(habits):
    bonds = {}
    for one, other, why in habits.run.bonds:
        callee = habits.names[max(one, other)]
        bonds[callee] = why
    assert bonds.keys() == {
        "Filler",
        "Locker",
        "Copied",
        "Taker",
        "Peeked",
        "Owner",
        "Lender",
        "Borrower",
        "Sharer",
        "Heir",
    }
    assert bonds["Filler"] == "Filler.fill changes an argument"
    assert bonds["Peeked"] == "main uses Peeked.items directly"
    assert "an argument of Owner.__init__, which is changed later" in bonds["Borrower"]
    assert "an argument of Locker.hold cannot travel" in bonds["Locker"]


def test_only_what_a_part_really_did_ties_it_to_a_site(habits):
    assert {habits.names[each.instance]: each.why for each in habits.run.needs} == {
        "Starter": "it starts another program",
        "Copied": "the program copies or pickles it",
        "Hooked": "it can use habits.HOOKS, whose changes cannot be sent",
        "Piper": "it calls signal.signal",
        "Capturer": "it changes sys.stdout",
        "Rounder": "it changes the context of decimal",
        "Leveller": "it calls logging.Logger.setLevel",
        "Threaded": "it can use habits.LOCAL, whose changes cannot be sent",
    }
    used = {
        habits.names[n]: size for n, path, _, size in habits.run.files if path == str(habits.data)
    }
    assert used.keys() >= {"Zipper", "size_of()", "first_part()"}
    assert 20_000 <= used["first_part()"] < 22_000 + io.DEFAULT_BUFFER_SIZE
    assert used["size_of()"] < 1000


def test_messages_are_counted_by_size_and_streams_by_item(habits):
    buckets = {(habits.names[a], habits.names[b]): each for a, b, each in habits.run.traffic}
    count, size_bytes = buckets["Source", "Listener"][13]
    assert count == 1 and 5000 < size_bytes < 5300
    # Each item, and the end.
    assert sum(count for count, _ in buckets["main", "Streamer"].values()) == 2 * 1001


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
            def work(self, record): ...

        def main():
            Plain().work(Record()), Wide().fill()
    """
    left_out = user.roost("split", "profile", "--json", user.write("app.py", source)).stdout
    reasons = {short_name(kind): why for kind, why in json.loads(left_out)["left_out"].items()}
    assert reasons.keys() == {"Record", "Wide"}
    assert "it has no methods" in reasons["Record"] and "queue.Queue" in reasons["Wide"]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("TABLE[150_000] = 0", "it can use __main__.TABLE, whose changes cannot be sent"),
        ("register_dialect('pipes')", "the program calls csv.register_dialect, which another"),
        ("string.Template.delimiter = '%'", "the program changes string.Template.delimiter, which"),
    ],
)
def test_a_change_that_another_site_would_miss_keeps_the_parts_at_the_client(habits, change, why):
    source = f"""
        import string
        from csv import register_dialect
        TABLE = list(range(200_000))
        def read():
            return open(__file__).read(), TABLE[0]
        if __name__ == "__main__":
            {change}
            read()
    """
    (profile := habits.user.folder / "tuned").unlink(missing_ok=True)
    habits.user.roost(
        "split", "profile", "--profile", profile, habits.user.write("tuner.py", source)
    )
    ((need,),) = (run.needs for run in read_profile(profile).runs)
    assert need[1].startswith(why)
