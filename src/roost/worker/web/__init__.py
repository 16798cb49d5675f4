"""The worker of a web app: an ASGI server whose requests are calls."""
