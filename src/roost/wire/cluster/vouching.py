"""How a node learns the cluster's certificate when its ticket or seat, an older one, lacks it.

Each side proves that it knows the digest of the node's credential or of the ticket's secret, and
neither sends it. The exchange can therefore be overheard, and not forged.
"""

import hashlib
import hmac

# What the node signs in its request. The controller signs the certificate.
REQUEST = "certificate, please"


def secret_digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def sign(digest: str, text: str) -> str:
    return hmac.digest(digest.encode(), text.encode(errors="replace"), "sha256").hex()


def is_signed(digest: str, text: str, signature: str) -> bool:
    return hmac.compare_digest(sign(digest, text).encode(), signature.encode(errors="replace"))


def blinded(secret: str) -> str:
    """A credential or a ticket's secret, with a signature in place of its last, secret part."""
    return f"{secret.rpartition('.')[0]}.{sign(secret_digest(secret), REQUEST)}"
