"""An app's requirements, the user's index settings, and ignore files."""

import os

import pytest

from roost.formats.apps import read_app
from roost.formats.indexes import index_settings, is_index_variable
from roost.formats.requirements import with_requirements
from roost.host.environments import environment_name
from roost.model.errors import InvalidInput

APP = "import roost\n@roost.function\ndef f(): pass\n"
SCRIPT = '# /// script\n# requires-python = ">=3.11"\n# dependencies = [\n#  "a",\n# ]\n# ///\n'
PROJECT = '[project]\ndependencies = ["c>=1"]\noptional-dependencies = {all_db = ["d"]}\n'
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


@pytest.fixture(autouse=True)
def no_settings(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "XDG_")) or is_index_variable(name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def read(tmp_path):
    def read(files, entry=""):
        for name, content in {"app.py": APP, **files}.items():
            path = tmp_path / "shop" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return with_requirements(read_app(tmp_path / "shop" / entry))

    return read


@pytest.mark.parametrize("entry", ["", "app.py"])
def test_the_script_comes_before_the_list_and_that_before_the_project(read, entry):
    assert read({"pyproject.toml": "[tool.ruff]"}, entry)[1] is None
    assert read({"pyproject.toml": PROJECT}, entry)[1].lines == ("c>=1",)
    assert read({"requirements.txt": "b"}, entry)[1].lines == ("b",)
    found = read({"app.py": (SCRIPT + APP).replace("\n", "\r\n")}, entry)[1]
    assert (found.lines, found.python) == (("a",), ">=3.11")


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("# all\n\n  a==1  # why\nb ; os_name == 'posix'", ["a==1", "b ; os_name == 'posix'"]),
        ("a==1 \\\n  --hash=sha256:00 \\\n  --hash=sha256:11\n  # via b\nc \\",
         ["a==1 --hash=sha256:00 --hash=sha256:11", "c"]),
        ("roost\nRoost[x]>=1\nroost @ file:///r\nroost==1 \\\n --hash=sha256:00\nrooster\nroost-x",
         ["rooster", "roost-x"]),
        ("a @ file:///a.zip#sha256=00", ["a @ file:///a.zip#sha256=00"]),
        ("-e .\nb", ["c>=1", "b"]),
        ("-e .[all-db]", ["c>=1", "d"]),
    ],
)  # fmt: skip
def test_lines(read, text, lines):
    assert list(read({"requirements.txt": text, "pyproject.toml": PROJECT})[1].lines) == lines


def test_included_files_are_found_from_the_one_that_names_them(read):
    files = {
        "requirements.txt": "-r more/base.txt\na",
        "more/base.txt": "b\n--constraint=pins.txt\n-r ../requirements.txt",
        "more/pins.txt": "b<2",
    }
    found = read(files)[1]
    assert (found.lines, found.constraints) == (("b", "a"), ("b<2",))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_files_are_read_however_they_were_saved(read, encoding, newline):
    files = {"requirements.txt": "a==1\n# café\nb \\\n >=2\n", ".roostignore": "*.log\n# café\n"}
    saved = {name: text.replace("\n", newline).encode(encoding) for name, text in files.items()}
    source, found = read({**saved, "x.log": ""})
    assert found.lines == ("a==1", "b >=2")
    assert "x.log" not in source.files


@pytest.mark.parametrize("line", ["dist/a-1.whl", "a @ ./dist/a-1.whl", "-f dist", "-e ./dist"])
def test_a_local_package_is_sent_and_its_content_names_the_environment(read, line):
    source, first = read({"requirements.txt": line, "dist/a-1.whl": "1"}, "app.py")
    assert source.files == ("app.py", "dist/a-1.whl")
    recoded = read({"app.py": APP + "# changed"}, "app.py")[1]
    rebuilt = read({"dist/a-1.whl": "2"}, "app.py")[1]
    assert environment_name(first) == environment_name(recoded) != environment_name(rebuilt)


def test_a_source_keeps_a_private_name_from_the_index(read):
    project = PROJECT + '[tool.uv.sources]\nC = {git = "file:///c", tag = "v1"}'
    assert read({"pyproject.toml": project})[1].lines == ("c @ git+file:///c@v1",)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"requirements.txt": "-r gone.txt"}, "gone.txt"),
        ({"requirements.txt": "a\n./gone.whl"}, "line 2: there is no gone.whl"),
        ({"requirements.txt": "../a.whl"}, "outside the app"),
        ({"requirements.txt": b"a\0b"}, "not text"),
        ({"requirements.txt": ".[web]", "pyproject.toml": PROJECT}, "'web'"),
        ({"pyproject.toml": "[project"}, "not valid TOML"),
        ({"pyproject.toml": '[project]\ndependencies = "a"'}, "list of strings"),
        ({"pyproject.toml": '[project]\ndynamic = ["dependencies"]'}, "dynamic"),
        ({"pyproject.toml": PROJECT + "[tool.uv]\nindex = [1]"}, "wrong shape"),
    ],
)
def test_what_cannot_be_read_is_named(read, files, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(files)


def main_index(settings):
    """The one that uv would take."""
    return settings.get("UV_DEFAULT_INDEX") or settings["UV_INDEX_URL"]


def test_each_source_of_the_main_index_overrides_the_one_before(read, user, monkeypatch):
    def chosen(**files):
        return main_index(read({"pyproject.toml": PROJECT, **files})[1].index)

    pip_file = user.write("pip.conf", "[global]\nindex_url = file:///1")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(pip_file))
    assert chosen() == "file:///1"
    monkeypatch.setenv("PIP_INDEX_URL", "file:///2")
    assert chosen() == "file:///2"
    user.write(".config/uv/uv.toml", '[[index]]\nurl = "file:///3"\ndefault = true')
    assert chosen() == "file:///3"
    monkeypatch.setenv("UV_INDEX_URL", "file:///4")
    assert chosen() == "file:///4"
    monkeypatch.setenv("UV_DEFAULT_INDEX", "file:///5")
    assert chosen() == "file:///5"
    assert chosen(**{"pyproject.toml": PROJECT + '[tool.uv]\nindex-url="file:///6"'}) == "file:///6"
    assert chosen(**{"requirements.txt": "--index-url=file:///7\na"}) == "file:///7"


def test_folders_of_wheels_are_found_from_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wheels").mkdir()
    for given in ({"PIP_FIND_LINKS": "wheels gone"}, {"UV_FIND_LINKS": "wheels"}):
        assert index_settings({**os.environ, **given}) == {"UV_FIND_LINKS": f"{tmp_path}/wheels"}


def test_ignore_files_follow_git_and_roosts_own_replaces_gits(read):
    names = ["a.log", "keep.log", "out/x", "lib/out/x", "lib/b.log", "lib/c.tmp", "c.tmp", ".env"]
    ignores = {".gitignore": "*.log\n!keep.log\n/out/", "lib/.gitignore": "*.tmp\n!b.log"}

    def sent(files):
        return set(read(files)[0].files) & set(names)

    kept = {"keep.log", "lib/out/x", "lib/b.log", "c.tmp"}
    assert sent(dict.fromkeys(names, "") | ignores) == kept
    assert sent({".roostignore": "out\n!.env"}) == {"a.log", "keep.log", "lib/b.log", "c.tmp"}
