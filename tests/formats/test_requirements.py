"""An app's requirements, the user's index settings, and ignore files."""

import os

import pytest

from roost.host.environments import environment_name
from roost.host.packages.bundle import read_bundle
from roost.host.packages.cache import Cache
from roost.host.packages.indexes import index_settings, is_index_variable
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
        return read_bundle(tmp_path / "shop" / entry, None, Cache(tmp_path / "cache"))[:2]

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


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"requirements.txt": "-r gone.txt"}, "gone.txt"),
        ({"requirements.txt": "a\n./gone.whl"}, "gone.whl', which does not exist"),
        ({"requirements.txt": b"a\0b"}, "not text"),
        ({"pyproject.toml": "[project"}, "not valid TOML"),
        ({"pyproject.toml": '[project]\ndependencies = "a"'}, "list of strings"),
        ({"pyproject.toml": PROJECT, "pylock.toml": "packages = [1]"}, "not a lock"),
        ({"pyproject.toml": PROJECT, "pylock.toml": "packages = []"}, "out of date.* c>=1"),
        ({"pyproject.toml": PROJECT + "[tool.uv]\nindex = [1]"}, "uv's settings"),
    ],
)
def test_what_cannot_be_read_is_named(read, files, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(files)


def test_pips_settings_fill_in_only_where_uvs_name_no_index(read, user, monkeypatch):
    def indexes(**files):
        found = read({"pyproject.toml": PROJECT, **files})[1].index
        return found.get("UV_DEFAULT_INDEX"), found.get("UV_EXTRA_INDEX_URL")

    pip_file = user.write("pip.conf", "[global]\nindex_url = file:///1\nextra-index-url=file:///x")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(pip_file))
    assert indexes() == ("file:///1", "file:///x")
    monkeypatch.setenv("PIP_INDEX_URL", "file:///2")
    user.write(".config/uv/uv.toml", "concurrent-downloads = 4")
    assert indexes() == ("file:///2", "file:///x")
    user.write(".config/uv/uv.toml", '[[index]]\nurl = "file:///3"')
    assert indexes() == ("file:///2", None)
    user.write(".config/uv/uv.toml", '[[index]]\nurl = "file:///3"\ndefault = true')
    assert indexes() == (None, None)
    monkeypatch.setenv("UV_DEFAULT_INDEX", "file:///5")
    assert indexes() == ("file:///5", None)
    assert indexes(**{"requirements.txt": "--index-url=file:///7\na"}) == ("file:///7", None)


def test_another_index_names_another_environment_but_another_password_does_not(read, monkeypatch):
    def name(url):
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        return environment_name(read({"requirements.txt": "a"})[1])

    assert name("http://u:1@a.invalid") == name("http://u:2@a.invalid") != name("http://b.invalid")


def test_folders_of_wheels_are_found_from_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wheels").mkdir()
    for given in ({"PIP_FIND_LINKS": "wheels gone"}, {"UV_FIND_LINKS": "wheels"}):
        found = index_settings({**os.environ, **given}, tmp_path)
        assert found == {"UV_FIND_LINKS": f"{tmp_path}/wheels"}


def test_ignore_files_follow_git_and_roosts_own_replaces_gits(read):
    names = ["a.log", "keep.log", "out/x", "lib/out/x", "lib/b.log", "lib/c.tmp", "c.tmp", ".env"]
    ignores = {".gitignore": "*.log\n!keep.log\n/out/", "lib/.gitignore": "*.tmp\n!\n!b.log"}

    def sent(files):
        return set(read(files)[0].files) & set(names)

    kept = {"keep.log", "lib/out/x", "lib/b.log", "c.tmp"}
    assert sent(dict.fromkeys(names, "") | ignores) == kept
    assert sent({".roostignore": "out\n!.env"}) == {"a.log", "keep.log", "lib/b.log", "c.tmp"}


def test_pips_constraints_apply_to_a_list(read, user, monkeypatch):
    monkeypatch.setenv("PIP_CONSTRAINT", str(user.write("pins.txt", "b<2")))
    assert read({"requirements.txt": "a"})[1].constraints == ("b<2",)


@pytest.mark.parametrize("listed", ["requirements/base.txt", "deps/core.in"])
def test_what_is_remembered_of_a_project_follows_the_lists_that_it_names(user, listed):
    user.write("shop/pyproject.toml", f'[tool.setuptools.dynamic]\ndependencies.file = "{listed}"')
    cache = Cache(user.folder / "cache")

    def remembered(text):
        return cache.get("key", lambda: (text, [user.folder / "shop"]))

    user.write(f"shop/{listed}", "a==1")
    assert remembered("first") == remembered("second") == "first"
    user.write(f"shop/{listed}", "a==2")
    assert remembered("third") == "third"
