"""Calls and jobs, from their admission to their final records."""
