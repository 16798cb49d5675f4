"""Abacus inside a running program: measuring it, and moving its components as nodes advise."""
