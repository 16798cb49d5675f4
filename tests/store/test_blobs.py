"""Large values, as files named by their content."""

import asyncio
import hashlib
import os

import pytest

from roost.model.errors import InvalidInput, NotFound, Unavailable
from roost.store.blobs.files import Blobs, BlobWriter


@pytest.fixture(params=[False, True], ids=["plain", "durable"])
def blobs(tmp_path, request):
    return Blobs(tmp_path / "blobs", durable=request.param)


def test_equal_content_is_one_blob_however_it_arrives(blobs, tmp_path):
    digest = hashlib.sha256(b"hello").hexdigest()
    (tmp_path / "file").write_bytes(b"hello")
    with BlobWriter(blobs) as writer:
        writer.write(b"hel")
        writer.write(b"lo")
        assert writer.finish() == blobs.put(b"hello") == digest
    assert blobs.adopt(tmp_path / "file") == (digest, 5)
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [b"hello"]


def test_unfinished_writes_leave_nothing(blobs):
    with BlobWriter(blobs) as writer:
        writer.write(b"half")
    assert os.listdir(blobs.incoming) == []
    (blobs.incoming / "left by a crash").touch()
    assert os.listdir(Blobs(blobs.incoming.parent).incoming) == []


def test_collection_spares_the_referenced_the_new_and_the_claimed(blobs):
    digests = {name: blobs.put(name.encode()) for name in ("referenced", "claimed", "garbage")}
    for digest in digests.values():
        os.utime(blobs.path(digest), (1, 1))
    digests["new"] = blobs.put(b"new")
    assert blobs.claim(digests["claimed"]) == len("claimed")
    blobs.collect({digests["referenced"]}, untouched_since=1000)
    assert [name for name, each in digests.items() if not blobs.path(each).exists()] == ["garbage"]
    with pytest.raises(InvalidInput, match="upload it again"):
        blobs.claim(digests["garbage"])


def test_only_a_digest_names_a_blob(blobs):
    for name in ("", "incoming", "../token", "a" * 63, "a" * 64 + "\n"):
        with pytest.raises(InvalidInput, match="not the digest"):
            blobs.path(name)


def test_a_failure_to_write_is_unavailable(blobs):
    blobs.incoming.rmdir()
    with pytest.raises(Unavailable, match="cannot be stored"):
        blobs.put(b"x")


class Shelf:
    def __init__(self, **blobs):
        self.blobs = blobs

    async def put(self, digest, file):
        self.blobs[digest] = file.read_bytes()

    async def get(self, digest, file):
        file.write_bytes(self.blobs[digest])

    async def delete(self, digest):
        del self.blobs[digest]

    async def digests(self):
        return set(self.blobs)


def test_a_remote_gets_what_it_lacks_and_loses_only_what_nobody_needs(tmp_path):
    unused, needed = "a" * 64, "b" * 64
    shelf = Shelf(**{unused: b"", needed: b"not what the digest says"})
    blobs = Blobs(tmp_path, remote=shelf)
    stranded, recent = blobs.put(b"code"), blobs.put(b"upload")
    asyncio.run(blobs.share(recent))
    asyncio.run(blobs.tidy_remote({needed, stranded}, deleting=True))
    assert shelf.blobs.keys() == {needed, stranded, recent}
    with pytest.raises(NotFound, match="damaged"):
        asyncio.run(blobs.fetch(needed))
