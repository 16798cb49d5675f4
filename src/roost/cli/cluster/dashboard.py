"""`roost dashboard`"""

import os
import sys
from urllib.parse import quote

from roost.cli.connection import get, need_running_server
from roost.cli.printing import JsonFlag, print_json
from roost.sdk.connection.home import find_address

# Without one of these, Python would start a text browser in this terminal.
_SIGNS_OF_A_BROWSER = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")


def dashboard(as_json: JsonFlag = False) -> None:
    """Print a link that logs in to the server's dashboard, and open it if there is a browser.

    The link holds your token, so share it with no one. If the output is piped, nothing is opened.

    \b
    Example:
      roost dashboard
    """
    need_running_server()
    # A server that is gone or a token that is wrong is better reported here than in a browser.
    get("/v1/dashboard/session")
    address = find_address()
    # A browser sends no fragment to the server, so the token reaches no log.
    link = f"{address.url.split(',')[0].strip().rstrip('/')}/#token={quote(address.token, safe='')}"
    if as_json:
        print_json({"url": link})
        return
    print(link, flush=True)
    if sys.stdout.isatty() and any(map(os.environ.get, _SIGNS_OF_A_BROWSER)):
        import webbrowser

        webbrowser.open(link)
