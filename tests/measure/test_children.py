"""What is known of child processes that have ended by the time that their call does."""

import pytest

from roost.model.usage import usage_between
from roost.wire.workers.reading import Seen
from roost.worker.measuring.ended_children import missed_wait_s

MB = 1 << 20
LONG = ["burn", 0.1]
BRIEF = ["steps", *[["in_fork", "burn", 0.004]] * 20]


@pytest.mark.parametrize("work", [LONG, BRIEF], ids=["long", "brief"])
def test_the_wait_of_ended_children_counts(start_rig, work):
    reading = start_rig().call_watched("in_forks_on_one_cpu", 4, *work)
    # Each waits for the other three, and on a busy machine for more.
    assert reading.cpu_wait_s > reading.cpu_s


def test_a_sample_has_the_wait_of_children_that_have_ended(start_rig):
    rig = start_rig()
    rig.ask("send", "steps", [["in_forks_on_one_cpu", 4, *BRIEF], ["pause"]])
    rig.ask("watch")
    usage = usage_between(rig.sample("call_start"), rig.sample(), None)
    assert usage.cpu_wait_s > usage.cpu_s


def test_the_joint_peak_of_children_counts_what_they_share_once(rig):
    work = ["steps", ["keep", 32 * MB], ["burn", 0.03]]
    rig.ask("send", "steps", [["hold", 32 * MB], ["in_forks_until_resumed", 3, *work]])
    assert rig.ask("receive") == "paused"
    rig.ask("look_at_children")
    assert rig.resume().peak_memory_bytes == pytest.approx(4 * 32 * MB, rel=0.15)
    assert rig.call("steps", ["release"], ["spawn_programs", 1]).peak_memory_bytes < 48 * MB


def test_memory_that_a_program_shares_with_its_own_forks_counts_once(start_rig):
    code = f"""if True:
        import os
        data = b"x" * {64 * MB}
        if os.fork():
            print(flush=True)
        os.read(0, 1)
    """
    rig = start_rig()
    rig.call("start_python", code)
    assert 64 * MB < rig.ask("private_bytes") < 96 * MB


@pytest.mark.parametrize(
    ("seen", "missed_cpu_s", "cpu_s", "known_wait_s", "expected_s"),
    [
        pytest.param(Seen(0, 0, 0, 0), 1, 1, 0, 0, id="nothing seen"),
        pytest.param(Seen(1, 3, 1, 0), 0, 1, 3, 0, id="nothing missed"),
        pytest.param(Seen(1, 3, 1, 0), 0.1, 1.1, 3, 0.3, id="the tail is like the rest"),
        pytest.param(Seen(1, 8.5, 1, 0), 0.2, 1.2, 8.5, 0.3, id="no more than the call lasted"),
        pytest.param(Seen(0.1, 0, 0.5, 0), 0.9, 1, 0, 0, id="brief children on idle CPUs"),
        pytest.param(Seen(0.1, 0.2, 1, 0), 0.9, 1, 0.2, 8.8, id="brief children, always ready"),
        pytest.param(Seen(0.1, 0.2, 0.4, 0), 0.9, 1, 0.2, 2.8, id="brief children that sleep"),
    ],
)
def test_the_estimate_for_a_call_of_ten_seconds(
    seen, missed_cpu_s, cpu_s, known_wait_s, expected_s
):
    assert missed_wait_s(seen, missed_cpu_s, 10, cpu_s, known_wait_s) == pytest.approx(expected_s)
