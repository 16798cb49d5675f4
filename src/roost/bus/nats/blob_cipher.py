"""Encrypts blobs and their names for the object store.

A blob is authenticated by its digest, which comes from the store of records and is checked after
every fetch, so a stream cipher is enough. The digest is hidden too, since it would confirm a guess.
"""

import io
from contextlib import suppress
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

NONCE_BYTES = 16


class BlobCipher:
    def __init__(self, names_key: bytes, contents_key: bytes) -> None:
        self._names = AESSIV(names_key)
        self._contents = algorithms.AES(contents_key)

    def name(self, digest: str) -> str:
        """The encrypted name of a blob, which is always the same for one digest."""
        return self._names.encrypt(digest.encode(), None).hex()

    def digest(self, name: str) -> str | None:
        with suppress(InvalidTag, ValueError):
            return self._names.decrypt(bytes.fromhex(name), None).decode()
        return None

    def through(self, file: io.BufferedIOBase, nonce: bytes) -> io.BufferedIOBase:
        """Wrap a file, so that reading encrypts it and writing decrypts into it."""
        return _Stream(file, Cipher(self._contents, modes.CTR(nonce)).encryptor())


class _Stream(io.BufferedIOBase):
    def __init__(self, file: io.BufferedIOBase, keystream: CipherContext) -> None:
        self._file = file
        self._keystream = keystream

    def read(self, size: int | None = -1, /) -> bytes:
        return self._keystream.update(self._file.read(size))

    def write(self, data: Any, /) -> int:
        return self._file.write(self._keystream.update(data))
