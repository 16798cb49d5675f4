"""How a notebook shows a call or a job: as the `roost` command does."""

import html
import subprocess
import sys

from roost.sdk.inline import InlineCalls

COMMAND_TIMEOUT_S = 10


def html_of(*words: str) -> str | None:
    """What a `roost` command prints, as HTML. None if it fails, so that the `repr` is shown."""
    if InlineCalls.current is not None:
        return None
    command = [sys.executable, "-m", "roost", *words]
    try:
        shown = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, timeout=COMMAND_TIMEOUT_S
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return f"<pre>{html.escape(shown.decode(errors='replace'))}</pre>"
