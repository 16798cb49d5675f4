"""Large arguments that may hold secrets. Their blob is encrypted, with a key for that one call.

The key goes where small arguments would: in the call's sealed row, and in its dispatch.
"""

import os

from roost.model.calls import Encoding, Payload
from roost.model.limits import INLINE_ARGUMENT_BYTES
from roost.store.blobs.files import Blobs

_KEY_BYTES = 32
# Each key encrypts one message.
_NONCE = bytes(12)


async def encrypted_payload(blobs: Blobs, encoding: Encoding, data: bytes) -> Payload:
    """Like `Blobs.payload`, but a blob is encrypted."""
    if len(data) <= INLINE_ARGUMENT_BYTES:
        return Payload(encoding, len(data), data)
    # Imported late, since it takes 10 ms and 8 MB.
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    key = os.urandom(_KEY_BYTES)
    stored = await blobs.payload(encoding, AESGCM(key).encrypt(_NONCE, data, None))
    return stored._replace(data=key)


def read_arguments(blobs: Blobs, arguments: Payload) -> bytes:
    """The decrypted arguments. Raises OSError if their blob is not on this machine."""
    if arguments.blob is None:
        return arguments.data
    data = blobs.path(arguments.blob).read_bytes()
    if not arguments.is_encrypted:
        return data
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(arguments.data).decrypt(_NONCE, data, None)
