"""The certificates by which nodes know their cluster's controllers, and each other.

Key and certificate follow from a secret alone: the cluster's, or a node's link key. Every
controller therefore has the same, also after a restore, and there is nothing to store, copy or
renew.
"""

import ssl
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from roost.controller.members.members import derive
from roost.host.files import file_in_memory

# Machines' clocks need not agree. The end is RFC 5280's way of saying that there is none.
_VALID = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


class ClusterCertificate:
    def __init__(self, secret: bytes, whose: str = "Roost controllers") -> None:
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, whose)])
        key = Ed25519PrivateKey.from_private_bytes(derive(secret, "certificate"))
        certificate = (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(name)
            .public_key(key.public_key())
            .serial_number(1)
            .not_valid_before(_VALID[0])
            .not_valid_after(_VALID[1])
            .sign(key, None)
        ).public_bytes(Encoding.PEM)
        self.pem = certificate.decode()
        self.server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server_tls.minimum_version = ssl.TLSVersion.TLSv1_3
        # No client resumes a session.
        self.server_tls.num_tickets = 0
        pair = certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        # `ssl` reads keys only from files, and this one belongs on no disk.
        with file_in_memory("roost-key", pair) as fd:
            self.server_tls.load_cert_chain(f"/proc/self/fd/{fd}")
