"""Coign: partitioning a program ahead of time, from profiled runs."""
