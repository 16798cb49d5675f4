"""A modelled cluster that runs calls through the server's own scheduler.

`sampling` and `filling` make a `Workload` of a trace, `engine` runs one, and `compare` runs and
sums up many. The engine knows nothing of traces or of printing.
"""
