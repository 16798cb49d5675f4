"""An app gets the packages that its project's own tool would install."""

import os
import sys

import pytest

from projects.packages import PASSWORD, USERNAME, add_wheel, make_wheel
from roost.host.packages.locks import POETRY as TOOL
from runtime.support import files_holding

pytestmark = pytest.mark.long

APP = """
import importlib, importlib.util
import roost

@roost.function
def versions():
    names = filter(importlib.util.find_spec, ("corp", "tiny", "fresh"))
    return {name: importlib.import_module(name).VERSION for name in names}

def main():
    assert versions() == versions.remote()
    return versions()
"""
PROJECT = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\n'
BOUND = """
[tool.uv.sources]
corp = {{ index = "private" }}
[[tool.uv.index]]
name = "private"
url = "{private}"
explicit = true
"""
MARKED = """
[tool.uv.sources]
corp = [
  {{ index = "private", marker = "sys_platform == 'linux'" }},
  {{ index = "extra", marker = "sys_platform != 'linux'" }},
]
[[tool.uv.index]]
name = "private"
url = "{private}"
explicit = true
[[tool.uv.index]]
name = "extra"
url = "{extra}"
explicit = true
"""
POETRY = """
[tool.poetry]
name = "shop"
package-mode = false
[tool.poetry.dependencies]
python = "^3.11"
corp = {{ version = "*", source = "private" }}
tiny = "{tiny}"
fresh = {{ path = "wheels/fresh-7-py3-none-any.whl" }}
[[tool.poetry.source]]
name = "private"
url = "{private}"
priority = "explicit"
[[tool.poetry.source]]
name = "public"
url = "{public}"
"""
BOTH = PROJECT + 'dependencies = ["corp", "tiny", "roost"]\n'
UV = [sys.executable, "-m", "uv", "--quiet", "--directory=shop"]


def script(table):
    return "".join(f"# {line}\n" for line in ("/// script", *table.splitlines(), "///")) + APP


def deployed(dev, server, path="shop", **options):
    name = dev.json("deploy", path, "--name", "it", **options)["app"]
    record = server.call(f"{name}.versions")
    assert record["status"] == "succeeded", record
    assert not any(PASSWORD.encode() in f.read_bytes() for f in server.user.home.glob("roost.db*"))
    assert files_holding(dev.home, PASSWORD) == []
    return record["result"]


CASES = {
    "a source binds a name": ({"pyproject.toml": BOTH + BOUND}, {"corp": 1, "tiny": 2}),
    "sources with markers": ({"pyproject.toml": BOTH + MARKED}, {"corp": 1, "tiny": 2}),
    "a script's source": (
        {"app.py": script('dependencies = ["corp", "tiny", "roost"]' + BOUND)},
        {"corp": 1, "tiny": 2},
    ),
    "a source beside a list": (
        {"requirements.txt": "corp\ntiny", "pyproject.toml": BOTH + BOUND},
        {"corp": 1, "tiny": 2},
    ),
    "a source of the project that a list names": (
        {"requirements.txt": "-e .", "pyproject.toml": BOTH + BOUND},
        {"corp": 1, "tiny": 2},
    ),
    "an extra of the project that a list names": (
        {
            "requirements.txt": ".[all-db]",
            "pyproject.toml": PROJECT + 'optional-dependencies = {{ all_db = ["tiny"] }}',
        },
        {"tiny": 2},
    ),
    "uv.toml": (
        {"requirements.txt": "corp", "uv.toml": '[[index]]\nname="private"\nurl="{private}"'},
        {"corp": 1},
    ),
    "uv.toml with the main index": (
        {"requirements.txt": "corp", "uv.toml": 'index-url = "{private_with_password}"'},
        {"corp": 1},
    ),
    "the user's uv.toml": (
        {
            "requirements.txt": "corp",
            "../config/uv/uv.toml": '[[index]]\nname = "private"\nurl = "{private}"',
        },
        {"corp": 1},
    ),
    "constraints": (
        {
            "pyproject.toml": PROJECT
            + 'dependencies = ["tiny"]\n[tool.uv]\nconstraint-dependencies = ["tiny<2"]'
        },
        {"tiny": 1},
    ),
    "a list's own index": (
        {"requirements.txt": "--index-url {private_with_password}\ncorp"},
        {"corp": 1},
    ),
    "a list's extra index": (
        {"requirements.txt": "--extra-index-url {private_with_password}\ncorp\ntiny>1,<50"},
        {"corp": 1, "tiny": 2},
    ),
    "a list with both indexes, as pip has it": (
        {"requirements.txt": "-i {private_with_password}\n--extra-index-url {public}\ntiny"},
        {"tiny": 50},
    ),
    "Poetry's source beside a list": (
        {"requirements.txt": "corp", "pyproject.toml": POETRY.replace("{tiny}", "*")},
        {"corp": 1},
    ),
    "a wheel outside the project": (
        {
            "pyproject.toml": PROJECT + 'dependencies = ["fresh"]\n[tool.uv.sources]\n'
            'fresh = {{ path = "../wheels/fresh-7-py3-none-any.whl" }}'
        },
        {"fresh": 7},
    ),
    "a wheel outside a list's folder": (
        {"requirements.txt": "../wheels/fresh-7-py3-none-any.whl"},
        {"fresh": 7},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_package_comes_from_where_the_project_says(dev, server, indexes, case):
    files, wanted = CASES[case]
    make_wheel(dev.folder / "wheels", "fresh", 7)
    dev.write("shop/app.py", APP)
    for name, text in files.items():
        head, mark, code = text.partition("\nimport importlib")
        dev.write(f"shop/{name}", head.format(**vars(indexes)) + mark + code)
    before = sorted(os.listdir(dev.folder / "shop"))
    assert deployed(dev, server, "shop/app.py") == wanted
    assert dev.json("run", "shop")["result"] == wanted
    assert sorted({*os.listdir(dev.folder / "shop")} - {"__pycache__"}) == before


@pytest.mark.parametrize("kind", ["uv.lock", "pylock.toml", "app.py.lock"])
def test_a_lock_is_followed_until_it_is_out_of_date(dev, server, indexes, kind):
    name = kind.partition(".")[0]
    index = dev.folder / "index"
    add_wheel(index, "fresh", 1)
    dev.env["UV_DEFAULT_INDEX"] = index.as_uri()
    bound = BOUND.format(**vars(indexes))

    def declare(wanted):
        needs = f'dependencies = ["corp", "{wanted}"]\n{bound}'
        dev.write("shop/app.py", script(needs) if name == "app" else APP)
        if name != "app":
            dev.write("shop/pyproject.toml", PROJECT + needs)

    declare("fresh")
    words = {
        "uv": ["lock"],
        "pylock": ["pip", "compile", "pyproject.toml", "-o", "pylock.toml"],
        "app": ["lock", "--script", "app.py"],
    }
    dev.roost(*words[name], command=UV)
    add_wheel(index, "fresh", 2)
    assert deployed(dev, server) == dev.json("run", "shop/app.py")["result"]
    assert deployed(dev, server, "shop/app.py") == {"corp": 1, "fresh": 1}

    declare("fresh>=2")
    refused = dev.roost("deploy", "shop", status=2 if name == "pylock" else 1)
    assert f"{kind} is out of date" in refused.stderr


def test_a_new_release_changes_nothing_until_the_requirements_do(dev, server):
    index = dev.folder / "index"
    add_wheel(index, "fresh", 1)
    dev.write("shop/app.py", APP)
    dev.write("shop/uv.toml", f'index-url = "{index.as_uri()}"')
    dev.write("shop/requirements.txt", "fresh")
    assert deployed(dev, server) == {"fresh": 1}
    add_wheel(index, "fresh", 2)
    dev.write("shop/app.py", APP + "# changed")
    assert dev.json("deploy", "shop")["environment"] == "reused"
    dev.write("shop/requirements.txt", "fresh>0")
    assert deployed(dev, server) == {"fresh": 2}


@pytest.mark.timeout(600)
def test_poetry_exports_its_own_table_and_lock(dev, server, indexes):
    # Poetry itself comes from this machine's usual index.
    dev.env = {k: v for k, v in dev.env.items() if not k.startswith(("PIP_", "UV_INDEX", "XDG_"))}
    dev.env |= {k: v for k, v in os.environ.items() if k.startswith(("PIP_", "UV_", "XDG_"))}
    dev.env["POETRY_HTTP_BASIC_PRIVATE_USERNAME"] = USERNAME
    dev.env["POETRY_HTTP_BASIC_PRIVATE_PASSWORD"] = PASSWORD
    dev.env["POETRY_CACHE_DIR"] = str(dev.folder / "poetry")
    make_wheel(dev.folder / "shop/wheels", "fresh", 7)
    dev.write("shop/app.py", APP)
    dev.write("shop/pyproject.toml", POETRY.format(**vars(indexes), tiny="*"))
    assert deployed(dev, server, "shop/app.py") == {"corp": 1, "tiny": 2, "fresh": 7}
    assert not (dev.folder / "shop/poetry.lock").exists()

    # Locking again keeps a version that still fits.
    poetry = [*UV, "tool", "run", f"--from={TOOL[0]}", f"--with={TOOL[1]}", "poetry"]
    for wanted in ("1", "*"):
        dev.write("shop/pyproject.toml", POETRY.format(**vars(indexes), tiny=wanted))
        dev.roost("lock", command=poetry)
    assert deployed(dev, server) == {"corp": 1, "tiny": 1, "fresh": 7}

    dev.write("shop/pyproject.toml", POETRY.format(**vars(indexes), tiny="2"))
    assert "poetry.lock is out of date" in dev.roost("deploy", "shop", status=1).stderr


def test_a_failure_names_the_package_and_no_password(dev, indexes):
    dev.write("shop/app.py", APP)
    dev.write("shop/uv.toml", f'index-url = "{indexes.private_with_password}"')
    dev.write("shop/requirements.txt", "corp==5")
    said = dev.roost("deploy", "shop", status=1).stderr
    assert "corp==5" in said
    assert PASSWORD not in said


def test_the_nodes_private_index_stays_ahead_of_a_users_unrelated_settings(dev, user, indexes):
    user.write("config/uv/uv.toml", f'[[index]]\nurl = "{indexes.private_with_password}"')
    own = user.folder / "own"
    server = user.serve(env={"XDG_CONFIG_HOME": str(user.folder / "config")})
    dev.env |= {"ROOST_URL": server.url, "ROOST_TOKEN": server.token, "XDG_CONFIG_HOME": str(own)}
    dev.write("shop/app.py", APP)
    dev.write("shop/requirements.txt", "corp")
    assert deployed(dev, server) == {"corp": 1}
    dev.write("own/uv/uv.toml", 'prerelease = "allow"')
    assert deployed(dev, server) == {"corp": 1}


def test_constraints_and_extras_count_against_a_pylock(dev, server):
    add_wheel(index := dev.folder / "index", "fresh", 1, 'tiny; extra == "more"')
    dev.write("shop/app.py", APP)
    dev.write("shop/requirements.txt", "fresh")
    words = ["pip", "compile", "requirements.txt", "-o", "pylock.toml", "--index", index.as_uri()]
    dev.roost(*words, command=UV)
    dev.write("shop/pins.txt", "fresh>1\nabsent==1")
    for text, status in (("fresh[more]", 1), ("fresh\n-c pins.txt", 2)):
        dev.write("shop/requirements.txt", text)
        assert "pylock.toml is out of date" in dev.roost("deploy", "shop", status=status).stderr


def test_an_app_gets_roosts_own_python_if_that_fits(dev):
    dev.write("shop/pyproject.toml", PROJECT + "dependencies = []")
    dev.write("shop/app.py", "import sys\ndef main(): return sys.version")
    assert dev.json("run", "shop")["result"] == sys.version
