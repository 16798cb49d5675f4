"""Engines and runtimes of other ages than the one that is installed."""

import math

import pytest

from pin.engines import FakeEngine
from roost.host.docker.engine import Engine, EngineError
from roost.host.docker.users import container_user
from roost.host.docker.weights import Weigher
from runtime.rig import in_event_loop


@pytest.fixture
def fake(tmp_path):
    engine = FakeEngine(tmp_path)
    yield engine
    engine.close()


@in_event_loop
async def test_requests_name_a_version_that_the_engine_serves_also_once_it_is_replaced(fake):
    engine = Engine(str(fake.socket))
    for served, expected in [
        (("1.12", "1.41"), "v1.41"),
        (("1.44", "1.55"), "v1.52"),
        (("1.24", "1.51"), "v1.51"),
    ]:
        fake.api_versions = served
        assert await engine.containers() == []
        del fake.versions_asked[:]
        assert await engine.info() == fake.info and fake.versions_asked == [expected]


@pytest.mark.parametrize("end", [{"error": "no room"}, {"errorDetail": {"message": "no room"}}])
@in_event_loop
async def test_a_pull_that_fails_on_its_way_says_why(fake, end):
    fake.end_of_pull = end
    with pytest.raises(EngineError, match="no room"):
        await Engine(str(fake.socket)).pull("image")


@pytest.mark.parametrize(
    ("driver", "version", "limits"),
    [("cgroupfs", "1", False), ("cgroupfs", "2", False), ("systemd", "2", True)],
)
@in_event_loop
async def test_rootless_podman_is_known_and_limits_only_by_systemd(fake, driver, version, limits):
    fake.info |= {"Rootless": True, "MemoryLimit": True}
    fake.info |= {"CgroupDriver": driver, "CgroupVersion": version}
    info = await Engine(str(fake.socket)).info()
    assert info["MemoryLimit"] is limits and container_user(info, 1000, 1000).ids == "0:0"


def linear(shares):
    return int(1 + (shares - 2) / (2**18 - 2) * 9999)


def curved(shares):
    bits = math.log2(shares)
    return math.ceil(10 ** (bits * (bits + 125) / 612 - 7 / 34) - 1e-9)


@pytest.mark.parametrize(
    ("convert", "seen"),
    # Seen of runc 1.1.5 and crun 1.8.1, and of runc 1.4.1 and crun 1.28, at 1,024 and 512 shares.
    [(linear, [39, 20]), (curved, [100, 59])],
)
@in_event_loop
async def test_on_cgroup_v2_a_weight_is_in_proportion_to_an_ordinary_containers(convert, seen):
    assert [convert(1024), convert(512)] == seen
    written = []

    class Runtime:
        async def update(self, container, resources):
            assert 2 <= resources["CpuShares"] <= 2**18
            written.append(convert(resources["CpuShares"]))

    weigher = Weigher(Runtime(), is_cgroup_v2=True)
    expected = {1: 100, 0.5: 50, 0.25: 25, 0.03: 3, 0.002: 1, 7: 700, 100: 10_000}
    for weight, cpu_weight in expected.items():
        await weigher.weigh("container", weight, lambda: written[-1])
        assert written[-1] == cpu_weight
    assert len(written) <= len(expected) + 1
