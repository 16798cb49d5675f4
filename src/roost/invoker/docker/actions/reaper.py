"""Outlives its invoker to remove actions' containers, which cannot notice the invoker's crash."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

from roost.host.docker.engine import Engine, EngineError

RUN_LABEL = "roost.run"


class ContainerReaper:
    def __init__(self, engine: Engine) -> None:
        # Not the node's label, which the node's next run may be using by then.
        self.labels = {RUN_LABEL: os.urandom(8).hex()}
        self._engine = engine
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start the process if need be. It acts at the end of its input, when this process dies."""
        if self._process is None or self._process.poll() is not None:
            words = [self._engine.socket_path, self.labels[RUN_LABEL]]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *words],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )


if __name__ == "__main__":
    sys.stdin.buffer.read()
    with suppress(EngineError):
        asyncio.run(Engine(sys.argv[1]).remove_labelled(f"{RUN_LABEL}={sys.argv[2]}"))
