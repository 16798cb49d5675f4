"""Ordinary code that runs a queue of asyncio tasks, and a child process under asyncio."""

import asyncio

INPUTS = [3, 0, 5]


async def consume(queue, squares):
    while True:
        squares.append(await queue.get() ** 2)
        queue.task_done()


async def pipeline(count):
    queue, squares = asyncio.Queue(maxsize=2), []
    consumer = asyncio.create_task(consume(queue, squares))
    for number in range(count):
        await queue.put(number)
    if not count:
        await asyncio.wait_for(consumer, 0.01)
    await queue.join()
    child = await asyncio.create_subprocess_exec("seq", str(count), stdout=asyncio.subprocess.PIPE)
    output, _ = await child.communicate()
    return squares, output, child.returncode


def run(count):
    return asyncio.run(pipeline(count))
