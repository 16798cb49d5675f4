"""Nodes and their workers: which exist, which start ahead of need, and which are fused."""
