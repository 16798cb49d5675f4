"""What users stored with each release: `samples/RELEASE/KIND.tar.xz`, and how it looked then.

All of it must open, whole, in every later release. So a released sample is never changed or
removed. Each release adds its own beside the others, as root, with NATS and PostgreSQL installed:

    PYTHONPATH=tests:tests/openwhisk .venv/bin/python -m released.make_samples

With `--afresh` it replaces those of the present version, which is only for before its release.
The samples' tokens and keys were made for them, and open nothing else.
"""

import hashlib
import io
import json
import os
import sys
import tarfile
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from pin.engines import FakeEngine
from roost.cli.main import main
from roost.host.docker import kernel

SAMPLES = Path(__file__).with_name("samples")
RELEASES = sorted(each.name for each in SAMPLES.glob("*"))
# Otherwise the server would rightly delete a sample's records.
KEEP_ALL = ("--retention-days", 36500)
# A node's home names it. The cluster runs in a network namespace, where it is free.
CLUSTER_PORT = 7667
# Stands for the engine's socket in the journal of `roost pin`.
ENGINE = "/made-up/engine.sock"
UNSTABLE_KEYS = {"terms", "grant", "predicted", "measured"}
# They say how things stand at the moment, and are not stored or go on changing.
PASSING_KEYS = {
    "attained", "cold_s", "fork_s", "idle_memory_bytes", "next_call_at", "slos", "urls",
    "usual", "warm_workers",
}  # fmt: skip


def unpack(release, kind, folder):
    """Returns the notes that were taken when it was made."""
    with tarfile.open(SAMPLES / release / f"{kind}.tar.xz") as archive:
        for member in archive:
            (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
            path.chmod(member.mode)
    return json.loads((SAMPLES / release / f"{kind}.json").read_text("utf-8"))


def ask(server, authorization, path):
    """A reply in a form that can be kept: a large or binary one by its digest."""
    reply = server.request("GET", path, None, {"Authorization": authorization})
    assert reply.status == 200, (path, reply.body)
    if "json" in reply.headers["Content-Type"] and len(reply.body) < 30_000:
        return reply.json
    return {"sha256": hashlib.sha256(reply.body).hexdigest()}


def losses(then, now, at=""):
    """How a reply differs from an earlier one. New keys are no loss."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in UNSTABLE_KEYS and key not in PASSING_KEYS:
                yield from losses(value, now.get(key, "<missing>"), f"{at}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from losses(*pair, f"{at}[{index}]")
    elif then != now:
        yield f"{at} was {then!r:.200}, and is {now!r:.200}"


@contextmanager
def pinning(folder):
    """A made-up engine with a Compose project, and `roost pin --json` on the folder's home."""

    def roost_pin(*words):
        argv = ["roost", "pin", *map(str, words), "--json"]
        with patch.object(sys, "argv", argv), redirect_stdout(io.StringIO()) as out:
            try:
                main()
            except SystemExit as ended:
                assert ended.code == 0, words
        return json.loads(out.getvalue())

    with closing(FakeEngine(folder / "kernel")) as engine:
        variables = {"ROOST_HOME": str(folder / "home"), "DOCKER_HOST": f"unix://{engine.socket}"}
        with (
            patch.dict(os.environ, variables),
            patch.multiple(kernel, PROC=engine.proc, SYS=engine.sys),
        ):
            for service in ("web", "api", "jobs", "mail"):
                engine.add(service, "shop", service, cpus="6" if service == "web" else "")
            yield engine, roost_pin
