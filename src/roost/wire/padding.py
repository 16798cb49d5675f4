"""A slow reply that a proxy's read timeout does not cut off.

For a client that states the preference, the server begins such a reply with 200 before it knows the
outcome, and sends a space every few seconds. The real status and body follow the spaces.
"""

# For the headers Prefer and Preference-Applied.
PADDED = "roost-padded"
# How long a padded reply or a link stays silent. Proxies commonly allow 30 or 60 s.
HEARTBEAT_S = 5.0


def pack_ending(status: int, retry_after: str | None, body: bytes) -> bytes:
    return f"{status} {len(body)} {retry_after or ''}\n".encode() + body


def unpack_ending(data: bytes) -> tuple[int, bytes, str | None]:
    """Return the status, the body and Retry-After. Raises ConnectionError if it was cut short.

    HTTP itself does not tell: behind a proxy that speaks 1.0, a reply ends with its connection.
    """
    line, _, body = data.lstrip(b" ").partition(b"\n")
    match line.split(b" ", 2):
        case [status, size, retry_after] if status.isdigit() and size == b"%d" % len(body):
            return int(status), body, retry_after.decode("latin-1") or None
    raise ConnectionError("the reply was cut short")
