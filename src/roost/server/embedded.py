"""The server that a command starts when none is running: `python -m roost.server.embedded`.

It is a process of its own, so that a `main` which computes or crashes disturbs no call, and so
that the server never imports an app.
"""

import sys

from roost.model.errors import RoostError
from roost.server.home import HOME_IN_USE_STATUS, HomeInUse
from roost.server.logs import log_to_stderr
from roost.server.main import serve
from roost.server.settings import Settings, take_key


def main(home: str, nodes: str, gpus: str | None = None) -> None:
    log_to_stderr("text", "warning")
    # The command that started it shows the last line, which is then the exception's.
    sys.excepthook = sys.__excepthook__
    try:
        settings = Settings(
            home, port=0, key=take_key(), nodes=int(nodes), gpus=gpus, embedded=True
        )
        serve(settings, lambda _: None)
    except HomeInUse:
        sys.exit(HOME_IN_USE_STATUS)
    except RoostError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
