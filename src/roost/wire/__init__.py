"""Encodings of values and messages. Standard library only."""
