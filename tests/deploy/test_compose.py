"""The image and the Compose cluster of deploy/, used as docs/operations/cluster.md says."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from daemons import own_network, program
from deploy.images import make_images, make_postgres
from dockerd import SYSTEM_PYTHON, Dockerd
from harness import wait_for

ROOT = Path(__file__).parents[2]
URLS = ("http://127.0.0.1:7667", "http://127.0.0.1:7668")
# NATS would take the first for a number, and the second is no valid part of a URL.
PASSWORDS = {"NATS_PASSWORD": "12e4ab", "POSTGRES_PASSWORD": "p@ss/word", "ROOST_TOKEN": "token"}
PASSWORDS["ROOST_KEY"] = "0123456789abcdef" * 3
APP = """
    import os, re, socket, roost

    @roost.function(secrets=["WORD"])
    def whoami():
        with open("/proc/1/environ") as environment:
            sees_token = bool(re.search("ROOST_(TOKEN|KEY)", environment.read()))
        assert os.environ["WORD"] == "sesame"
        return {"uid": os.getuid(), "host": socket.gethostname(), "sees_token": sees_token}
"""


class Compose:
    def __init__(self, folder, env):
        self._folder, self.env = folder, env

    def __call__(self, words, stdin=b"", status=0):
        done = subprocess.run(
            [program("docker-compose"), *words.split()],
            cwd=self._folder, env=self.env, input=stdin, capture_output=True,
        )  # fmt: skip
        assert done.returncode == status, done.stderr.decode() + self("logs").decode()
        return done.stderr if status else done.stdout


@pytest.fixture
def project(tmp_path):
    """A copy with wheels in it, since the engine has no network."""
    program("docker-compose")
    folder = tmp_path / "project"
    for name in ("src", "deploy"):
        left_out = shutil.ignore_patterns("__pycache__", ".env", "wheels")
        shutil.copytree(ROOT / name, folder / name, ignore=left_out)
    for name in (".dockerignore", "LICENSE", "README.md", "pyproject.toml", "requirements-dev.txt"):
        shutil.copy(ROOT / name, folder)
    download = "download -q -d deploy/wheels -c requirements-dev.txt .[cluster] hatchling"
    version = SYSTEM_PYTHON.resolve().name.removeprefix("python")
    for_base = ["--only-binary=:all:", "--python-version", version]
    subprocess.run(
        [sys.executable, "-m", "pip", *download.split(), *for_base], cwd=folder, check=True
    )
    return folder


@pytest.fixture
def compose(project, tmp_path):
    with own_network(), Dockerd() as engine:
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "COMPOSE_DOCKER_CLI_BUILD": "0"}
        compose = Compose(project / "deploy", env | engine.env | make_images(engine, tmp_path))
        compose.engine = engine
        yield compose


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_cluster_serves_and_comes_back_from_a_backup(project, compose, user):
    def roost(*words, url=None):
        env = {"ROOST_URL": url or ",".join(URLS), "ROOST_TOKEN": PASSWORDS["ROOST_TOKEN"]}
        return user.json(*words, env=env)

    def up(nodes):
        compose(f"up -d --scale node={nodes}")
        wait_for(lambda: [n["status"] for n in roost("nodes")["nodes"]].count("ready") == nodes, 60)

    def inspect(service):
        container = compose(f"ps -a -q {service}").decode().strip()
        return json.loads(compose.engine.docker("inspect", container))[0]

    def is_healthy(service):
        return inspect(service)["State"]["Health"]["Status"] == "healthy"

    assert b"set it in deploy/.env" in compose("config", status=1)
    (project / "deploy/.env").write_text("".join(f"{k}={v}\n" for k, v in PASSWORDS.items()))
    compose("build")
    up(nodes=2)
    roost("secret", "set", "WORD", "sesame")
    roost("deploy", user.write("app.py", APP))
    for url in URLS:
        record = roost("call", "app.whoami", url=url)
        assert record["result"] == {"uid": 7667, "host": record["node"], "sees_token": False}
    for name in ("controller-1", "controller-2"):
        compose(f"stop {name}")
        assert inspect(name)["State"]["ExitCode"] == 0
        assert roost("call", "app.whoami")["status"] == "succeeded"
        compose(f"start {name}")
        wait_for(lambda name=name: is_healthy(name))

    dump = compose("exec -T postgres pg_dump -U roost -Fc --schema=roost")
    blobs = compose("exec -T controller-1 tar -C /blobs -c .")
    compose("down -v")
    compose("up -d postgres")
    wait_for(lambda: is_healthy("postgres"))
    compose("exec -T postgres pg_restore -U roost -d roost -1 --no-owner", dump)
    compose("run --rm --no-deps -T --entrypoint tar controller-1 -C /blobs -x", blobs)
    up(nodes=1)
    assert record["id"] in [each["id"] for each in roost("calls")["calls"]]
    assert roost("call", "app.whoami")["status"] == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize("layout", [15, 18])
def test_the_database_is_at_the_root_of_its_volume_and_outlasts_its_container(
    network, tmp_path, layout
):
    def sql(statement):
        compose("up -d postgres")
        container = compose("ps -q postgres").decode().strip()
        health = ["inspect", "-f", "{{.State.Health.Status}}", container]
        wait_for(lambda: engine.docker(*health).strip() == "healthy")
        return compose("exec -T postgres psql -U roost -At -v ON_ERROR_STOP=1", statement)

    folder = shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    with Dockerd() as engine:
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **engine.env, **PASSWORDS}
        compose = Compose(folder, env | {"POSTGRES_IMAGE": make_postgres(engine, tmp_path, layout)})
        sql(b"CREATE TABLE kept AS SELECT 42")
        compose("down")
        assert sql(b"TABLE kept") == b"42\n"
        # Which is where the volumes of every release have it.
        volume = engine.docker("volume", "inspect", "-f", "{{.Mountpoint}}", "deploy_postgres")
        assert Path(volume.strip(), "PG_VERSION").exists()
