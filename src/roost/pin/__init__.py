"""Placement of other people's containers: watch, plan, apply and undo."""
