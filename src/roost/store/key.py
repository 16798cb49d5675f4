"""The key that *seals*, or encrypts, a store's secrets, and the formats of both.

A key is written `roost-key-1.TEXT`, or as TEXT alone. A sealed value is `1.` and then, in base64,
a random nonce and the AES-256-GCM ciphertext with its tag. The digits are the formats' versions.
"""

import hmac
import os
import re
from base64 import b64decode, b64encode
from functools import cached_property
from typing import TYPE_CHECKING

from roost.model.errors import InvalidInput

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_FORMAT = 1
SEALED_FORMAT = 1
# Whoever has a dump can try keys at full speed, so a key must be random and no password.
MIN_KEY_CHARS = 32
MAX_KEY_CHARS = 1024

_NONCE_BYTES = 12


def new_key_text() -> str:
    return f"roost-key-{KEY_FORMAT}.{os.urandom(32).hex()}"


class StoreKey:
    def __init__(self, text: str, source: str) -> None:
        """Parse a key. Errors name `source`, where the text is from, and never show the text."""
        self.source = source
        if stamped := re.fullmatch(r"roost-key-(\d{1,9})\.(.*)", text):
            if int(stamped[1]) > KEY_FORMAT:
                raise InvalidInput(f"the key in {source} is from a later release; upgrade Roost")
            text = stamped[2]
        if not re.fullmatch(f"[!-~]{{{MIN_KEY_CHARS},{MAX_KEY_CHARS}}}", text):
            raise InvalidInput(
                f"{source} does not hold a key, which is {MIN_KEY_CHARS} to {MAX_KEY_CHARS:,} "
                "random ASCII characters without spaces, as from `openssl rand -hex 32`"
            )
        # The store keeps this, to tell a wrong key before anything is sealed with it.
        self.id = hmac.digest(text.encode(), b"roost key id", "sha256")[:8].hex()
        self._secret = hmac.digest(text.encode(), b"roost sealed values", "sha256")

    def seal(self, plain: bytes, place: str) -> str:
        """Encrypt a value so that it opens only at this place in the store."""
        nonce = os.urandom(_NONCE_BYTES)
        data = nonce + self._cipher.encrypt(nonce, plain, place.encode())
        return f"{SEALED_FORMAT}.{b64encode(data).decode()}"

    def open(self, sealed: str, place: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        version, _, encoded = sealed.partition(".")
        if version.isdecimal() and int(version) > SEALED_FORMAT:
            raise InvalidInput(f"the store's {place} is from a later release; upgrade Roost")
        try:
            data = b64decode(encoded, validate=True)
            nonce, ciphertext = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            return self._cipher.decrypt(nonce, ciphertext, place.encode())
        except (InvalidTag, ValueError):
            raise InvalidInput(f"the store's {place} is damaged; restore a backup") from None

    @cached_property
    def _cipher(self) -> "AESGCM":
        # Imported late, since it takes 10 ms and 8 MB, and many stores have nothing sealed.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._secret)
