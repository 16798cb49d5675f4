"""Profiling: the parts of a program, their messages and their files, seen without changing them."""
