"""Readers for traces of calls."""
