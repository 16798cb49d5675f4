"""An app's files may have the names of other modules, and names that no module can have."""

import sys

import pytest

pytestmark = pytest.mark.long

SHOWN = """
    import roost

    class Box:
        def __init__(self, value):
            self.value = value

    @roost.function
    def inner(box):
        return Box(box.value + 1)

    @roost.function
    def outer():
        return inner.remote(Box(1)).value

    def main():
        print(outer.remote(), inner.remote(Box(5)).value)
"""


def test_unused_files_with_the_names_of_all_standard_modules_disturb_nothing(server):
    user = server.user
    for name in (*sys.stdlib_module_names, "roost", "typer", "msgspec"):
        user.write(f"crowded/{name}.py", "raise SystemExit('the app has no use for this file')")
    failing = """
    import sys
    sys.path.insert(0, __file__.rpartition("/")[0])

    @roost.function(concurrency=2)
    async def fail():
        raise KeyError(await inner.remote_async(Box(1)) and "this")
    """
    user.write("crowded/app.py", SHOWN + failing)
    assert user.roost("run", "crowded").stdout == "2 6\n"
    user.json("deploy", "crowded")
    assert server.call("crowded.outer")["result"] == 2
    assert server.call("crowded.fail")["error"]["message"] == "'this'"


def test_the_apps_own_imports_get_its_own_files(server):
    user = server.user
    user.write("own/email/__init__.py", "from email.parser import WHOSE")
    user.write("own/email/parser.py", "WHOSE = 'mine'")
    user.write("own/random.py", "def random(): return 4")
    user.write("own/json.py", "class Letter: ...")
    user.write("own/time.py", "raise SystemExit('Python has this one built in')")
    source = """
        import importlib, multiprocessing, time
        import email.parser, json, roost
        from random import random

        def look():
            import email as again
            by_name = importlib.import_module("email.parser")
            return again.WHOSE, by_name is email.parser, random(), time.time() > 0, json.Letter()

        @roost.function
        def nested():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(look), remote_look.remote()

        @roost.function
        def remote_look():
            return look()

        def main():
            for *seen, letter in (look(), *nested.remote()):
                print(*seen, type(letter) is json.Letter)
    """
    ran = user.roost("run", user.write("own/app.py", source))
    assert ran.stdout == "mine True 4 True True\n" * 3


@pytest.mark.parametrize(
    ("file", "app"),
    [
        ("select.py", "select"),
        ("os.py", "os"),
        ("typer.py", "typer"),
        ("my-job.v2.py", "my-job-v2"),
    ],
)
def test_an_app_of_one_file_may_have_any_name(server, file, app):
    path = server.user.write(f"{app}-folder/{file}", SHOWN)
    assert server.user.roost("run", path).stdout == "2 6\n"
    server.user.json("deploy", path)
    assert server.call(f"{app}.outer")["result"] == 2


def test_a_file_beside_a_package_of_its_name_is_the_app_and_can_import_the_package(server):
    server.user.write("beside/app/__init__.py", "WHOSE = 'the package'")
    path = server.user.write("beside/app.py", f"{SHOWN}\n    from app import WHOSE")
    assert server.user.roost("run", path).stdout == "2 6\n"


def test_the_command_imports_nothing_from_the_working_directory(user):
    for name in ("email", "logging", "json", "pickle", "linecache", "typer"):
        user.write(f"{name}.py", "raise SystemExit('the app has no use for this file')")
    assert user.roost("run", user.write("app.py", SHOWN)).stdout == "2 6\n"
