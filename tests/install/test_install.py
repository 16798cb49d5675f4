"""Roost installs with no pins, away from its checkout, and works on and between Pythons."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from docs.manual import README, ROOT, blocks
from harness import User
from install.installing import NEWEST, OLDEST, Installer

pytestmark = pytest.mark.long

INSTALLS = [(python, way) for python in (OLDEST, NEWEST) for way in ("lowest-direct", "highest")]

IMPORTS_EVERYTHING = """
import importlib, pkgutil
from importlib import resources
import roost

for module in pkgutil.walk_packages(roost.__path__, "roost."):
    # The backend is for those who have joblib.
    if not module.name.endswith(("__main__", "roost.joblib")):
        importlib.import_module(module.name)
assert resources.files("roost").joinpath("py.typed").is_file()
assert resources.files("roost.api.dashboard").joinpath("static/main.js").is_file()
print(roost.__file__)
"""

LISTS_VERSIONS = """
import json, sys
from importlib.metadata import version
print(json.dumps({name: version(name) for name in sys.argv[1:]}))
"""

LAZY_ANNOTATIONS = """
    import enum
    from typing import TYPE_CHECKING
    import roost

    if TYPE_CHECKING:
        from pathlib import Path
        from pandas import DataFrame

    class Unit(enum.Enum):
        KB = "kb"

    def prepare(table: DataFrame = None) -> DataFrame: ...

    @roost.function(setup=prepare, schedule="0 0 1 1 *")
    def same(table: DataFrame = None) -> DataFrame:
        return table

    @roost.component
    class Box:
        table: DataFrame

        def echo(self, table: DataFrame) -> DataFrame:
            return table

    def main(path: Path, unit: Unit, sizes: list[int] | None = None) -> DataFrame:
        return same.remote(Box().echo((path.name, unit.name, sizes)))
"""


@pytest.fixture(scope="module")
def installer(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("installs"))
    yield Installer(user)
    user.close()


@pytest.fixture
def user(user):
    user.env.pop("PYTHONPATH", None)
    return user


def roost_of(venv):
    return [venv / "bin" / "roost"]


def run_the_readmes_example(user, venv):
    user.write("app.py", next(each.text for each in blocks(README) if each.file == "app.py"))
    paths = [user.write("a.md", "one two three"), user.write("b.md", "four five")]
    assert user.roost("run", "app.py", *paths, command=roost_of(venv)).stdout == "5\n"
    server = user.serve(command=roost_of(venv))
    user.roost("deploy", "app.py", command=roost_of(venv))
    arguments = json.dumps({"path": str(paths[0])})
    assert user.roost("call", "app.count", arguments, command=roost_of(venv)).stdout == "3\n"
    assert b"roost_calls_total" in server.request("GET", "/metrics").body


@pytest.mark.parametrize(("python", "resolution"), INSTALLS)
def test_the_readmes_example_runs_and_is_served(user, installer, python, resolution):
    run_the_readmes_example(user, installer.from_wheel(python, resolution))


@pytest.mark.parametrize(("python", "resolution"), INSTALLS)
def test_every_module_loads_and_the_solvers_work(user, installer, python, resolution):
    venv = installer.from_wheel(python, resolution)
    found = user.roost("-c", IMPORTS_EVERYTHING, command=[venv / "bin" / "python"]).stdout
    assert Path(found.strip()).is_relative_to(venv)
    small = ("--leaves", 2, "--spines", 2, "--flows", 3)
    user.roost("simulate", "leaf-spine", *small, command=roost_of(venv))
    user.write("graph.csv", "source,target,calls\nweb,api,900\njobs,mail,800\napi,jobs,3\n")
    user.write("machine", "# CPU,Core,Socket,Node,L3\n0,0,0,0,0\n1,1,1,1,1\n")
    plan = ("pin", "plan", "--graph", "graph.csv", "--topology", "machine", "--domains", 2)
    pins = json.loads(user.roost(*plan, "--json", command=roost_of(venv)).stdout)["services"]
    assert pins["web"]["cpus"] == pins["api"]["cpus"] != pins["jobs"]["cpus"]


def test_the_lowest_dependencies_are_those_that_the_bounds_name(user, installer):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = {
        each.name: Version(bound.version)
        for each in map(Requirement, project["dependencies"])
        for bound in each.specifier
        if bound.operator == ">="
    }
    python = installer.from_wheel(OLDEST, "lowest-direct") / "bin" / "python"
    found = json.loads(user.roost("-c", LISTS_VERSIONS, *bounds, command=[python]).stdout)
    assert {name: Version(version) for name, version in found.items()} == bounds


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_from_a_git_url(user, installer):
    source = shutil.copytree(installer.source, user.folder / "source")
    # Under a git hook, these would point at the checkout.
    user.env = {name: value for name, value in user.env.items() if not name.startswith("GIT_")}
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for words in ("init", "add .", "commit --no-gpg-sign -m Roost"):
        user.roost(*words.split(), command=git)
    installer.install(venv := user.folder / "venv", sys.executable, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    run_the_readmes_example(user, venv)


def test_annotations_may_name_what_only_a_type_checker_sees(user, installer):
    command = roost_of(installer.from_wheel(NEWEST, "highest"))
    app = user.write("app.py", LAZY_ANNOTATIONS)
    server = user.serve(command=command)
    ran = user.roost("run", app, "a/b.txt", "kb", "--sizes", 3, command=command)
    assert ran.stdout == "('b.txt', 'KB', [3])\n"
    user.roost("deploy", app, command=command)
    assert "table: 'DataFrame'" in json.dumps(server.get("/v1/functions/app.same"))


@pytest.mark.parametrize(
    ("client", "worker"), [(OLDEST, NEWEST), (NEWEST, OLDEST), ("3.13", OLDEST)]
)
def test_values_and_errors_cross_between_pythons(user, installer, client, worker):
    user.serve(command=roost_of(installer.from_wheel(worker, "highest")))
    shutil.copy(Path(__file__).with_name("crossing.py"), user.folder)
    command = roost_of(installer.from_wheel(client, "highest"))
    assert user.roost("run", "crossing.py", client, worker, command=command).stdout == "crossed\n"
