"""Calls of components: proxies, the quick way, streams and spawned calls."""
