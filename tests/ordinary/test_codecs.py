"""Values and exceptions come out of the codecs as they went in, or say which part did not."""

import io
import json
import pickle
import sys
import threading
import traceback
import types
import urllib.error

import pydantic
import pytest
import requests
import urllib3

import roost
from ordinary import travellers
from ordinary.travellers import Box, Refused, described, error_of, value_of
from roost.model.limits import INLINE_RESULT_BYTES
from roost.sdk.calls import client
from roost.sdk.calls.target import Target
from roost.sdk.outcome import Outcome
from roost.wire import values
from roost.wire.workers.protocol import PICKLE, PLAIN
from roost.worker import failures
from roost.worker.arguments import ArgumentDecoder
from roost.worker.results import encode_result

CONFIG = {"root": "/app", "origin": None, "secrets": {"KEY": "hunter2"}}


def sent(error):
    """The outcome that a worker makes of it."""
    data, note = failures.encode_exception(error, CONFIG, pickled=True)
    assert len(data) <= INLINE_RESULT_BYTES
    fields = dict(zip(("kind", "message", "type", "traceback"), json.loads(note), strict=True))
    return Outcome("0" * 16, "failed", fields, "pickle", data)


def raised(outcome):
    try:
        outcome.result()
    except Exception as error:
        return error
    pytest.fail("nothing was raised")


def carried(error):
    return raised(sent(error))


def as_arguments(encoding, *args, **kwargs):
    target = Target("app.f", None, {}, json_only=encoding == PLAIN)
    return ArgumentDecoder(None).decode(encoding, client.prepare(target, args, kwargs)[1])


@pytest.fixture
def module(monkeypatch):
    """One that the caller lacks, once `forget` has been called."""
    module = types.ModuleType("only_in_the_worker")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec("class Order: pass\nclass Declined(ValueError): pass", vars(module))
    exec("class Several(ExceptionGroup): pass", vars(module))
    module.forget = lambda: sys.modules.pop(module.__name__)
    return module


def test_any_value_arrives_as_it_was():
    for seed in range(200):
        value = value_of(seed)
        assert described(as_arguments(PICKLE, value)[0][0]) == described(value), seed
        data = encode_result(value, PICKLE)[1]
        result = Outcome("0" * 16, "succeeded", None, "pickle", data).result()
        assert described(result) == described(value), seed


def test_any_exception_arrives_as_it_was_also_through_a_nested_call():
    for seed in range(200):
        error = error_of(seed)
        assert described(once := carried(error)) == described(error), seed
        assert described(carried(once)) == described(error), seed


def test_the_remote_traceback_is_printed_below_the_functions_own_causes():
    try:
        try:
            {}["colour"]
        except KeyError as missing:
            raise Refused(7, who="Ann") from missing
    except Refused as error:
        found = carried(error)
    assert type(found.__cause__) is KeyError and found.__context__ is found.__cause__
    printed = "".join(traceback.format_exception(found))
    assert '{}["colour"]' in printed and 'raise Refused(7, who="Ann") from missing' in printed


def test_what_the_caller_is_handling_comes_after_the_functions_own_context():
    error = ValueError()
    error.__context__ = KeyError()
    try:
        raise OSError
    except OSError as handled:
        found = carried(error)
        assert type(found.__context__) is KeyError and found.__context__.__context__ is handled


def test_only_the_part_that_cannot_be_pickled_is_left_out():
    error = ValueError("locked", threading.Lock())
    error.details = {"tries": 3, "held": [1, threading.Lock()], "box": Box(2)}
    found = carried(error)
    assert type(found) is ValueError and found.args[0] == "locked"
    assert (found.details["tries"], found.details["held"][0]) == (3, 1)
    assert found.details["box"] == Box(2)
    for omitted in (found.args[1], found.details["held"][1], carried(found).args[1]):
        with pytest.raises(AttributeError, match=r"omitted <unlocked _thread.lock.*cannot pickle"):
            omitted.acquire()


def test_only_the_part_that_the_caller_cannot_load_is_left_out(module):
    cause = module.Declined("no funds")
    cause.amount, cause.__cause__ = 5, KeyError("account")
    error = Refused([module.Order(), 2], who="Ann")
    error.__cause__ = cause
    outcomes = [sent(each) for each in (error, cause, module.Several("both", [cause, OSError()]))]
    module.forget()
    found, unknown, group = map(raised, outcomes)
    assert (type(found), str(found), found.code[1]) == (Refused, str(error), 2)
    assert "Order" in repr(found.code[0]) and "No module named" in repr(found.code[0])
    for each in (found.__cause__, unknown, group.exceptions[0]):
        assert (type(each), each.type) == (roost.RemoteError, "only_in_the_worker.Declined")
        assert (str(each), each.amount) == ("only_in_the_worker.Declined: no funds", 5)
        assert type(each.__cause__) is KeyError
    assert "no funds" in unknown.traceback and group.subgroup(OSError)


def test_only_a_part_that_holds_a_secret_is_left_out():
    error = Refused(401, who="Ann")
    error.headers = {"Accept": "*/*", "Authorization": "Bearer hunter2", "box": Box("hunter2")}
    outcome = sent(error)
    assert b"hunter2" not in outcome.data
    found = raised(outcome)
    assert (found.code, found.headers["Accept"]) == (401, "*/*")
    assert "secret" in repr(found.headers["Authorization"])


def test_the_object_that_lacks_an_attribute_stays_in_the_worker():
    with pytest.raises(AttributeError) as local:
        _ = Box(1).colour
    found = carried(local.value)
    assert found.name == "colour" and "omitted ordinary.travellers.Box" in repr(found.obj)


def test_huge_parts_are_cut_or_left_out():
    error = Refused(7, who="a" * 3_000_000 + "z")
    error.output, error.rows, error.fits = b"x" * 2_000_000, [0.5] * 200_000, "y" * 200_000
    found = carried(error)
    assert (type(found), found.code, found.fits) == (Refused, 7, error.fits)
    assert str(found).endswith("az got 7") and "characters cut" in str(found)
    assert b"characters cut" in found.output and "omitted list: it takes over" in repr(found.rows)


def test_causes_may_be_thousands_deep_or_form_a_circle():
    error = first = ValueError(0)
    for number in range(1, 1500):
        cause, error = error, ValueError(number)
        error.__cause__ = cause
    first.__cause__ = error
    link = found = carried(error)
    for number in reversed(range(1500)):
        assert link.args == (number,)
        link = link.__cause__
    assert link is found and "in call" in found.__notes__[0]


@pytest.mark.long
def test_a_group_too_large_to_send_says_that_members_were_left_out():
    found = carried(ExceptionGroup("all", [KeyError(f"{n:0150}") for n in range(12_000)]))
    *kept, last = found.exceptions
    assert [each.args[0] for each in kept] == [f"{n:0150}" for n in range(999)]
    assert str(last) == "the exceptions past 1,000 were left out"


@pytest.mark.parametrize(
    "error",
    [
        SystemExit(0),
        KeyboardInterrupt(),
        StopIteration(5),
        BaseExceptionGroup("both", [SystemExit(0), ValueError()]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_what_would_end_the_caller_in_silence_is_the_cause_of_a_remote_error(error):
    found = carried(error)
    assert (type(found), found.type) == (roost.RemoteError, type(error).__name__)
    assert described(found.__cause__) == described(error)


def test_the_errors_of_urllib_and_requests_keep_their_status():
    with open(__file__, "rb") as body:
        found = carried(urllib.error.HTTPError("http://a/", 404, "Gone", {"Age": "1"}, body))
    assert (type(found), str(found)) == (urllib.error.HTTPError, "HTTP Error 404: Gone")
    assert (found.code, found.url, found.headers) == (404, "http://a/", {"Age": "1"})
    response = requests.Response()
    response.status_code, response.raw = 503, io.BytesIO(b"later")
    for act in (response.raise_for_status, response.json):
        with pytest.raises(requests.RequestException) as local:
            act()
        found = carried(local.value)
        assert (type(found), str(found)) == (local.type, str(local.value))
    assert (found.doc, found.pos) == ("later", 0)
    found = carried(requests.HTTPError("503", response=response))
    assert (found.response.status_code, found.response.text) == (503, "later")
    pool = urllib3.HTTPConnectionPool("localhost")
    error = requests.ConnectionError(
        urllib3.exceptions.MaxRetryError(pool, "/", OSError(111, "no"))
    )
    found = carried(error)
    assert (str(found), found.args[0].reason.errno) == (str(error), 111)


def test_a_class_whose_state_is_hidden_in_c_is_made_its_own_way():
    with pytest.raises(pydantic.ValidationError) as local:
        pydantic.TypeAdapter(list[int]).validate_python(["one"])
    local.value.add_note("row 3")
    found = carried(local.value)
    assert (type(found), found.errors()) == (local.type, local.value.errors())
    assert found.__notes__ == ["row 3"]


def test_a_class_that_is_made_at_run_time_arrives_as_its_pickle_says():
    found = carried(type("NoSuchKey", (travellers.ServiceError,), {})({"Code": 404}, "Get"))
    assert (type(found), found.response) == (travellers.ServiceError, {"Code": 404})


def test_an_exception_whose_attributes_raise_is_still_described():
    class Hostile(Exception):
        def __getattr__(self, name):
            raise KeyError(name)

        def __str__(self):
            raise TypeError

    assert "<locals>.Hostile: " in carried(Hostile()).traceback


def test_stored_exceptions_load_and_clients_of_the_first_protocol_read_new_ones():
    stored = values.HEADER + (
        b"croost.wire.values\nrestore_exception\n(cordinary.travellers\nRefused\n"
        b"(VAnn got 7\nt(Vcode\nI7\ndtR."
    )
    error = Refused(7, who="Ann")
    assert described(raised(sent(error)._replace(data=stored))) == described(error)
    error.__cause__ = KeyError()
    first = pickle.loads(sent(error).data.removeprefix(values.HEADER))
    assert (type(first), str(first), first.code) == (Refused, "Ann got 7", 7)


def test_an_argument_whose_class_the_worker_lacks_says_so(module):
    data = values.dumps(((module.Order(),), {}))
    module.forget()
    with pytest.raises(pickle.UnpicklingError, match=r"arguments.*only_in_the_worker.*modules"):
        ArgumentDecoder(None).decode(PICKLE, data)


def test_a_caller_without_pickles_sends_values_unchanged_or_not_at_all():
    value = [(1, [()]), {1: "a", (2, None): {"\0": True}}, float("nan"), 2**70, "\ud800", {"a": 1}]
    given = ((value, b"raw"), {"flag": True})
    assert described(as_arguments(PLAIN, value, b"raw", flag=True)) == described(given)
    for changed in (travellers.Colour.RED, travellers.Pair(1, 2), {1}, [b"raw"]):
        with pytest.raises(roost.InvalidInput, match=r"only JSON values and bytes.*of type"):
            as_arguments(PLAIN, changed)
