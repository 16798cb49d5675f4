"""Results and output, on their way from a function to its caller."""

import json
import re

import pytest

from harness import User
from roost.model.limits import MAX_LOG_BYTES, MAX_PAYLOAD_BYTES
from runtime.support import MB, deploy, failure, output, result, serve_work

TEXT = "Žofie 雪 🙂"
VALUES = """
    import dataclasses, datetime, threading
    import numpy, pandas, roost

    @dataclasses.dataclass
    class Point:
        x: int
        y: int

    ORDINARY = {
        "array": numpy.arange(3),
        "frame": pandas.DataFrame({"a": [1, 2]}),
        "int64": numpy.int64(7),
        "bytes": b"\\xff\\x00",
        "datetime": datetime.datetime(2020, 1, 2, 3, 4, 5),
        "dataclass": Point(1, 2),
        "nan": float("nan"),
        "int_keys": {1: "one"},
    }

    @roost.function
    def ordinary():
        return ORDINARY

    @roost.function
    def locked():
        return {"rows": [1, {"guard": threading.Lock()}]}
"""
PRINTS = """
    import ctypes, os, sys, roost

    @roost.function
    def say(text, times=1, prefix=""):
        print(prefix + text * times, end="")
        return text

    @roost.function
    def last_words(name, die):
        print(f"print-{name}", end="")
        os.write(1, f" fd-{name}".encode())
        ctypes.CDLL(None).printf(f" c-{name}".encode())
        print(f"error-{name}", end="", file=sys.stderr)
        if die:
            os._exit(1)

    @roost.function
    def torn():
        os.write(1, "雪雪".encode()[:-1])
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """In a locale that knows only ASCII."""
    user = User(tmp_path_factory.mktemp("ascii"))
    user.env |= {"LANG": "C", "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    server = serve_work(user)
    deploy(server, user.write("prints.py", PRINTS))
    yield server
    user.close()


@pytest.fixture(scope="module")
def values(server):
    pytest.importorskip("pandas")
    deploy(server, server.user.write("values.py", VALUES))
    return server


def test_the_sdk_returns_ordinary_values_equal_and_names_what_cannot_be_pickled(values):
    source = """
        import math, roost
        from values import ORDINARY as sent

        got = roost.Function.lookup("values.ordinary").remote()
        assert {k: type(v) for k, v in got.items()} == {k: type(v) for k, v in sent.items()}
        assert (got.pop("array") == sent["array"]).all() and got.pop("frame").equals(sent["frame"])
        assert math.isnan(got.pop("nan"))
        assert got == {name: sent[name] for name in got}
        try:
            roost.Function.lookup("values.locked").remote()
        except roost.RemoteError as error:
            print(error)
    """
    assert re.search(r"rows.*1.*guard", values.user.python(source).stdout)


def test_http_gives_ordinary_values_as_valid_json(values):
    reply = values.request("POST", "/v1/functions/values.ordinary/calls", {})
    got = result(json.loads(reply.body, parse_constant=pytest.fail))
    assert got.pop("frame")
    assert got == {
        "array": [0, 1, 2],
        "int64": 7,
        "bytes": "/wA=",
        "datetime": "2020-01-02T03:04:05",
        "dataclass": {"x": 1, "y": 2},
        "nan": None,
        "int_keys": {"1": "one"},
    }


def test_http_names_the_field_that_has_no_json_form(values):
    error = failure(values.call("values.locked"))
    assert error["kind"] == "bad_result"
    assert re.search(r"rows.*1.*guard", error["message"])


def test_a_result_one_byte_over_the_limit_fails_with_its_size_and_the_limit(server):
    size = MAX_PAYLOAD_BYTES + 1
    error = server.request("POST", "/v1/functions/work.zeros/invoke", {"size": size}).json["error"]
    assert error["kind"] == "bad_result"
    assert f"{size:,}" in error["message"] and f"{MAX_PAYLOAD_BYTES:,}" in error["message"]


def test_large_arguments_and_results_arrive_whole(server):
    value = "".join(map(str, range(MB // 2)))
    record = server.call("work.echo", value=value)
    assert result(record) is None
    assert server.get(record["result_url"]) == value


def test_text_that_is_not_ascii_is_echoed_and_printed_intact(server):
    record = server.call("prints.say", text=TEXT)
    assert result(record) == output(server, record["id"]) == TEXT


@pytest.mark.parametrize("prefix", ["", "a", "ab"])
def test_a_long_log_is_cut_between_characters_and_marked(server, prefix):
    record = server.call("prints.say", text="雪", times=MAX_LOG_BYTES // 2, prefix=prefix)
    log = output(server, record["id"])
    assert re.fullmatch(prefix + r"雪+\n\[roost: [\d,]+ bytes of output cut\]\n雪+", log)
    assert abs(len(log.encode()) - MAX_LOG_BYTES) < 100


def test_half_a_character_is_replaced_and_does_not_reach_the_next_call(server):
    for _ in range(2):
        assert output(server, server.call("prints.torn")["id"]) == "雪\ufffd"


def test_the_last_output_is_kept_with_its_own_call(server):
    ids = [server.spawn("prints.last_words", name=n, die=n % 10 == 9) for n in range(40)]
    for n, call_id in enumerate(ids):
        assert server.final(call_id)["status"] == ("failed" if n % 10 == 9 else "succeeded")
        assert output(server, call_id, "stdout") == f"print-{n} fd-{n} c-{n}"
        assert output(server, call_id, "stderr") == f"error-{n}"
