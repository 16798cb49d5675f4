import json
import sys
from typing import NamedTuple

import pytest

from pin.engines import FakeEngine
from roost.cli.main import main
from roost.host.docker import kernel


class Done(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def pin_home(tmp_path, monkeypatch):
    monkeypatch.setenv("ROOST_HOME", str(tmp_path / "home"))
    # Never the engine of whoever runs the tests.
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-docker")
    return tmp_path / "home/pin"


@pytest.fixture
def fake(pin_home, tmp_path, monkeypatch):
    engine = FakeEngine(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{engine.socket}")
    monkeypatch.setattr(kernel, "PROC", engine.proc)
    monkeypatch.setattr(kernel, "SYS", engine.sys)
    yield engine
    engine.close()


@pytest.fixture
def roost_pin(pin_home, monkeypatch, capsys):
    """Runs `roost pin` in this process, and checks its exit status."""

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["roost", "pin", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        done = Done(*capsys.readouterr())
        assert ended.value.code == status, done
        return done

    return run
