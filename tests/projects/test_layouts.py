"""Projects as people lay them out: their own packages import, and the app has their name."""

import sys

import pytest

from projects.packages import BACKEND

pytestmark = pytest.mark.long

TASKS = """
    import subprocess, sys
    import roost, tiny
    from {package} import ANSWER

    @roost.function
    def look():
        code = "import {package}; print({package}.ANSWER)"
        child = subprocess.check_output([sys.executable, "-P", "-c", code], text=True)
        assert child == f"{{ANSWER}}\\n"
        return ANSWER, tiny.VERSION

    def main():
        assert look() == look.remote()
        return look()
"""
INIT = """
    from importlib.metadata import version
    from ._version import GENERATED
    ANSWER = "{answer} " + version("{name}")
"""


def write_project(dev, folder, name, packages="src", needs='dependencies = ["tiny"]', more=""):
    module = name.replace("-", "_")
    dev.write(f"{folder}/backend.py", BACKEND)
    dev.write(f"{folder}/.gitignore", "_version.py")
    dev.write(f"{folder}/{packages}/{module}/__init__.py", INIT.format(answer="one", name=name))
    project = f"""
[project]
name = "{name}"
version = "3.1"
requires-python = ">=3.11"
{needs}
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[tool.own]
packages = "{packages}"
needs = ["tiny"]
{more}
"""
    dev.write(f"{folder}/pyproject.toml", project)


def check(dev, server, path, name, answer="one 3.1"):
    ran = dev.json("run", path)
    assert (ran["app"], ran["result"]) == (name, [answer, 2])
    assert dev.json("deploy", path)["functions"] == [f"{name}.look"]
    assert server.call(f"{name}.look")["result"] == [answer, 2]
    dev.roost("undeploy", name)


@pytest.mark.parametrize(
    ("packages", "tasks", "path", "name"),
    [
        ("src", "tasks.py", "", "my-shop"),
        ("src", "tasks.py", "tasks.py", "tasks"),
        ("src", "src/my_shop/tasks.py", "", "my-shop"),
        ("src", "src/my_shop/tasks.py", "src", "my-shop"),
        ("src", "src/my_shop/tasks.py", "src/my_shop", "my_shop"),
        ("src", "src/my_shop/tasks.py", "src/my_shop/tasks.py", "tasks"),
        (".", "my_shop/tasks.py", "", "my-shop"),
        (".", "my_shop/tasks.py", "my_shop/tasks.py", "tasks"),
        ("lib", "tasks.py", "", "my-shop"),
    ],
)
def test_a_project_runs_from_any_of_its_paths(dev, server, packages, tasks, path, name):
    write_project(dev, "checkout", "my-shop", packages)
    dev.write(f"checkout/{tasks}", TASKS.format(package="my_shop"))
    check(dev, server, f"checkout/{path}", name)


def test_new_code_is_seen_without_a_build_and_dynamic_dependencies_count(dev, server):
    write_project(dev, "checkout", "my-shop", needs='dynamic = ["dependencies"]')
    dev.write("checkout/src/my_shop/__main__.py", TASKS.format(package="my_shop"))
    check(dev, server, "checkout", "my-shop")
    dev.write("checkout/backend.py", "raise SystemExit('built again')")
    dev.write("checkout/src/my_shop/__init__.py", INIT.format(answer="two", name="my-shop"))
    assert dev.json("deploy", "checkout")["environment"] == "reused"
    check(dev, server, "checkout", "my-shop", "two 3.1")


@pytest.mark.parametrize("locked", [False, True])
def test_a_workspace_runs_from_its_root_and_from_a_member(dev, server, indexes, locked):
    dev.write("mono/pyproject.toml", '[tool.uv.workspace]\nmembers = ["packages/*"]')
    write_project(dev, "mono/packages/core", "core-lib")
    source = "[tool.uv.sources]\ncore-lib = { workspace = true }"
    write_project(dev, "mono/packages/api", "web-api", "src", 'dependencies = ["core-lib"]', source)
    dev.write("mono/packages/api/src/web_api/tasks.py", TASKS.format(package="core_lib"))
    if locked:
        uv = [sys.executable, "-m", "uv", "--directory=mono"]
        dev.roost("lock", "--default-index", indexes.public, command=uv)
    check(dev, server, "mono", "mono")
    init = INIT.format(answer="two", name="core-lib")
    dev.write("mono/packages/core/src/core_lib/__init__.py", init)
    check(dev, server, "mono/packages/api", "web-api", "two 3.1")


def test_a_src_folder_that_is_imported_as_a_package_stays_one(dev, server):
    dev.write("ml/pyproject.toml", '[project]\nname = "ml"\ndependencies = ["tiny"]')
    dev.write("ml/src/config.py", "ANSWER = 'one'")
    dev.write("ml/src/tasks.py", "import roost\n@roost.function\ndef name(): return __name__")
    dev.write("ml/main.py", "from src.tasks import name\ndef main(): return name.remote()")
    assert dev.json("run", "ml")["result"] == "src.tasks"


def test_a_project_that_cannot_be_built_still_runs_and_says_why(dev, server):
    write_project(dev, "checkout", "my-shop")
    dev.write("checkout/backend.py", "raise SystemExit('no compiler')")
    dev.write("checkout/src/my_shop/__init__.py", "ANSWER = 'one'")
    dev.write("checkout/tasks.py", TASKS.format(package="my_shop"))
    ran = dev.roost("run", "checkout")
    assert ran.stdout == "('one', 2)\n"
    assert "no compiler" in ran.stderr


def test_a_deployed_function_works_in_the_folder_that_was_named(dev, server):
    write_project(dev, "checkout", "my-shop", needs="")
    dev.write("checkout/src/my_shop/rates.txt", "7")
    read = """
        import roost
        from . import ANSWER

        @roost.function
        def f():
            return open("rates.txt").read()
    """
    dev.write("checkout/src/my_shop/rates.py", read)
    dev.roost("deploy", "checkout/src/my_shop/rates.py")
    assert server.call("rates.f")["result"] == "7"


@pytest.mark.parametrize("old", ["checkout", "src"])
def test_a_folder_that_is_deployed_under_its_old_name_is_refused(dev, server, old):
    nightly = "import roost\n@roost.function(schedule='@daily')\ndef nightly(): pass"
    dev.write("checkout/src/tasks.py", nightly)
    dev.roost("deploy", "checkout" if old == "checkout" else "checkout/src")
    dev.write("checkout/pyproject.toml", '[project]\nname = "acme.shop"')
    said = dev.roost("deploy", "checkout", status=2).stderr
    assert f"--name {old}" in said
    assert f"roost undeploy {old}" in said
    assert dev.json("deploy", "checkout", "--name", old)["app"] == old

    dev.write("other/checkout/pyproject.toml", '[project]\nname = "unrelated"')
    dev.write("other/checkout/app.py", nightly)
    assert dev.json("deploy", "other/checkout")["app"] == "unrelated"
    dev.roost("undeploy", "unrelated")
    dev.roost("deploy", "other/checkout", "--name", "mine")
    assert "deployed as mine" in dev.roost("deploy", "other/checkout", status=2).stderr
    dev.roost("undeploy", "mine")

    dev.roost("undeploy", old)
    assert dev.json("deploy", "checkout")["app"] == "acme-shop"
    dev.write("checkout/pyproject.toml", '[project]\nname = "renamed"')
    assert "roost undeploy acme-shop" in dev.roost("deploy", "checkout", status=2).stderr
    dev.roost("undeploy", "acme-shop")
