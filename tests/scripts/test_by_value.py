"""Code that travels by value does what it does in the script."""

SCRIPT = """
    import dataclasses, enum, functools, os, pathlib, random
    from os import environ
    from random import randint, random as draw
    import roost
    from tables import MISSING, look

    def check(function):
        remote = pool.submit(function).result()
        assert remote == function(), (function, remote)

    def draws():
        random.seed(1)
        return draw(), randint(0, 10**9)

    def sets_a_variable():
        environ["STAGE"] = "set"
        return os.environ.get("STAGE")

    @dataclasses.dataclass
    class Basket:
        items: list = dataclasses.field(default_factory=list)

    def compares_markers():
        return look("a") is MISSING, dataclasses.fields(Basket)[0].default is dataclasses.MISSING

    class Planet(enum.Enum):
        EARTH = (5, 6)
        HOME = (5, 6)
        MARS = (1, 2)

        def __init__(self, mass, radius):
            self.mass = mass

    class Access(enum.Flag):
        READ = 1
        WRITE = 2
        BOTH = 3

    class Code(bytes, enum.Enum):
        def __new__(cls, number):
            member = bytes.__new__(cls, [number])
            member._value_ = number
            return member

        FIRST = 1

    class Size(enum.IntEnum):
        SMALL = 1

    def uses_enums():
        return ROUND, Planet["HOME"].mass, [*Planet.__members__], Access["BOTH"].name, Access.BOTH

    @functools.singledispatch
    def show(value):
        return "any"

    @show.register
    def _(value: list):
        return [show(each) for each in value]

    class Model:
        def plain(self):
            return LOADED

        @classmethod
        def of_class(cls):
            return LOADED

    LOADED = None

    def load():
        global LOADED
        LOADED = pathlib.Path("model").read_text()

    with roost.Executor(1) as pool:
        for function in (draws, sets_a_variable, compares_markers, lambda: show([1, [2]])):
            check(function)
        for ROUND in range(2):
            check(uses_enums)
        assert pool.submit(abs, Size.SMALL).result() == 1
        assert "Code differ from their values" in str(pool.submit(bytes, Code.FIRST).exception())
        assert pool.submit(abs, roost.put(-1)).result() == 1
        assert pool.submit(show, [1]).result() == ["any"]

    for text in ("old", "new"):
        pathlib.Path("model").write_text(text)
        with roost.Executor(1, initializer=load) as pool:
            assert pool.submit(Model().plain).result() == text
            assert pool.submit(Model.of_class).result() == text
"""
TABLES = """
    MISSING = object()

    def look(key):
        return MISSING
"""


def test_generators_markers_enums_and_methods_keep_their_meaning(server):
    server.user.write("tables.py", TABLES)
    server.user.python(SCRIPT)
