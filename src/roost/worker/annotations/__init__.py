"""Checks and converts JSON arguments by a function's annotations, and gives their JSON Schemas.

This happens in the worker, because only it has the app's classes.

An annotation is read once, into a `Shape` that does both, so that the two cannot disagree.
Libraries are looked up in `sys.modules` and never imported: if one is not loaded, no annotation
can name its types.
"""
