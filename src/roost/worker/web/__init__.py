"""The worker of a web app: an ASGI server whose requests are calls.

The server and its WSGI adapter are written here, since a worker may use only the standard library.
"""
