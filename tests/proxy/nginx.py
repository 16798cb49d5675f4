"""The real nginx in front of a server."""

import copy
import signal
from pathlib import Path
from urllib.parse import urlsplit

from daemons import Daemon, free_port, listens, program
from docs.manual import ROOT, blocks

UPSTREAM = "http://127.0.0.1:7667"
BARE = f"location / {{ proxy_pass {UPSTREAM}; }}"
PREFIXED = f"location /roost/ {{ proxy_pass {UPSTREAM}/; }}"
(DOCUMENTED,) = (
    block.text for block in blocks(ROOT / "docs/operations/server.md") if block.language == "nginx"
)

_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Nginx(Daemon):
    """With `block` as its one server's settings, and otherwise its defaults."""

    def __init__(self, folder, upstream, block=PREFIXED, pem=None):
        self.port = free_port()
        self.folder = Path(folder, f"nginx-{self.port}")
        self.origin = f"http{'s' if pem else ''}://127.0.0.1:{self.port}"
        self._tls = " ssl; ssl_certificate {}; ssl_certificate_key {}".format(*pem) if pem else ""
        self.url = self.origin + ("/roost" if "location /roost/" in block else "")
        self._block = block.replace(UPSTREAM, upstream)

    def start(self):
        self.folder.mkdir(exist_ok=True)
        temporary = "".join(f"{kind}_temp_path {kind};" for kind in _TEMPORARY)
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid pid; events {{}}
            http {{
                {temporary}
                log_format brief '$status $request_method $uri';
                access_log access.log brief;
                server {{ listen 127.0.0.1:{self.port}{self._tls}; {self._block} }}
            }}
        """)
        command = [program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
        return self._run(command, self.folder / "log")

    def stop(self, number=signal.SIGTERM):
        super().stop(number)

    @property
    def answered(self):
        """The status, method and path of each request so far."""
        return (self.folder / "access.log").read_text().splitlines()

    def before(self, server):
        """The server as a user on another machine meets it."""
        far, user = copy.copy(server), copy.copy(server.user)
        far.url, far.user = self.url, user
        user.env = user.env | {"ROOST_URL": self.url, "ROOST_TOKEN": server.token}
        return far

    def _answers(self):
        return listens("127.0.0.1", self.port)


def port_of(server):
    return urlsplit(server.url).port
