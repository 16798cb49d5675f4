"""Processes as Linux shows them."""
