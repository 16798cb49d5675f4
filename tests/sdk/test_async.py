"""The awaitable forms of the SDK's calls."""

import asyncio
import os
import threading

import pytest

import roost
from harness import wait_for
from roost.sdk.calls import client, loop_links

HOLDS = "/v1/calls?function=shop.hold&limit=1000"


def holding(server):
    calls = server.get(HOLDS)["calls"]
    return [call["id"] for call in calls if not call["finished_at"]]


def test_a_gather_takes_no_thread_for_each_call(shop, tmp_path):
    hold, same, gate = shop("hold"), shop("same"), tmp_path / "gate"

    async def main():
        assert await asyncio.gather(*map(same.remote_async, range(200))) == list(range(200))
        calls = await asyncio.gather(*(hold.spawn_async(str(gate)) for _ in range(100)))
        results = asyncio.gather(*(call.result_async() for call in calls))
        await asyncio.sleep(0)
        threads = threading.active_count()
        gate.touch()
        assert await results == ["released"] * 100
        return threads

    before = threading.active_count()
    assert asyncio.run(main()) - before < 50


def test_quick_calls_are_awaited_on_one_connection_and_with_no_thread(shop, monkeypatch):
    same = shop("same")
    # A stalled machine must not turn a quick call into one that is polled for.
    monkeypatch.setattr(client, "FIRST_WAIT_S", 60)

    async def main():
        await same.remote_async(0)
        await asyncio.get_running_loop().shutdown_default_executor()
        assert [await same.remote_async(n) for n in range(20)] == list(range(20))

    asyncio.run(main())


@pytest.mark.parametrize("size_bytes", [30_000, 500_000])
def test_long_requests_and_replies_are_awaited_whole(shop, size_bytes):
    values = [os.urandom(size_bytes) for _ in range(3)]

    async def main():
        return [await shop("same").remote_async(value) for value in values]

    assert asyncio.run(main()) == values


def test_an_awaited_call_whose_reply_is_lost_is_found_again(shop, deployed, monkeypatch, tmp_path):
    exchange = loop_links._exchange

    async def lose_reply(connection, request):
        await exchange(connection, request)
        raise ConnectionResetError

    monkeypatch.setattr(loop_links, "_exchange", lose_reply)
    (gate := tmp_path / "gate").touch()
    before = len(deployed.get(HOLDS)["calls"])
    assert asyncio.run(shop("hold").remote_async(str(gate))) == "released"
    assert len(deployed.get(HOLDS)["calls"]) == before + 1


def test_each_awaiter_gets_its_own_error(shop):
    async def main():
        calls = [await shop("divide").spawn_async(6, b) for b in (0, *[2] * 20)]
        calls.insert(10, roost.Call("0" * 15 + "1"))
        return await asyncio.gather(*(c.result_async() for c in calls), return_exceptions=True)

    results = asyncio.run(main())
    assert [type(results.pop(at)) for at in (10, 0)] == [roost.NotFound, ZeroDivisionError]
    assert results == [3] * 20


def test_a_timeout_leaves_the_call_running_until_it_is_cancelled(shop):
    async def main():
        call = await shop("hold").spawn_async("/nowhere")
        with pytest.raises(TimeoutError, match=call.id):
            await call.result_async(0.05)
        assert call.status() in ("queued", "running")
        assert await call.cancel_async()
        with pytest.raises(roost.Cancelled):
            await call.result_async()

    asyncio.run(main())


@pytest.mark.parametrize("form", ["remote", "map"])
def test_cancelling_the_task_cancels_its_calls(shop, deployed, form):
    hold, before = shop("hold"), set(holding(deployed))

    async def work():
        if form == "remote":
            return await hold.remote_async("/nowhere")
        return [each async for each in hold.map_async(["/nowhere"] * 3)]

    async def main():
        task = asyncio.create_task(work())
        made = await asyncio.to_thread(wait_for, lambda: set(holding(deployed)) - before)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return made

    assert {deployed.final(call)["status"] for call in asyncio.run(main())} == {"cancelled"}


def test_inputs_may_be_asynchronous_and_may_fail(shop):
    async def pairs():
        for a in range(5):
            yield a * 2, 2
        raise KeyError("the source broke")

    async def main():
        async for each in shop("divide").starmap_async(pairs()):
            results.append(each)

    results = []
    with pytest.raises(KeyError, match="the source broke"):
        asyncio.run(main())
    assert results == [0, 1, 2, 3, 4]


def test_a_map_can_be_cancelled_between_two_reads_of_an_input_that_never_ends(shop):
    async def main():
        async def inputs():
            task.cancel()
            yield 1
            await asyncio.Event().wait()

        task = asyncio.ensure_future(anext(shop("same").map_async(inputs())))
        await asyncio.wait([task], timeout=30)
        return task.cancelled()

    assert asyncio.run(main())
