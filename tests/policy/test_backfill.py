"""The memory that later calls may use while an earlier one waits for its own."""

from roost.model.limits import MB
from roost.policy.nodes.backfill import Gap, gap_before


def test_a_gap_lasts_until_enough_calls_have_ended(make):
    node = make.node(memory_mb=1000)
    make.running(node, *(make.request(memory_mb=mb, run_s=s) for mb, s in [(100, 2), (500, 5)]))
    make.idle(node, make.request(memory_mb=150))
    assert gap_before([node], make.request(memory_mb=400), 1.0) is None
    assert gap_before([node], make.request(memory_mb=450), 1.0) == Gap(1, 400 * MB, 50 * MB)
    gap = gap_before([node], make.request(memory_mb=900), 1.0)
    assert gap == Gap(4, 400 * MB, 100 * MB)
    assert gap.takes(400 * MB, 4) and gap.takes(100 * MB, 60)
    assert not gap.takes(101 * MB, 5) and not gap.takes(401 * MB, 1)


def test_there_is_no_gap_for_a_call_that_fits_elsewhere_or_nowhere(make):
    full = make.node(memory_mb=1000)
    make.running(full, make.request(memory_mb=800))
    assert gap_before([full, make.node("b")], make.request(memory_mb=500), 0.0) is None
    assert gap_before([full], make.request(memory_mb=2000), 0.0) is None
