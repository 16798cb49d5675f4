"""The table of where values are, by itself and as the scheduler keeps and uses it."""

from random import Random

import pytest

from roost.bus.messages import Dispatch, Heartbeat, Hello, Left, Outcome, Progress
from roost.model.apps import Code, FunctionSpec, Version
from roost.model.calls import Failure, Part, Payload, Transfer
from roost.model.nodes import NodeInfo, NodeReport
from roost.model.usage import Usage
from roost.policy.nodes.state import NodeState
from roost.scheduler.apps import Apps
from roost.scheduler.calls.submission import Submission
from roost.scheduler.effects import Answer, Commit, Send
from roost.scheduler.events import COMMITTED, WAKE, Now, Submit
from roost.scheduler.scheduler import Scheduler
from roost.scheduler.settings import SchedulerSettings
from roost.scheduler.values import MAX_PRICED_VALUES, ValueLocations, priced

NODES = {name: NodeInfo(name, (0,), 1, 2**30, 4, 1e8, 1e8) for name in "ab"}
OTHER = {"a": "b", "b": "a"}
SMALL = Payload("json", 1, b"1")
# It takes 10 s to move.
TABLE = Part("table", 10**9)


def needing(*parts):
    return SMALL._replace(parts=parts)


class Core:
    """A scheduler with one function and two nodes, whose commits succeed at once."""

    def __init__(self, *, in_cluster=True, **settings):
        spec, apps = FunctionSpec("f", **settings), Apps()
        version = apps.versions["v"] = Version("ns", Code("v", "app", "", ()), 0.0, {"f": spec})
        self.what, self.dispatches = Submission(version, spec, "json"), []
        self._scheduler = Scheduler(SchedulerSettings(seed=0), apps, {}, in_cluster=in_cluster)
        self.holders = self._scheduler._state.locations.holders
        for info in NODES.values():
            self(*([Hello(info, "life")] if in_cluster else []), Heartbeat(info, NodeReport()))

    def __call__(self, *events):
        effects = self._scheduler.handle([*events, WAKE], Now(100.0, 1e9, 0.0))
        self._scheduler.check()
        assert not any(each.error for each in effects if isinstance(each, Answer))
        sent = [each.message for each in effects if isinstance(each, Send)]
        self.dispatches += [each for each in sent if isinstance(each, Dispatch)]
        if any(isinstance(each, Commit) for each in effects):
            self(COMMITTED)
        return effects

    def submit(self, *batch):
        return next(e.value for e in self(Submit(self.what, batch)) if isinstance(e, Answer))

    def end(self, call, value=SMALL, run_s=0.1, **how):
        usage = run_s and Usage(run_s, 0.0, 0, 0, 0)
        outcome = Outcome(call.record.id, "warm", 0.0, 0.0, run_s, usage, value, **how)
        self(Progress(call.record.node, call.worker, [outcome]))
        return call.record.node

    def make(self, part, **how):
        """Run a call that returns the value. Gives its node."""
        return self.end(
            *self.submit(SMALL), Payload("pickle", part.size_bytes, b"", part.blob), **how
        )


def test_calls_go_to_the_node_that_made_their_input_and_wait_for_it():
    core = Core()
    maker = core.make(TABLE)
    assert core.holders("table") == [maker]
    first, second, third, plain = core.submit(*[needing(TABLE)] * 3, SMALL)
    nodes = [call.record.node for call in (first, second, third, plain)]
    assert nodes == [maker, maker, None, OTHER[maker]]
    core.end(first, transfer=Transfer(0, 10**9))
    assert (first.record.transfer, third.record.node) == ((0, 10**9), maker)
    assert third.record.held.candidates[0].limit == "data"


def test_a_node_that_is_fetching_a_value_draws_calls_but_is_no_holder_yet():
    core = Core()
    first, second = core.submit(*[Payload("pickle", 10**9, b"", "table")] * 2)
    assert first.record.node == second.record.node
    core.end(first, None, None, failure=Failure("crash", "its arguments did not reach its node"))
    assert core.holders("table") == []
    node = core.end(second)
    assert core.holders("table") == [node]


@pytest.mark.parametrize("how", ["dropped", "lost", "restarted"])
def test_a_wait_ends_when_the_holder_no_longer_has_the_value(how):
    core = Core()
    maker = core.make(TABLE)
    *_, waiting = core.submit(*[needing(TABLE)] * 3)
    assert waiting.record.node is None
    events = {
        "dropped": [Heartbeat(NODES[maker], NodeReport(), dropped=("table", "never heard of"))],
        "lost": [Left(maker, "stopped answering")],
        "restarted": [Hello(NODES[maker], "next life")],
    }
    core(*events[how])
    core(Hello(NODES[OTHER[maker]], "life"), Progress(OTHER[maker], 0))
    assert (core.holders("table"), waiting.record.node) == ([], OTHER[maker])


def test_a_new_session_of_the_same_run_keeps_a_nodes_values():
    core = Core()
    maker = core.make(TABLE)
    core(Hello(NODES[maker], "life"))
    assert core.holders("table") == [maker]


def test_a_standing_choice_neither_takes_a_call_from_its_data_nor_comes_from_one():
    core = Core()
    one, two = core.submit(needing(Part("one", 10**9)), needing(Part("two", 10**9)))
    homes = {"one": core.end(one), "two": core.end(two)}
    assert set(homes.values()) == {"a", "b"}
    for blob in ("one", "two", "one", "two"):
        # Once tiny calls are well known, their end no longer undoes a standing choice.
        for _ in range(210):
            core.end(*core.submit(SMALL), run_s=1e-5)
        assert core.end(*core.submit(needing(Part(blob, 10**9))), run_s=1e-5) == homes[blob]
        (plain,) = core.submit(SMALL)
        assert not any("transfer" in each.terms for each in plain.record.placement.candidates)
        core.end(plain, run_s=1e-5)


@pytest.mark.parametrize(
    ("parts", "size"),
    [
        ([TABLE] * 20, 20),
        ([Part(f"own-{n}", 10**7) for n in range(20)], 1),
        # 5 ms of the link carry five of these, after the first call's.
        ([Part(f"own-{n}", 10**5) for n in range(20)], 6),
    ],
)
def test_a_batch_takes_calls_that_add_little_to_fetch(parts, size):
    core = Core()
    core.end(*core.submit(SMALL), run_s=1e-5)
    core.submit(*map(needing, parts))
    assert len(core.dispatches[1].attempts) == size


def test_a_retry_forgets_the_last_attempts_bytes():
    core = Core(retries=1)
    (call,) = core.submit(needing(TABLE))
    node = core.end(call, failure=Failure("exception", "no"), transfer=Transfer(10**9, 0))
    assert (call.record.node, call.record.transfer) == (node, None)


def test_the_controllers_own_nodes_move_nothing_and_share_the_calls():
    core = Core(in_cluster=False)
    core.make(TABLE)
    calls = core.submit(*[needing(TABLE, TABLE)] * 3, SMALL)
    assert sorted(core.end(call) for call in calls) == list("aabb")
    assert [call.record.transfer for call in calls] == [(0, 10**9)] * 3 + [None]
    assert core.holders("table") == []


@pytest.mark.parametrize("seed", range(20))
def test_the_table_keeps_its_limit_and_never_knows_more_than_it_was_told(seed):
    rng, told = Random(seed), set()
    limit = rng.choice((1, 5, 1000))
    table, blobs = ValueLocations(limit), [f"blob-{n}" for n in range(8)]
    for _ in range(300):
        node, some = rng.choice("ab"), rng.sample(blobs, 3)
        match rng.choice(("expect", "confirm", "confirm", "drop", "lose")):
            case "expect":
                table.expect(NodeState(NODES[node]), [Part(blob, 1) for blob in some], 0.0)
            case "confirm":
                table.confirm(node, some)
                told |= {(blob, node) for blob in some}
                assert limit == 1 or node in table.holders(some[-1])
            case "drop":
                table.drop(node, some)
                told -= {(blob, node) for blob in some}
            case "lose":
                table.forget_node(node)
                told -= {(blob, node) for blob in blobs}
        table.check(NODES)
        known = {(blob, name) for blob in blobs for name in table.holders(blob)}
        assert known == told if limit == 1000 else known <= told


def test_the_check_finds_a_value_on_a_lost_node():
    table = ValueLocations()
    table.confirm("gone", ["table"])
    with pytest.raises(AssertionError, match="a lost node holds"):
        table.check(NODES)


@pytest.mark.parametrize("seed", range(20))
def test_a_sample_of_many_values_keeps_their_total_and_the_large_ones(seed):
    rng = Random(seed)
    count = rng.choice((3, 65, 10_000))
    parts = [Part(rng.randbytes(8).hex(), rng.randint(1, 10**6)) for _ in range(count)]
    parts.append(large := Part("large", sum(part.size_bytes for part in parts)))
    sample = dict(priced(parts * 2))
    assert len(sample) <= MAX_PRICED_VALUES
    assert sum(sample.values()) == 2 * large.size_bytes
    assert sample["large"] == pytest.approx(large.size_bytes, rel=2.1 / MAX_PRICED_VALUES)
