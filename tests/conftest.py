import signal
import subprocess

import pytest
from hypothesis import settings

from cluster.machines import Machines
from daemons import NATS_SERVERS, Nats, Postgres, own_network, program
from harness import User
from runtime.support import Gate

# A shell's background job ignores Ctrl-C, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Under `nohup` the same goes for SIGHUP. A handler, unlike SIG_IGN, is not inherited.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

settings.register_profile("roost", derandomize=True, deadline=None, database=None)
settings.load_profile("roost")


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    user.close()


def _gate(path):
    gate = Gate(path)
    yield gate
    # A failed test must not leave calls running on a shared server.
    gate.open()


@pytest.fixture
def gate(tmp_path):
    yield from _gate(tmp_path / "gate")


@pytest.fixture
def other_gate(tmp_path):
    yield from _gate(tmp_path / "other-gate")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One server with default settings for all of a file's tests."""
    user = User(tmp_path_factory.mktemp("server"))
    yield user.serve()
    user.close()


@pytest.fixture(scope="module")
def network():
    with own_network():
        yield


@pytest.fixture(scope="module")
def nats(network, tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture(params=NATS_SERVERS)
def nats_server(request, network):
    """The name of each release's program in turn."""
    return request.param


@pytest.fixture
def pem(tmp_path):
    """The files of a certificate for 127.0.0.1, and of its key."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), *command.split(), "-out", cert, "-keyout", key],
        check=True,
        capture_output=True,
    )
    return cert, key


@pytest.fixture(scope="module")
def postgres(network):
    with Postgres() as server:
        yield server


@pytest.fixture
def machines(nats, postgres, tmp_path):
    """For a cluster on NATS and PostgreSQL."""
    machines = Machines(tmp_path, "--bus", nats.url, "--store", postgres.new_database())
    yield machines
    machines.close()


def pytest_make_parametrize_id(val):
    """An archive holds the time, and test processes that start apart must agree on the ids."""
    if isinstance(val, bytes) and (val.startswith((b"\x1f\x8b", b"PK")) or b"ustar" in val):
        return "archive"
    return None
