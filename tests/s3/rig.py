"""A real S3 server, and a way to it that can be cut, slowed or made to answer with errors."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from obstore.store import S3Store

from daemons import Daemon, free_port, listens, program

BUCKET = "blobs"
KEY_ID, READER_ID, SECRET = "MADEUPWRITERID", "MADEUPREADERID", "made-up-secret-of-the-s3-tests"
_SERVICES = ("master", "volume", "filer", "s3")
_SLOW_DOWN = b"<Error><Code>SlowDown</Code></Error>"

# The real command, with its waits cut from minutes and seconds to less.
HASTY = [
    sys.executable,
    "-c",
    """
from roost.api.routes import data
from roost.cli.main import main
from roost.controller.records import retention
from roost.invoker.values import dataport
from roost.store.blobs.s3 import bucket, objects, watch
data.OUTAGE_HOLD_S, data.HOLD_S, dataport.PATIENCE_S = 0.2, 1.0, 0.0
retention.BLOB_GRACE_S, retention.EVERY_S = 2.0, 0.3
bucket.RETRIES, bucket.SMALL_REQUEST_S, objects.PATIENCE_S = 0, 2.0, 0.2
watch.LOOK_EVERY_S, watch.LOOK_AGAIN_S, watch.CALM_S = 0.1, 0.1, 0.6
main()
""",
]


class Seaweed(Daemon):
    def __init__(self, folder):
        self.folder = Path(folder)
        self._ports = {each: (free_port(), free_port()) for each in _SERVICES}
        self.port = self._ports["s3"][0]
        self._env = {"HOME": str(folder), "PATH": os.environ["PATH"]}

    def start(self):
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": may}
            for key, may in ((KEY_ID, ["Read", "Write", "List"]), (READER_ID, ["Read", "List"]))
        ]
        (self.folder / "keys.json").write_text(json.dumps({"identities": identities}))
        weed = program("weed")
        command = [weed, "server", "-dir=.", "-ip=127.0.0.1", "-s3", "-s3.config=keys.json"]
        command += ["-s3.port.iceberg=0", "-volume.max=100", "-master.volumeSizeLimitMB=1024"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        # Or the first write would wait 15 s for an election.
        command.append("-master.peers=none")
        for name, (port, grpc_port) in self._ports.items():
            command += [f"-{name}.port={port}", f"-{name}.port.grpc={grpc_port}"]
        self._run(command, self.folder / "log", cwd=self.folder, env=self._env)
        subprocess.run(
            [weed, "shell", "-master=127.0.0.1:{}.{}".format(*self._ports["master"])],
            input=f"s3.bucket.create -name {BUCKET}\n".encode(),
            cwd=self.folder, env=self._env, check=True, capture_output=True, timeout=60,
        )  # fmt: skip
        return self

    def client(self, prefix):
        return S3Store(
            BUCKET, prefix=prefix, access_key_id=KEY_ID, secret_access_key=SECRET,
            aws_endpoint_url_s3=f"http://127.0.0.1:{self.port}",
            client_options={"allow_http": True},
        )  # fmt: skip

    def __exit__(self, *_):
        self.stop()
        # No option moves these.
        for name, (_, grpc_port) in self._ports.items():
            Path(f"/tmp/seaweedfs-{name}-grpc-{grpc_port}.sock").unlink(missing_ok=True)

    def _answers(self):
        return listens("127.0.0.1", self.port)


class Way:
    """A TCP proxy. `state` is open, cut, erring, hung, or slow: hung for blobs' bytes alone."""

    def __init__(self, port):
        self.state = "open"
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.state = "cut"
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(near,), daemon=True).start()

    def _carry(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._port)) as far:
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_copy, args=(far, near), daemon=True).start()
            while (data := near.recv(2**18)) and self._admits(data, near):
                far.sendall(data)
            far.shutdown(socket.SHUT_RDWR)

    def _admits(self, data, near):
        holding = ("hung", "slow") if len(data) > 4096 else ("hung",)
        while self.state in holding:
            time.sleep(0.01)
        if self.state == "erring":
            head = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: %d\r\n\r\n"
            near.sendall(head % len(_SLOW_DOWN) + _SLOW_DOWN)
        return self.state not in ("cut", "erring")


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(2**18):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


class Place:
    """One test's prefix, with its own way to the server."""

    def __init__(self, seaweed):
        prefix = f"tests/{os.urandom(4).hex()}"
        self.url = f"s3://{BUCKET}/{prefix}"
        self.client = seaweed.client(prefix)
        self.way = Way(seaweed.port)

    def equip(self, user):
        """Give the user these keys and this endpoint, and none of whoever runs the tests."""
        user.env = {
            name: value
            for name, value in user.env.items()
            if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
        }
        user.env |= {
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.way.url,
        }
        return user

    def paths(self):
        return {each["path"] for each in self.client.list().collect()}

    def has(self, digest):
        return any(path.endswith(f"/{digest}") for path in self.paths())
