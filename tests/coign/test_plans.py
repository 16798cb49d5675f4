"""Classifiers, correlation, constraints and staleness, on runs that are made up."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.cli.split.picture import render_picture
from roost.formats.splits import PlanFile, encode, read_plan, read_profile
from roost.model.errors import InvalidInput
from roost.model.split.classifiers import CLASSIFIERS, Frame, describe, needed_of
from roost.policy.split.coign.constraints import Conflict, SplitOptions
from roost.policy.split.coign.correlation import correlation, score
from roost.policy.split.coign.network import GIGABIT
from roost.policy.split.coign.plans import graph_of, make_plan, predict_s, review
from roost.policy.split.coign.profiles import Bond, FileUse, Instance, Need, Profile, Run, Traffic

# a.V calls a.W, which calls b1.X, then b2.Y, then c.Z, which creates a D.
STACK = [
    Frame(f"at {name}", name[0].upper(), name, f"{name[0].upper()}::{function}")
    for name, function in [("c", "Z"), ("b2", "Y"), ("b1", "X"), ("a", "W"), ("a", "V")]
]
CALLS = (("c", "C::Z"), ("b2", "B::Y"), ("b1", "B::X"))


@pytest.mark.parametrize(
    ("classifier", "descriptor"),
    [
        ("incremental", (10,)),
        ("pcb", ("D", "C::Z", "B::Y", "B::X", "A::W", "A::V")),
        ("st", ("D",)),
        ("stcb", ("D", "C", "B", "B", "A")),
        ("ifcb", ("D", *CALLS, ("a", "A::W"), ("a", "A::V"))),
        ("epcb", ("D", *CALLS, ("a", "A::V"))),
        ("ib", ("D", "c")),
    ],
)
def test_the_papers_example(classifier, descriptor):
    assert describe(classifier, 64, "D", 10, STACK) == descriptor
    assert describe(classifier, 2, "D", 10, STACK) == descriptor[:3]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(CLASSIFIERS), st.integers(1, 6), st.integers(0, 4), st.integers(1, 2))
def test_a_call_to_another_site_carries_enough_of_the_stack(classifier, depth, skip, own):
    callee, callers = [Frame("at e", "E", "e", "E::U")] * own, STACK[skip:]
    carried = [*callee, *needed_of(classifier, depth, callers)]
    whole = describe(classifier, depth, "D", 1, [*callee, *callers])
    assert describe(classifier, depth, "D", 1, carried) == whole


def test_correlation_is_the_cosine():
    assert correlation({"a": 3, "b": 4, "c": 0}, {"a": 4, "b": 3, "c": 0}) == pytest.approx(0.96)
    assert correlation({"a": 3}, {"a": 300}) == 1 and correlation({"a": 3}, {"b": 3}) == 0
    assert correlation({}, {}) == 1 and correlation({}, {"a": 1}) == 0


def run(run_id="1", read=10**6, shown=100, **changes):
    """Disk, Filter and Screen in a row. The filter has a Cache, and so has the screen."""
    kinds = ["Disk", "Filter", "Screen", "Cache", "Cache"]
    sizes = {(2, 1): read, (3, 2): shown, (2, 4): 5000, (3, 5): 5000}
    made = Run(
        run_id,
        [],
        "source",
        sorted({f"app:{kind}" for kind in kinds}),
        [
            Instance(f"app:{kind}", stack, None, "/data/log" if kind == "Disk" else None)
            for kind, stack in zip(kinds, [0, 0, 0, 1, 2], strict=True)
        ],
        [[(0, "main")], [(2, "Filter.__init__"), (0, "main")], [(3, "Screen.open"), (0, "main")]],
        [Traffic(a, b, {size.bit_length(): (2, size)}) for (a, b), size in sizes.items()],
        needs=[Need(3, "it opens the terminal", None, True)],
    )
    return replace(made, **changes)


STORED = SplitOptions(storage="disks")


def on_disks(plan):
    return sorted(each.kind[4:] for each in plan.placements.values() if each.site == "disks")


def test_instances_of_one_class_go_to_different_sides():
    plan = make_plan([run()], STORED)
    assert on_disks(plan) == ["Cache", "Disk", "Filter"]
    assert plan.planned_s == pytest.approx(2 * 0.0005 + 100 / 125e6) == predict_s(plan, [run()])
    assert plan.baseline_s == pytest.approx(2 * 0.0005 + 10**6 / 125e6)
    assert plan.class_sites == {"app:Disk": "disks", "app:Screen": "client"}
    assert make_plan([run()], replace(STORED, classifier="st")).planned_s > plan.planned_s
    assert on_disks(make_plan([run()], SplitOptions())) == []


def test_a_classifier_that_confuses_them_correlates_less():
    st_, ifcb = (score([run()], [run()], each, 4, GIGABIT.default) for each in ("st", "ifcb"))
    assert ifcb[1:] == (5, 0, 1.0, pytest.approx(1))
    assert st_[1:] == (4, 0, 1.25, pytest.approx((3 + 2 * 0.5**0.5) / 5))


def test_the_user_and_the_records_constrain_the_cut():
    assert on_disks(make_plan([run()], replace(STORED, at={"Filter": "client"}))) == ["Disk"]
    together = replace(STORED, together=[["app.Filter", "Screen"]])
    assert on_disks(make_plan([run()], together)) == ["Disk"]
    bound = make_plan([run(bonds=[Bond(2, 3, "a lock cannot travel")])], STORED)
    assert on_disks(bound) == ["Disk"]
    free = [each.kind for each in bound.placements.values() if each.stays is None]
    assert free == ["app:Cache", "app:Cache"]
    by_module = replace(STORED, at={"app": "disks", "Screen": "client"})
    assert on_disks(make_plan([run()], by_module)) == ["Cache", "Cache", "Disk", "Filter"]
    with pytest.raises(InvalidInput, match="no instance of 'Fliter'; it has Cache, Disk"):
        make_plan([run()], replace(STORED, at={"Fliter": "client"}))


def test_bound_instances_of_one_classification_cannot_be_parted_either():
    plan = make_plan([run(bonds=[Bond(4, 5, "they share a list")])], SplitOptions(classifier="st"))
    assert [each.kind for each in plan.placements.values() if not each.stays] == ["app:Filter"]


def test_only_the_users_own_pins_can_conflict():
    bound = run(bonds=[Bond(1, 2, "a file cannot travel")])
    options = replace(STORED, together=[["Filter", "Screen"]])
    assert on_disks(make_plan([bound], options)) == []
    assert "Screen" in on_disks(make_plan([bound], replace(options, at={"Screen": "disks"})))
    with pytest.raises(Conflict) as raised:
        make_plan([bound], replace(options, at={"Disk": "disks", "Screen": "client"}))
    assert str(raised.value) == (
        "the constraints conflict: Disk (made in main) must be at disks, by --at Disk=disks; "
        "Filter (made in main) must be with it, as a file cannot travel; Screen (made in main) "
        "must be with it, by --together Filter,Screen; but Screen (made in main) must be at "
        "client, by --at Screen=client. Change one of these"
    )
    held = make_plan([run(bonds=[Bond(0, 1, "a lock")])], SplitOptions(at={"Disk": "disks"}))
    assert on_disks(held) == [] and held.notes[0].startswith("--at Disk=disks is not met: main")


def test_the_bytes_of_files_decide_between_a_cut_and_the_whole_program_at_either_end():
    def plan(printed_bytes, **changes):
        files = [FileUse(1, "/data/log", 1, 10**6), FileUse(3, "", 0, printed_bytes)]
        scenario = run(**{"files": files, "needs": [], "is_script": True} | changes)
        made = make_plan([scenario], SplitOptions(data={"/data": "disks"}))
        assert made.planned_s == pytest.approx(predict_s(made, [scenario]))
        return made

    assert plan(100).main_site == "disks" and plan(100).adopted == []
    cut = plan(10**6)
    assert (cut.main_site, on_disks(cut)) == ("client", ["Cache", "Disk", "Filter"])
    assert cut.baseline_s == pytest.approx(2 * 0.0005 + 10**6 / 125e6) and cut.notes == []
    (note,) = plan(2 * 10**6, bonds=[Bond(1, 3, "Disk.read changes an argument")]).notes
    assert "costs most is that Disk.read changes an argument. Lifting it would save 89%" in note
    (note,) = plan(100, needs=[Need(1, "it starts another program", None, True)]).notes
    assert "it starts another program" in note and "--at main=SITE" in note
    assert "no constraint is the cause" in plan(2 * 10**6, shown=10**6).notes[0]


def test_a_plan_goes_stale_for_each_cause():
    plan = make_plan([run()], STORED)

    def causes(new, source="source"):
        return set(review(plan, [run(), new], source).stale)

    assert review(plan, [run(), run("2", read=2 * 10**6)], "source") == ({}, plan)
    assert causes(run("2"), "edited") == {"source"}
    assert causes(run("2", instances=[*run().instances, Instance("app:Cache", 0)])) == {"unseen"}
    assert causes(run("2", bonds=[Bond(2, 4, "they share a list")])) == {"constraints"}
    others = [Traffic(0, number, {1: (2, 2)}) for number in range(1, 6)]
    assert "traffic" in causes(run("2", traffic=others))
    stale, fresh = review(plan, [run(), run("2", read=100, shown=10**6)], "source")
    assert "cut" in stale and on_disks(fresh) == ["Disk"] and set(fresh.runs) == {"1", "2"}


def test_files_are_read_back_as_people_save_them_and_bad_ones_are_named(tmp_path):
    profile, path = Profile("app", "/app.py", None, [], [run()]), tmp_path / "file"
    file = PlanFile("app", "profile.json", None, 0.0, make_plan([run()], STORED))
    path.write_text(encode(file).decode().replace("\n", "\r\n"), encoding="utf-16")
    assert read_plan(path) == file
    path.write_bytes(encode(profile))
    assert read_profile(path) == profile
    with pytest.raises(InvalidInput, match="not a file that `roost split plan` wrote"):
        read_plan(path)
    for data, cause in [
        (encode(profile).replace(b'"version":2', b'"version":3'), "version 3"),
        (encode(profile)[:-20], "cut short"),
        (encode(replace(profile, runs=[])), "no runs"),
        (encode(replace(profile, runs=[run(bonds=[Bond(1, 6, "")])])), "out of range"),
        (encode(replace(profile, runs=[run(stacks=[[(4, "later")]] * 3)])), "out of range"),
    ]:
        path.write_bytes(data)
        with pytest.raises(InvalidInput, match=cause):
            read_profile(path)


def test_the_picture_marks_the_cut_and_keeps_names_as_text():
    runs = [run(stacks=[[(0, "<script>")], [(2, "f")], [(3, "g")]])]
    plan = make_plan(runs, STORED)
    page = render_picture("app", plan, graph_of(runs, plan.runs, STORED))
    assert (page.count("<rect"), page.count("<path"), page.count('class="cut"')) == (6, 4, 1)
    assert "<script" not in page and "&lt;script&gt;" in page
