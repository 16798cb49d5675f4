"""A worker as its invoker runs it, whatever its sandbox: its calls, limits, links and logs."""
