"""A server with smaller limits, and its memory."""

import sys
import textwrap
from pathlib import Path


def command_with(lowering):
    """The `roost` command, with Python that runs in its process before it starts."""
    source = (
        textwrap.dedent(lowering) + "\nimport runpy\nrunpy.run_module('roost', None, '__main__')"
    )
    return [sys.executable, "-c", source]


def serve_with(user, lowering, *flags):
    return user.serve(*flags, command=command_with(lowering))


def memory_bytes(server, field):
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def forget_peak_memory(server):
    """Start VmHWM afresh, and return its value."""
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    return memory_bytes(server, "VmHWM")
