"""The zips of OpenWhisk actions, as people make them and as they must not be."""

import io
import os
import stat
import struct
import warnings
import zipfile

import pytest

from roost.formats.apps import actions
from roost.formats.apps.actions import (
    MAX_ACTION_UNPACKED_BYTES,
    check_action_source,
    check_action_zip,
    pack_code,
    unpack_action,
    unpack_code,
)
from roost.model.errors import InvalidInput, TooLarge

PYTHON, NODE = "python:3.11", "nodejs:20"
LINK = stat.S_IFLNK | 0o777


def zipped(*entries, method=zipfile.ZIP_DEFLATED):
    """Each entry is a name, its content, and perhaps a mode."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate name")
        for name, content, *mode in entries:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode[0] << 16 if mode else 0
            archive.writestr(entry, content, method)
    return buffer.getvalue()


def declaring(data, size_bytes):
    """With another size for its last entry in its index."""
    changed = bytearray(data)
    struct.pack_into("<I", changed, data.rindex(b"PK\x01\x02") + 24, size_bytes)
    return bytes(changed)


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.fixture
def target(tmp_path):
    return tmp_path / "apps" / "action"


def test_code_that_is_no_zip_comes_back_unchanged():
    assert unpack_code(pack_code(b"\0\xffcode")) == b"\0\xffcode"


def test_names_are_read_as_their_makers_meant_them(target):
    data = zipped(
        ("./", ""),
        ("./index.js", "old"),
        ("lib\\", ""),
        ("lib\\util.js", "util"),
        ("lib//data/./a.txt", "a"),
        ("empty/", ""),
        ("__MACOSX/._index.js", "litter"),
        ("index.js", "new"),
        ("caf__.txt", "unmarked UTF-8"),
    )
    unpack_action(data.replace(b"caf__", "café".encode()), target)
    assert files_in(target) == {
        "index.js": "new",
        "lib/util.js": "util",
        "lib/data/a.txt": "a",
        "café.txt": "unmarked UTF-8",
    }
    assert (target / "empty").is_dir()


def test_a_file_stays_executable_and_gains_nothing_more(target):
    unpack_action(zipped(("run", "", stat.S_IFREG | 0o6777), ("read", "", 0o400)), target)
    assert stat.S_IMODE((target / "run").stat().st_mode) == 0o755
    assert stat.S_IMODE((target / "read").stat().st_mode) == 0o644


def test_zip64_is_read(target, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1)
        data = zipped(("index.js", "main"), ("other.js", "other"))
    assert b"PK\x06\x06" in data
    unpack_action(data, target)
    assert files_in(target) == {"index.js": "main", "other.js": "other"}


@pytest.mark.long
def test_more_files_than_a_plain_zip_can_count_are_accepted():
    entries = [(f"node_modules/p{n % 3000}/{n}.js", "") for n in range(66_000)]
    assert check_action_zip(zipped(*entries, method=zipfile.ZIP_STORED), NODE) is None


def test_links_that_stay_inside_are_kept(target):
    data = zipped(
        ("node_modules/.bin/tool", "../tool/cli.js", LINK),
        ("node_modules/tool/cli.js", "cli"),
        ("alias", "node_modules/tool", LINK),
    )
    unpack_action(data, target)
    assert (target / "node_modules/.bin/tool").read_text() == "cli"
    assert (target / "alias/cli.js").read_text() == "cli"


def test_links_that_lead_outside_or_nowhere_are_left_out(target, tmp_path):
    (tmp_path / "secret").write_text("secret")
    data = zipped(
        ("absolute", str(tmp_path / "secret"), LINK),
        ("relative", "../../secret", LINK),
        ("second", "relative", LINK),
        ("a/top", "..", LINK),
        ("through", "a/top/../../secret", LINK),
        ("loop", "loop", LINK),
        ("dangling", "missing", LINK),
    )
    unpack_action(data, target)
    assert os.listdir(target) == ["a"]


@pytest.mark.parametrize(
    "entries",
    [
        [("../escaped", "x")],
        [("a/../../escaped", "x")],
        [("..\\escaped", "x")],
        [("../escaped/", "")],
        [("{outside}/escaped", "x")],
        [("out", "..", LINK), ("out/escaped", "x")],
        [("out", "{outside}", LINK), ("out/escaped/", "")],
        [("out", "..", LINK), ("./out\\escaped", "x", LINK)],
    ],
)
def test_a_zip_cannot_write_outside_its_folder(entries, target, tmp_path):
    data = zipped(
        *[(n.format(outside=tmp_path), c.format(outside=tmp_path), *m) for n, c, *m in entries]
    )
    with pytest.raises(InvalidInput, match=r"not a path inside|two entries named 'out'"):
        check_action_zip(data, NODE)
    with pytest.raises(InvalidInput):
        unpack_action(data, target)
    assert not list(tmp_path.iterdir())


def test_a_file_that_replaces_a_link_is_not_written_through_it(target, tmp_path):
    unpack_action(zipped(("out", "../escaped", LINK), ("out", "x")), target)
    assert files_in(tmp_path) == {"apps/action/out": "x"}


def test_a_zip_that_declares_too_much_is_refused_before_anything_is_written(target):
    data = declaring(zipped(("a", "x"), ("huge", "x")), MAX_ACTION_UNPACKED_BYTES)
    with pytest.raises(TooLarge, match=r"the limit is 512 MB.*'huge'"):
        check_action_zip(data, NODE)
    with pytest.raises(TooLarge):
        unpack_action(data, target)
    assert not target.exists()


def test_a_zip_cannot_unpack_to_more_than_it_declares(target):
    with pytest.raises(InvalidInput, match="damaged"):
        unpack_action(declaring(zipped(("bomb", bytes(2**22))), 100), target)
    assert (target / "bomb").stat().st_size <= 100


def test_too_many_files_are_refused(monkeypatch):
    monkeypatch.setattr(actions, "MAX_ACTION_FILES", 2)
    with pytest.raises(TooLarge, match="3 files"):
        check_action_zip(zipped(("a", ""), ("b", ""), ("c", "")), NODE)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\x03\x04 and no more", "damaged"),
        (zipped(("index.js", "x"))[:-10], "damaged"),
        (zipped(("index.js", "x"), method=zipfile.ZIP_BZIP2), "not deflated"),
    ],
    ids=["no index", "cut short", "bzip2"],
)
def test_what_cannot_be_read_is_named(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        check_action_zip(data, NODE)


def test_requirements_are_for_python_without_a_virtualenv(monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://user:password@server.invalid/simple")
    listed = ("requirements.txt", "six==1.17.0  # why\r\n")
    needed = check_action_zip(zipped(listed), PYTHON)
    assert (needed.lines, needed.index) == (("six==1.17.0",), {})
    assert check_action_zip(zipped(listed), NODE) is None
    assert check_action_zip(zipped(listed, ("virtualenv/bin/python", "")), PYTHON) is None
    assert check_action_zip(zipped(("requirements.txt", "# none\n")), PYTHON) is None


def test_requirements_may_name_their_own_index():
    data = zipped(("requirements.txt", "-i https://own.invalid/simple\nprivate\n"))
    assert check_action_zip(data, PYTHON).index == {
        "UV_DEFAULT_INDEX": "https://own.invalid/simple"
    }


@pytest.mark.parametrize("line", ["-r ../other.txt", " --constraint=other.txt", "../package"])
def test_requirements_cannot_reach_the_servers_files(line):
    with pytest.raises(InvalidInput, match=r"cannot include|outside"):
        check_action_zip(zipped(("requirements.txt", line)), PYTHON)


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("import os, scrapy.http as h", ("scrapy",)),
        ("def main(args):\r\n\tfrom kafka.errors import X", ("kafka-python",)),
        ("import scrapy\nimport bs4", ("beautifulsoup4", "scrapy")),
        ("try:\n    import scrapy\nexcept ImportError: pass", None),
        ("import scrapyard, json  # import kafka", None),
    ],
)
def test_a_package_of_openwhisks_image_is_installed_if_it_is_imported(source, lines):
    in_zip = check_action_zip(zipped(("__main__.py", source)), PYTHON)
    assert check_action_source(source.encode(), PYTHON) == in_zip
    assert (in_zip and in_zip.lines) == lines
    assert check_action_source(source.encode(), NODE) is None


@pytest.mark.parametrize(
    "own", ["scrapy.py", "scrapy/__init__.py", "virtualenv/lib/python3.9/site-packages/scrapy/a.py"]
)
def test_a_package_that_the_zip_has_is_not_installed(own):
    assert check_action_zip(zipped(("__main__.py", "import scrapy"), (own, "")), PYTHON) is None


def test_such_packages_are_added_to_the_listed_ones():
    data = zipped(("__main__.py", "import requests"), ("requirements.txt", "six"))
    assert check_action_zip(data, PYTHON).lines == ("six", "requests")
