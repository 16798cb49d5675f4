import collections
import dataclasses
import datetime as dt
import decimal
import enum
import json
import pathlib
import threading
import types
import uuid

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from roost.wire.jsonview import MAX_DEPTH, Unencodable, encode, unpicklable_field

quick = settings(max_examples=50, derandomize=True, deadline=None, database=None)
Point = collections.namedtuple("Point", "x y")
LOCK = threading.Lock()


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass
class Row:
    name: object
    lock: object = None


@dataclasses.dataclass(slots=True)
class Slotted:
    lock: object


class Model:
    def __init__(self, **fields):
        self.fields = fields

    def model_dump(self):
        return self.fields


class Broken:
    def model_dump(self):
        raise RuntimeError("not today\nnor tomorrow")


class DropsItsLock(Row):
    def __getstate__(self):
        return {"name": self.name}


def nested(depth, value=0):
    for _ in range(depth):
        value = [value]
    return value


VIEWS = [
    ({"a": [1, 2.5, None, True, ("Žofie 雪 🙂",)]}, '{"a":[1,2.5,null,true,["Žofie 雪 🙂"]]}'),
    ({"\udc80": "a\ud800"}, '{"\ufffd":"a\ufffd"}'),
    ([float("nan"), float("inf"), -float("inf")], "[null,null,null]"),
    ([b"\xff\0", bytearray(b"a"), memoryview(b"abc")[::2]], '["/wA=","YQ==","YWM="]'),
    (dt.datetime(2024, 1, 2, 3, 4, tzinfo=dt.UTC), '"2024-01-02T03:04:00+00:00"'),
    (
        [dt.date(2024, 1, 2), dt.time(3, 4), dt.timedelta(minutes=1)],
        '["2024-01-02","03:04:00",60.0]',
    ),
    ([decimal.Decimal("1.10"), pathlib.PurePath("/a/b")], '["1.10","/a/b"]'),
    (uuid.UUID(int=1), '"00000000-0000-0000-0000-000000000001"'),
    ([Colour.RED, Level.HIGH], '["red",3]'),
    ([{"b", "c", "a"}, collections.deque([1]), range(2)], '[["a","b","c"],[1],[0,1]]'),
    ({"p": [Point(1, 2)]}, '{"p":[{"x":1,"y":2}]}'),
    ([Row("a"), Slotted(1), Model(b=b"")], '[{"name":"a","lock":null},{"lock":1},{"b":""}]'),
    ([collections.Counter("aa"), types.MappingProxyType({"b": 1})], '[{"a":2},{"b":1}]'),
    ({2: 0, 1.5: 0, True: 0, None: 0}, '{"2":0,"1.5":0,"true":0,"null":0}'),
    ({np.int64(1): 0, Colour.RED: 0, dt.date.min: 0}, '{"1":0,"red":0,"0001-01-01":0}'),
    ([np.int64(1), np.float32("nan"), np.bool_(True), np.str_("é")], '[1,null,true,"é"]'),
    (np.array([[1.5, np.nan], [np.inf, 2]]), "[[1.5,null],[null,2.0]]"),
    ([np.array(1), np.array([0.5], np.longdouble), np.empty((1, 0))], "[1,[0.5],[[]]]"),
    (np.array(["2024-01-02", "NaT"], "M8[ns]"), '["2024-01-02T00:00:00.000000000",null]'),
    (np.array([1500, "NaT"], "m8[ms]"), "[1.5,null]"),
    (np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]), '[{"a":1,"b":2.5}]'),
    ([np.ma.array([1.0, 2], mask=[0, 1]), np.ma.masked], "[[1.0,null],null]"),
    (
        pd.DataFrame({"n": [1, 2], "x": [0.5, None], "s": ["a", None]}, index=["p", "q"]),
        '{"columns":["n","x","s"],"index":["p","q"],"data":[[1,0.5,"a"],[2,null,null]]}',
    ),
    (pd.DataFrame(index=[7]), '{"columns":[],"index":[7],"data":[[]]}'),
    (pd.Series([1, None], dtype="Int64", name="n"), '{"name":"n","index":[0,1],"data":[1,null]}'),
    (pd.to_datetime(["2024-01-02", None]), '["2024-01-02T00:00:00",null]'),
    (pd.MultiIndex.from_tuples([("a", 1)]), '[["a",1]]'),
    ([pd.NA, pd.NaT, pd.Timedelta("2s"), pd.Period("2024-01")], '[null,null,2.0,"2024-01"]'),
    (pd.Categorical(["a", None]), '["a",null]'),
]


@pytest.mark.parametrize(("value", "text"), VIEWS, ids=range(len(VIEWS)))
def test_view(value, text):
    assert encode(value).decode() == text


REFUSALS = [
    (
        {"rows": [0, 1, 2, Row("a", LOCK)]},
        'result["rows"][3].lock is a _thread.lock, which has no JSON form',
    ),
    (object(), "result is an object, which has no JSON form"),
    ({3: Model(a=Point(1j, 0))}, "result[3].a.x is a complex, which has no JSON form"),
    ([Row], "result[0] is a type, which has no JSON form"),
    (pd.DataFrame({"a": [1, LOCK]}), 'result["data"][1][0] is a _thread.lock'),
    ([{(1, 2): 0}], "result[0] has a tuple as a key"),
    ({1: 0, "1": 0}, 'result has two keys that are both "1" in JSON'),
    ([10**5000], "result[0] is an integer of more than"),
    ([Broken()], "Broken, which could not be read (RuntimeError: not today)"),
    ({"a\n" * 500: LOCK}, "is a _thread.lock"),
    (nested(MAX_DEPTH + 1), "is nested more than 100 levels deep"),
    (nested(MAX_DEPTH, np.zeros(1)), "is nested more than 100 levels deep"),
    (nested(5000), "is nested more than 100 levels deep"),
]


@pytest.mark.parametrize(("value", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_refusal_is_one_short_line_that_names_the_field(value, message):
    with pytest.raises(Unencodable) as caught:
        encode(value)
    assert message in str(caught.value)
    assert len(str(caught.value)) < 200
    assert "\n" not in str(caught.value)


def test_the_deepest_value_is_accepted():
    assert json.loads(encode(nested(MAX_DEPTH))) == nested(MAX_DEPTH)
    row = None
    for _ in range(MAX_DEPTH):
        row = collections.OrderedDict(a=row)
    assert json.loads(encode(row)) == row


def test_a_cycle_is_refused_but_sharing_is_not():
    shared = [b""]
    assert encode([shared, shared]) == b'[[""],[""]]'
    cycle = {"a": []}
    cycle["a"] += [cycle, cycle]
    with pytest.raises(Unencodable, match=r'result\["a"\]\[0\] refers to a value that contains'):
        encode(cycle)


def test_pydantic_models_keep_the_forms_of_their_own_types():
    pydantic = pytest.importorskip("pydantic")
    Page = pydantic.create_model("Page", url=(pydantic.AnyUrl, ...))
    assert encode(Page(url="file:///a")) == b'{"url":"file:///a"}'


def trees(leaves, keys):
    return st.recursive(
        leaves,
        lambda x: st.lists(x, max_size=3) | st.dictionaries(keys, x, max_size=3),
        max_leaves=8,
    )


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
any_text = st.text(st.characters() | st.sampled_from('\ud800\udfff"\\'))


@quick
@given(trees(plain | st.text(), st.text()))
def test_plain_values_survive_and_both_paths_agree(value):
    assert json.loads(encode(value)) == value
    assert encode([value, b""]) == b"[" + encode(value) + b',""]'


@quick
@given(
    trees(
        any_text
        | st.floats()
        | st.binary()
        | st.decimals()
        | st.datetimes()
        | st.frozensets(st.integers() | any_text)
        | arrays.arrays(
            arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.datetime64_dtypes(),
            arrays.array_shapes(min_dims=0, max_side=2),
        ),
        any_text.map("k{}".format) | st.integers(),
    )
)
def test_a_strict_parser_accepts_every_view(value):
    msgspec.json.decode(encode(value))


def with_back_reference():
    parent = Row(Row("child"), LOCK)
    parent.name.lock = parent
    return parent


FIELDS = [
    (LOCK, "result"),
    ({"ok": [1], "a": Row("a", LOCK)}, 'result["a"].lock'),
    ([0, Point(1, lambda: 0)], "result[1].y"),
    ({7: Slotted(LOCK)}, "result[7].lock"),
    ({LOCK: 1}, "result"),
    ([json], "result[0]"),
    (with_back_reference(), "result.lock"),
    (DropsItsLock([(x for x in "")], LOCK), "result.name[0]"),
    (pd.DataFrame({"a": [1, LOCK]}), 'result["a"][1]'),
    (np.array([None, LOCK]), "result[1]"),
    (nested(5000), "result"),
]


@pytest.mark.parametrize(("value", "path"), FIELDS, ids=[path for _, path in FIELDS])
def test_unpicklable_field(value, path):
    assert unpicklable_field(value, "result") == path
