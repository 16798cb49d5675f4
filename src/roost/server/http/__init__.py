"""The listener and its protocol: HTTP/1.1 and TLS in front of an ASGI app."""
