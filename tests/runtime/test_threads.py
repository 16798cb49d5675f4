"""Threads of BLAS follow the free cores, on a node of four that has the machine to itself."""

import asyncio
import json

import pytest

from harness import User
from roost.invoker.decisions.profiler import Profiler
from runtime.rig import Rig, until
from runtime.support import MB, write_app

APP = """
    import numpy, threadpoolctl

    def threads():
        numpy.ones((400, 400)) @ numpy.ones((400, 400))
        return threadpoolctl.threadpool_info()[0]["num_threads"]

    @roost.function
    def free():
        return threads()

    @roost.function
    def mapped(gate):
        wait_at(gate)
        return threads()

    @roost.function(max_workers=1)
    def single():
        return threads()

    @roost.function(cpu_cores=1)
    def fixed():
        return threads()

    @roost.function(env={"OMP_NUM_THREADS": "1"})
    def own():
        return threads()
"""


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(Profiler, "_other_load", lambda *_: [0.0] * 4)
    path = write_app(User(tmp_path), "blas", APP)
    return Rig(tmp_path, "node", app=path, cores=4.0)


async def results(rig, calls):
    await rig.finals(calls)
    stored = await rig.store.get_calls([call.record.id for call in calls], MB)
    return [json.loads(each.value.data) for each in stored]


@pytest.mark.long
def test_a_lone_call_gets_every_core_and_a_full_map_one_each(rig, gate):
    async def scenario():
        async with rig:
            assert await results(rig, rig.submit("blas.free", {})) == [4]
            assert rig.controller.view.profiles["default", "blas.free"].cpu_cores <= 1
            calls = rig.submit("blas.mapped", *[{"gate": gate}] * 4)
            await until(lambda: len(gate.visits) == 4)
            gate.open()
            assert await results(rig, calls) == [1] * 4
            assert await results(rig, rig.submit("blas.free", {})) == [4]
            assert await results(rig, rig.submit("blas.single", *[{}] * 5)) == [4] * 5
            assert await results(rig, rig.submit("blas.fixed", {})) == [1]
            assert await results(rig, rig.submit("blas.own", {})) == [1]

    asyncio.run(scenario())
