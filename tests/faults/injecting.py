"""Makes functions of Roost's raise, in every process that a test starts.

This file is copied to a folder as `sitecustomize.py`. Beside it, `places` lists the functions as
`module:name`, and a file named after one of them makes it raise "once" or "always".
"""

import inspect
import os
import sys
from importlib.machinery import PathFinder

FOLDER = os.path.dirname(os.path.abspath(__file__))
TEXT = "a planted bug"


def is_due(place):
    try:
        with open(path := os.path.join(FOLDER, place)) as file:
            if file.read() == "once":
                os.unlink(path)
    except FileNotFoundError:
        return False
    return True


def plant(module, place):
    *owners, name = place.partition(":")[2].split(".")
    owner = getattr(module, owners[0]) if owners else module
    original = getattr(owner, name)
    kind = PermissionError if name == "delete" else AttributeError

    def plain(*args, **kwargs):
        if is_due(place):
            raise kind(TEXT)
        return original(*args, **kwargs)

    async def awaited(*args, **kwargs):
        if is_due(place):
            raise kind(TEXT)
        return await original(*args, **kwargs)

    planted = awaited if inspect.iscoroutinefunction(original) else plain
    # A traceback then looks as that of a real bug in that function would.
    planted.__code__ = planted.__code__.replace(
        co_filename=module.__file__, co_name=name, co_qualname=".".join([*owners, name])
    )
    setattr(owner, name, planted)


class Finder:
    def __init__(self, places):
        self._places = places

    def find_spec(self, name, path, target=None):
        places = [each for each in self._places if each.startswith(f"{name[6:]}:")]
        if not (name.startswith("roost.") and places):
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_plant(module):
            execute(module)
            for place in places:
                plant(module, place)

        spec.loader.exec_module = execute_and_plant
        return spec


if __name__ == "sitecustomize":
    with open(os.path.join(FOLDER, "places")) as listed:
        sys.meta_path.insert(0, Finder(listed.read().split()))
