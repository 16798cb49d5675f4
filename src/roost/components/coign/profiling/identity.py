"""What tells objects apart without running any of the program's code."""

from collections.abc import Callable

# `id` raises an audit event, which would take half of the profiler's time.
identity: Callable[[object], int] = object.__hash__
