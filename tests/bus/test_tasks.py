import asyncio
from contextlib import suppress

from roost.bus.tasks import end_tasks
from runtime.rig import in_event_loop


@in_event_loop
async def test_a_task_that_swallows_a_cancel_still_ends():
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    task = asyncio.create_task(stubborn())
    await asyncio.sleep(0)
    await end_tasks([task])
    assert task.cancelled()
