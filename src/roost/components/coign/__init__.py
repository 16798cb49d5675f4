"""Coign inside a running program: adopting its classes, profiling them, and following a plan."""
