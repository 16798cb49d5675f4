"""Sharing a real network between transfers."""
