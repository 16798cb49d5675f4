import http.server
import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import roost
from measure.workloads import anonymous_tls
from roost.model.usage import Sample
from roost.wire.workers.reading import USAGE_FIELDS

NOBODY = 65534
# The suite's own interpreter may be in a folder that only root can enter.
SYSTEM_PYTHON = "/usr/bin/python3"


class Rig:
    """The test's end of rig.py."""

    def __init__(self, folder, as_nobody, at_import):
        self._process = subprocess.Popen(
            [SYSTEM_PYTHON if as_nobody else sys.executable, "rig.py", json.dumps(at_import)],
            cwd=folder,
            env={"PATH": os.defpath},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **({"user": NOBODY, "group": NOBODY, "extra_groups": []} if as_nobody else {}),
        )

    def ask(self, command, *args):
        print(json.dumps([command, args]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def call(self, name, *args):
        """Run a workload. The reading comes back with `partial` as a set of names."""
        self.ask("send", name, args)
        return self._reading()

    def call_watched(self, name, *args):
        self.ask("send", name, args)
        self.ask("watch")
        return self._reading()

    def run_and_pause(self, *steps):
        self.ask("send", "steps", [*steps, ["pause"]])
        assert self.ask("receive") == "paused"

    def resume(self):
        self.ask("send")
        return self._reading()

    def sample(self, command="sample"):
        fields = self.ask(command)
        return fields and Sample(**fields)

    def close(self):
        self._process.communicate(timeout=30)

    def _reading(self):
        reading = SimpleNamespace(**self.ask("receive"))
        reading.partial = {name for i, name in enumerate(USAGE_FIELDS) if reading.partial >> i & 1}
        return reading


@pytest.fixture(scope="session")
def rig_folder():
    """A copy of the package and the rig that any user can read."""
    with tempfile.TemporaryDirectory(prefix="roost-measure-") as name:
        folder = Path(name)
        shutil.copytree(Path(roost.__file__).parent, folder / "roost")
        for script in ("rig.py", "workloads.py"):
            shutil.copy(Path(__file__).with_name(script), folder)
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o755)
        yield folder


@pytest.fixture(scope="session")
def _nobody_has_python():
    if os.geteuid() != 0:
        pytest.skip("the suite already runs as an ordinary user")
    check = [SYSTEM_PYTHON, "-c", "import ssl, sys; sys.exit(sys.version_info < (3, 11))"]
    try:
        subprocess.run(check, user=NOBODY, cwd="/", check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"an ordinary user has no Python 3.11 or later at {SYSTEM_PYTHON}")


@pytest.fixture
def start_rig(rig_folder):
    """Starts a rig whose zygote has first run the given workloads, as an app's import would."""
    rigs = []

    def start(*at_import, as_nobody=False):
        rigs.append(Rig(rig_folder, as_nobody, at_import))
        return rigs[-1]

    yield start
    for rig in rigs:
        rig.close()


@pytest.fixture(params=["this_user", "nobody"])
def as_nobody(request):
    if request.param == "nobody":
        request.getfixturevalue("_nobody_has_python")
    return request.param == "nobody"


@pytest.fixture
def rig(start_rig, as_nobody):
    """A rig, once for each user."""
    return start_rig(as_nobody=as_nobody)


@pytest.fixture
def disk_file():
    """A path that any user can write, on a file system whose traffic the kernel counts."""

    def written_bytes():
        return int(Path("/proc/self/io").read_text().split("write_bytes:")[1].split()[0])

    for parent in (tempfile.gettempdir(), "/var/tmp"):
        with tempfile.TemporaryDirectory(prefix="roost-measure-", dir=parent) as name:
            os.chmod(name, 0o777)
            before = written_bytes()
            Path(name, "trial").write_bytes(bytes(1 << 20))
            if written_bytes() - before >= 1 << 20:
                yield f"{name}/data"
                return
    pytest.skip("the kernel counts no block I/O in the temporary folders (tmpfs or overlay)")


class Handler(http.server.BaseHTTPRequestHandler):
    """Swallows the body of POST /N and answers with N bytes."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        size = int(self.path[1:])
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + bytes(size))

    def handle(self):
        try:
            super().handle()
        except OSError:
            self.close_connection = True  # workers are killed with their connections open


def serve(context=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def port():
    yield from serve()


@pytest.fixture
def tls_port():
    yield from serve(anonymous_tls(ssl.PROTOCOL_TLS_SERVER))
