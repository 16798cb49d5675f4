import math

import pytest

from roost.model.shares import Claim
from roost.policy.shares.flows.queues import queue_mark, whole_weights
from roost.policy.shares.flows.shaping import USABLE, LinkShares, Use

LINK = 1e7


def settle(claims, wants):
    """What containers that want so much get, and their limits, as parts of the usable link."""
    link, limits = LinkShares(LINK / USABLE), [math.inf] * len(claims)
    for _ in range(10):
        used = [min(want * LINK, limit) for want, limit in zip(wants, limits, strict=True)]
        limits = link.limits(list(map(Use, claims, used, limits)), 0.2)
    return [each / LINK for each in used], [each / LINK for each in limits]


def test_containers_that_want_more_share_the_link_by_weight_above_their_minimums():
    claims = [Claim(weight=1), Claim(weight=3), Claim(min_bytes_per_s=LINK / 2)]
    (light, heavy, urgent), _ = settle(claims, [1, 1, 1])
    assert heavy / light == pytest.approx(3, rel=0.05)
    assert 0.5 < urgent < 0.6
    assert light + heavy + urgent == pytest.approx(1, abs=0.03)


def test_what_one_leaves_goes_to_the_others_and_an_idle_one_may_start_at_its_minimum():
    claims = [Claim(), Claim(weight=5), Claim(min_bytes_per_s=0.7 * LINK)]
    (greedy, modest, _), limits = settle(claims, [1, 0.1, 0])
    assert (greedy > 0.85, modest) == (True, 0.1)
    assert limits[2] >= 0.7


def test_a_hop_is_as_congested_as_its_queue_is_slow():
    assert queue_mark(0, 0.0, 0) == 0
    assert queue_mark(10_000, 1e6, 0) == 0.5
    assert queue_mark(100, 0.0, 0) == queue_mark(0, 1e6, 1) == 1
    assert whole_weights([0.001, 0.999]) == [1, 100]
