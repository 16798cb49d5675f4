"""Blobs in JetStream."""

from contextlib import AsyncExitStack

from daemons import Nats
from roost.bus.nats.blob_cipher import BlobCipher
from roost.bus.nats.connection import Connection
from roost.bus.nats.layout import set_up
from roost.bus.nats.objects import Objects
from runtime.rig import in_event_loop

KEPT, DELETED = "a" * 64, "b" * 64


@in_event_loop
async def test_a_deleted_blob_leaves_no_message_and_can_be_stored_again(nats_server, tmp_path):
    async def messages():
        return (await connection.js.stream_info(f"OBJ_{connection.name('blobs')}")).state.messages

    (file := tmp_path / "blob").write_bytes(content := b"content" * 50_000)
    async with AsyncExitStack() as stack:
        nats = stack.enter_context(Nats(tmp_path / "nats", server=nats_server))
        stack.push_async_callback((connection := Connection("test")).close)
        await connection.open([nats.url], None)
        await set_up(connection, with_blobs=True)
        objects = Objects(connection, BlobCipher(b"n" * 32, b"c" * 32))
        await objects.put(KEPT, file)
        before = await messages()
        for _ in range(2):
            await objects.put(DELETED, file)
            await objects.get(DELETED, copy := tmp_path / "copy")
            assert copy.read_bytes() == content
            await objects.delete(DELETED)
            assert await messages() == before
        await objects.delete(DELETED)
        assert await objects.digests() == {KEPT}
        await objects.delete(KEPT)
        assert await objects.digests() == set()
