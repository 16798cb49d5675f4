"""An `async def` that asks a server of its own several things at once."""

import asyncio

INPUTS = [["a", "b"], ["", ""], ["d"]]


async def answer(reader, writer):
    writer.write((await reader.readline()).strip().upper())
    writer.close()


async def ask(port, word):
    if not word:
        raise ValueError("nothing to ask")
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"{word}\n".encode())
        return await reader.read()
    finally:
        writer.close()


async def run(words):
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(ask(port, word)) for word in words]
    await asyncio.to_thread(print, "asked", len(tasks))
    return [task.result() for task in tasks]
