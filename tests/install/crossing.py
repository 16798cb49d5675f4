"""An app whose `main` runs on one Python, and whose functions and components run on another."""

import collections
import datetime
import decimal
import fractions
import http
import ipaddress
import pathlib
import pickle
import re
import sys
import uuid
import zoneinfo

import roost

HERE = f"{sys.version_info.major}.{sys.version_info.minor}"
VALUES = [
    pathlib.Path("/a/b"),
    pathlib.PureWindowsPath("C:/a"),
    datetime.datetime(2030, 1, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")),
    decimal.Decimal("1.5"),
    fractions.Fraction(1, 3),
    uuid.UUID(int=5),
    ipaddress.ip_network("10.0.0.0/8"),
    http.HTTPStatus.OK,
    re.compile("a", re.IGNORECASE),
    collections.Counter("aab"),
]


def only_here(base=object):
    """An instance of a class that the other Python lacks, as 3.11 lacks `queue.ShutDown`."""
    return globals()[f"{base.__name__}_{sys.version_info.minor}"]()


for _base in (object, Exception):
    _name = f"{_base.__name__}_{sys.version_info.minor}"
    globals()[_name] = type(_name, (_base,), {})


def act(what, value=None):
    if what == "bad pattern":
        re.compile("(")
    if what == "strange error":
        raise only_here(Exception)
    return only_here() if what == "strange result" else (HERE, value)


@roost.function
def function(what, value=None):
    return act(what, value)


@roost.component
class Component:
    def method(self, what, value=None):
        return act(what, value)


def error_of(call, *arguments):
    try:
        call(*arguments)
    except (re.error, roost.RemoteError, pickle.UnpicklingError) as error:
        return error
    raise AssertionError(f"{arguments} raised nothing")


def main(client: str, worker: str):
    assert client == HERE
    component = Component.options(anchor=roost.nodes()[0])()
    for call in (function.remote, component.method):
        assert call("echo", VALUES) == (worker, VALUES)
        assert isinstance(error_of(call, "bad pattern"), re.error)
        for arguments in (("echo", only_here()), ("strange result",), ("strange error",)):
            said = str(error_of(call, *arguments))
            assert f"Python {client}" in said and f"Python {worker}" in said, said
    return "crossed"
