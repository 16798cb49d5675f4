"""Readers for an app's source, its project and its requirements."""
