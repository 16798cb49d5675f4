from random import Random

import pytest

from roost.policy.allotment import Allotment


def fill(allotment, tenant):
    allotment.add(tenant, room := allotment.room(tenant))
    return room


@pytest.mark.parametrize(("spare", "parts"), [(None, [800, 400, 200]), (200, [800, 160, 32])])
def test_a_lone_tenant_gets_the_whole_limit_and_leaves_room(spare, parts):
    allotment = Allotment(800, spare)
    assert [fill(allotment, tenant) for tenant in "abc"] == parts
    assert allotment.room("a") == 0


@pytest.mark.parametrize("seed", range(5))
def test_whatever_one_tenant_does_another_gets_half_the_limit(seed):
    rng, allotment = Random(seed), Allotment(1000)
    for _ in range(500):
        tenant = rng.choice("ab")
        allotment.add(tenant, rng.randint(-allotment.held[tenant], allotment.room(tenant)))
        fill(allotment, "a")
        assert allotment.held["b"] + allotment.room("b") >= 500
        assert allotment.total < 2000
