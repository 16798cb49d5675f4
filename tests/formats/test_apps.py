import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.formats.apps import imports, listing
from roost.formats.apps.archive import pack, unpack
from roost.formats.apps.files import read_app
from roost.formats.apps.names import check_app_name
from roost.formats.apps.pysource import outline
from roost.model.errors import InvalidInput, TooLarge

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
FUNCTION = "import roost\n@roost.function\ndef f(): ...\n"
MAIN = "def main(): print('ran')\n"


@pytest.fixture
def write(tmp_path):
    def write(files):
        for file, content in files.items():
            path = tmp_path / "shop" / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "shop"

    return write


def test_a_file_takes_what_it_imports_and_nothing_else(write):
    wanted = {
        "app.py": "import os, near, data\nfrom space.inner import x\ndef main(): import lazy",
        "near.py": "import app, importlib, pkg\nimportlib.import_module('by-name')",
        "lazy.py": FUNCTION,
        "by-name.py": "raise SystemExit('never run')",
        "space/inner.py": "from .beside import y",
        "space/beside.py": "",
        "pkg/__init__.py": "",
        "pkg/plugin.py": "import for_plugin",
        "pkg/table.csv": "",
        "pkg/template.py": "{% not python %}",
        "for_plugin.py": "",
    }
    others = ["other.py", "os.py", "data/big.bin", "space/other.py", "pkg/__pycache__/a.pyc"]
    root = write(wanted | dict.fromkeys(others, "("))
    app = read_app(root / "app.py")
    assert app.files == tuple(sorted(wanted))
    assert (app.name, app.root, app.main_module) == ("app", root, "app")
    assert app.modules == ("app", "lazy")


def test_a_folder_takes_everything_but_clutter(write):
    wanted = {
        "jobs.py": FUNCTION,
        "pkg/__init__.py": "from roost import function as task",
        "pkg/deep/aliased.py": "import roost as r\nf = r.function(print)",
        "client.py": "import roost\nroost.Function.lookup('a.b')  # @roost.function",
        "setup.py": MAIN,
        "tests/test_jobs.py": FUNCTION + MAIN,
        "template.py": "{% roost main %}",
        "env/settings.toml": "",
        ".gitignore": "",
    }
    clutter = [
        ".git/HEAD",
        ".env",
        ".env.local",
        "py311/pyvenv.cfg",
        "a/node_modules/b",
        "jobs.py~",
    ]
    root = write(wanted | dict.fromkeys(clutter, ""))
    os.mkfifo(root / "pipe.py")
    app = read_app(root)
    assert app.files == tuple(sorted(wanted))
    assert (app.name, app.main_module) == ("shop", None)
    assert app.modules == ("jobs", "pkg", "pkg.deep.aliased")


@pytest.mark.parametrize(
    ("files", "main_module"),
    [
        ({"a.py": FUNCTION + MAIN, "app.py": MAIN, "main.py": MAIN}, "main"),
        ({"a.py": MAIN, "app.py": "from a import main", "main.py": ""}, "app"),
        ({"a.py": MAIN, "b.py": FUNCTION + MAIN}, "b"),
        ({"pkg/__main__.py": "async " + MAIN, "pkg/tool.py": MAIN}, "pkg.__main__"),
        ({"a.py": MAIN, "b.py": MAIN}, None),
        ({"a.py": "class A:\n " + MAIN}, None),
    ],
)
def test_which_main(write, files, main_module):
    assert read_app(write(files)).main_module == main_module


@pytest.mark.parametrize(
    ("file", "path"), [("my-app.py", "my-app.py"), ("žofie.py", "žofie.py"), ("__main__.py", ".")]
)
def test_main_can_be_imported_after_the_trip(write, tmp_path, file, path):
    root = write({file: "from helper import main", "helper.py": MAIN})
    app = read_app(root / path)
    (tmp_path / "app.zip").write_bytes(pack(app))
    unpack(tmp_path / "app.zip", tmp_path / "out")
    code = f"import importlib; importlib.import_module({app.main_module!r}).main()"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "out") == b"ran\n"


SAVED = "import žofie\n" + FUNCTION + MAIN


@pytest.mark.parametrize(
    "content",
    [
        SAVED.encode("utf-8-sig"),
        SAVED.replace("\n", "\r\n").encode(),
        SAVED.replace("\n", "\r").encode(),
        ("# coding: cp1250\n" + SAVED).encode("cp1250"),
        (SAVED + r"pattern = '\d'").encode(),
    ],
)
@pytest.mark.filterwarnings("error")
def test_files_as_people_save_them(write, content):
    root = write({"job.py": content, "žofie.py": ""})
    for app in (read_app(root), read_app(root / "job.py")):
        assert (app.files, app.modules) == (("job.py", "žofie.py"), ("job",))
        assert app.main_module == "job"


def test_links(write, tmp_path):
    root = write({"real/job.py": "import shared", "elsewhere/__init__.py": ""})
    (root / "real/shared").symlink_to("../elsewhere")
    (root / "real/loop").symlink_to("..")
    (root / "real/broken.py").symlink_to("nowhere")
    (root / "real/itself").symlink_to("itself")
    (tmp_path / "current.py").symlink_to(root / "real/job.py")
    assert read_app(root / "real").files == ("job.py", "shared/__init__.py")
    app = read_app(tmp_path / "current.py")
    assert (app.name, app.modules) == ("current", ("job",))
    assert app.files == ("job.py", "shared/__init__.py")


def test_the_current_folder_has_its_own_name(write, monkeypatch):
    monkeypatch.chdir(write({"a.py": ""}))
    assert read_app(Path(".")).name == "shop"
    assert read_app(Path("a.py"), "other").name == "other"


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({"a.py": "import b", "b.py": "\n\ndef ("}, "a.py", "b.py, line 3: invalid syntax"),
        ({"a.py": FUNCTION + "return"}, ".", "a.py, line 4: 'return' outside function"),
        ({"a.py": FUNCTION + "import p.b", "p/b.py": "("}, ".", "p/b.py, line 1"),
        ({"a.py": b"\nx = '\xe9'"}, "a.py", "a.py, line 2: .* save the file as UTF-8"),
        ({"a.py": "# coding: nope"}, "a.py", "a.py, line 1: unknown encoding"),
        ({"a.py": FUNCTION.encode("utf-16")}, ".", "a.py is UTF-16"),
        ({"a.py": "x = " + "-" * 50_000 + "1"}, "a.py", "a.py"),
        ({"__app__.py": ""}, ".", "would hide a module of Roost's"),
        ({"__main__.py": ""}, "__main__.py", "give its folder"),
        ({"a.py": "", "\udcff.txt": ""}, ".", "is not UTF-8"),
        ({"a.txt": ""}, "a.txt", "neither a .py file nor a folder"),
        ({"a.txt": ""}, ".", "has no Python files"),
        ({"a.py": ""}, "b.py", "there is no file or folder"),
    ],
)
def test_refusals(write, files, path, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        read_app(write(files) / path)
    assert "\n" not in str(caught.value)


def test_limits(write, monkeypatch):
    root = write(
        {"a.py": "#" * (imports.MAX_SOURCE_BYTES + 1)} | {f"data/{n}": "" for n in range(9)}
    )
    with pytest.raises(TooLarge, match="limit of 4 MB"):
        read_app(root / "a.py")
    monkeypatch.setattr(listing, "MAX_FILES", 10)
    assert len(read_app(root).files) == 10
    monkeypatch.setattr(listing, "MAX_FILES", 9)
    with pytest.raises(TooLarge, match=r"limit of 9 files; most are in data/ \(9\)"):
        read_app(root)


def test_app_names():
    for name in ("a", "My-app_2", "雪", "हिन्दी", "x" * 64):
        assert check_app_name(name) == name
    assert check_app_name("z\u030cofie") == "žofie"
    for name in ("", "a.b", "a/b", "a b", "a\n", "\udcff", "x" * 65):
        with pytest.raises(InvalidInput):
            check_app_name(name)


PIECES = [b"import ", b"from ", b".", b"a", b"\n", b"\r", b" ", b"(", b"'", b"\xff", b"\0", b"*"]
PIECES += [b"# coding: ", b"utf-16", b"hex", b"idna", b"\xef\xbb\xbf"]


@quick
@given(st.lists(st.sampled_from(PIECES)).map(b"".join) | st.binary())
def test_any_bytes_are_outlined_or_refused(source):
    with contextlib.suppress(InvalidInput):
        for name in outline(source, "pkg/a.py").imports:
            assert all(name.split("."))
