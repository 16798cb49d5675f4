"""Replaying a trace against the warmth policies."""
