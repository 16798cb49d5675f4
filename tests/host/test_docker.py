"""The parts of the Docker sandbox that need no engine."""

import os
import subprocess
import sys

import pytest

import roost
from roost.formats.apps.images import named_images
from roost.host.docker.engine import Engine
from roost.host.docker.mounts import MountRules
from roost.invoker.docker.files import take_file
from roost.model.errors import Forbidden, InvalidInput
from roost.model.settings.options import check_mounts, read_mount
from roost.wire.workers.container import BOOT
from roost.worker.measuring.counters import Counters


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["/a:/b", "/c/:/d:ro", "/e:/f:rw"], ("/a:/b", "/c:/d", "/e:/f:rw")),
        (["/a", "/b:rw"], ("/a:/a", "/b:/b:rw")),
        ({"/a": "/b", "/c": "/d:rw"}, ("/a:/b", "/c:/d:rw")),
        ([("/a", "/b", "rw")], ("/a:/b:rw",)),
    ],
)
def test_spellings_of_mounts(given, expected):
    assert check_mounts(given) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"mounts": "/a:/b"},
        {"mounts": ["data:/data"]},
        {"mounts": ["/a:/b:z"]},
        {"mounts": ["/a:/"]},
        {"mounts": ["/a:/x/../roost/lib"]},
        {"mounts": ["/a:/x", "/b:/x"]},
        {"image": ""},
        {"image": "a b"},
        {"image": 3},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(InvalidInput):
        roost.function(**options)


@pytest.mark.parametrize(
    ("offers", "mount", "trusted", "complaint"),
    [
        ([], "data/part:/d:rw", True, None),
        ([], "data:/d", False, "does not offer"),
        ([], "absent:/d", True, "does not exist"),
        ([], "state/home/blobs:/d", True, "expose the home"),
        ([], "state:/d", True, "expose the home"),
        ([], "data/link:/d", True, "expose the home"),
        (["state"], "state:/d", True, "expose the home"),
        (["data"], "data/part:/d", True, None),
        (["data"], "data:/d:rw", False, None),
        (["data"], "data/part:/d", False, "does not offer"),
        (["data/part"], "data:/d", True, "does not offer"),
        (["data:ro"], "data:/d:rw", True, "read-only"),
    ],
)
def test_what_may_be_mounted(tmp_path, offers, mount, trusted, complaint):
    for folder in ("data/part", "state/home/blobs"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "data/link").symlink_to(tmp_path / "state/home")
    rules = MountRules([f"{tmp_path}/{o}" for o in offers], {f"{tmp_path}/state/home": "the home"})
    wanted = read_mount(f"{tmp_path}/{mount}")
    if complaint is None:
        assert rules.resolve(wanted, trusted=trusted) == wanted
    else:
        with pytest.raises(Forbidden, match=complaint):
            rules.resolve(wanted, trusted=trusted)


def test_system_folders_must_be_offered(tmp_path, monkeypatch):
    monkeypatch.setattr("roost.host.docker.mounts.SYSTEM_FOLDERS", (str(tmp_path),))
    mount = read_mount(f"{tmp_path}:/d")
    with pytest.raises(Forbidden, match="system folder"):
        MountRules([], {}).resolve(mount, trusted=True)
    assert MountRules([str(tmp_path)], {}).resolve(mount, trusted=True) == mount


def test_only_a_plain_file_is_taken_from_a_spool(tmp_path):
    (tmp_path / "plain").write_text("x")
    (tmp_path / "link").symlink_to("plain")
    os.mkfifo(tmp_path / "pipe")
    for name in ("link", "pipe"):
        with pytest.raises(OSError):
            take_file(tmp_path / name)
    with take_file(tmp_path / "plain") as file:
        assert file.read() == b"x" and not (tmp_path / "plain").exists()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "cpuacct/cpuacct.usage": "1500000000\n",
                "memory/memory.stat": "rss 1\ntotal_rss 4096\ntotal_rss_huge 0\n",
                "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
            },
            (1.5, 4096, 2),
        ),
        (
            {
                "cpu.stat": "usage_usec 1500000\nuser_usec 9\n",
                "memory.stat": "anon 4096\ninactive_anon 1\n",
                "memory.events": "oom 3\noom_kill 2\noom_group_kill 0\n",
            },
            (1.5, 4096, 2),
        ),
        ({"cpu.stat": "9" * 400, "memory.stat": "anon x"}, (None, None, None)),
    ],
    ids=["v1", "v2", "nonsense"],
)
def test_a_containers_cgroup(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    counters = Counters.open(0, str(tmp_path))
    assert (counters.cpu_s(), counters.memory_bytes(), counters.oom_kills()) == expected
    counters.close()


def test_the_images_that_an_app_names(tmp_path):
    (tmp_path / "config.py").write_text("BASE: str = 'base:1'\n")
    (tmp_path / "broken.py").write_text("image = (")
    (tmp_path / "app.py").write_text(
        "@roost.function(image='one')\ndef a(): show(image='cat.png')\n"
        "@function(image=config.BASE)\ndef b(): ...\n"
        "gpu = partial(roost.function, image='two')\nroost.function(image=choose())\n"
    )
    assert sorted(named_images(tmp_path)) == ["base:1", "one", "two"]


def test_an_old_python_says_so():
    pretend = "import sys; sys.version_info = (3, 8, 10)\n"
    done = subprocess.run([sys.executable, "-c", pretend + BOOT], capture_output=True, text=True)
    assert done.stderr == "its Python is 3.8, and Roost needs 3.11 or later\n"


def test_docker_host_must_be_a_socket(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///x/y.sock")
    assert Engine.from_environment().socket_path == "/x/y.sock"
    monkeypatch.setenv("DOCKER_HOST", "tcp://127.0.0.1:1")
    with pytest.raises(InvalidInput, match="unix://"):
        Engine.from_environment()
