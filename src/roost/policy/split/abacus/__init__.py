"""Abacus: moving a running program's components, by what they are measured to do."""
