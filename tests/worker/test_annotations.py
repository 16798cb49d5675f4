"""Arguments checked against annotations, and the schemas that say the same."""

import functools
import json
import random
import sys
import typing
from collections import abc, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import pydantic
import pytest
from jsonschema import Draft202012Validator
from typing_extensions import TypeAliasType

from roost.wire import values
from roost.wire.plain import dumps_plain
from roost.wire.workers.protocol import BYTES, JSON, PICKLE, PLAIN
from roost.worker.annotations.definitions import Definitions
from roost.worker.annotations.parameters import Parameters
from roost.worker.arguments import ArgumentDecoder, BadArguments
from worker import annotated as a

DAY, TEXT = date(2030, 1, 31), "2030-01-31"
ID = "12345678-1234-5678-1234-567812345678"
Days = TypeAliasType("Days", "date | list[Days]")
Pair = TypeAliasType("Pair", tuple[a.T, a.T], type_params=(a.T,))

FITTING = [
    (int, 3.0, 3),
    (float, 3, 3.0),
    (bool, True, True),
    (None, None, None),
    (bytes, "aGk=", b"hi"),
    (date, TEXT, DAY),
    (datetime, "2030-01-31T08:00:00Z", datetime(2030, 1, 31, 8, tzinfo=UTC)),
    (time, "08:00:00Z", time(8, tzinfo=UTC)),
    (timedelta, 1.5, timedelta(seconds=1.5)),
    (Path, "a/b", Path("a/b")),
    (UUID, ID, UUID(ID)),
    (Decimal, 0.1, Decimal("0.1")),
    (a.Color, "red", a.Color.RED),
    (a.UserId, 7, 7),
    (Literal["a", 1, None, a.Color.RED], "red", a.Color.RED),
    (Annotated[date, "a note"], TEXT, DAY),
    (list[float], [1, 2.5], [1.0, 2.5]),
    (typing.List["date"], [TEXT], [DAY]),  # noqa: UP006
    (abc.Sequence[Path], ["a"], [Path("a")]),
    (deque[int], [1], deque([1])),
    (frozenset[int], [1, 1], frozenset({1})),
    (tuple, [1, "a"], (1, "a")),
    (tuple[()], [], ()),
    (tuple[date, ...], [TEXT], (DAY,)),
    (tuple[int, date], [1, TEXT], (1, DAY)),
    (dict[int, date], {"1": TEXT}, {1: DAY}),
    (dict[a.Level, int], {"2": 1}, {a.Level.HIGH: 1}),
    (abc.Mapping[date, int], {TEXT: 1}, {DAY: 1}),
    (date | None, None, None),
    (date | str, TEXT, TEXT),
    (float | int, 1, 1),
    (date | datetime, "2030-01-31T08:00:00Z", datetime(2030, 1, 31, 8, tzinfo=UTC)),
    (a.Json, {"a": [1, {"b": "c"}]}, {"a": [1, {"b": "c"}]}),
    (Days, [TEXT, [TEXT]], [DAY, [DAY]]),
    (Pair[date], [TEXT, TEXT], (DAY, DAY)),
    (a.Options, {"day": TEXT, "more": 1}, {"day": DAY, "more": 1}),
    (a.Point, [1], a.Point(1.0)),
    (a.Point, {"x": 1, "y": 2}, a.Point(1.0, 2.0)),
    (
        a.Order,
        {"items": [{"price": "2"}], "date": None, "tags": ["a"], "scale": 2, "total": "0"},
        a.Order([a.Item(Decimal(2))], None, {"a"}, 2),
    ),
    (a.Tree, {"children": [{"children": []}]}, a.Tree([a.Tree([])])),
    (a.Page[date], {"rows": [], "next": {"rows": [TEXT]}}, a.Page([], a.Page([DAY]))),
    (a.Cat | a.Dog, {"kind": "dog", "born": TEXT}, a.Dog(DAY, "dog")),
    (a.Sample, {"tensors": [[1]], "day": TEXT}, a.Sample([[1]], DAY)),
    (list[a.User], [{"fullName": "Ann", "born": TEXT}], [a.User(fullName="Ann", born=DAY)]),
    (a.Bounded, {"size": 1}, a.Bounded(1)),
    (a.Legacy, {"days": [TEXT]}, a.Legacy(days=[DAY])),
    (pydantic.PositiveInt, 1, 1),
    (pydantic.SecretStr, "abc", pydantic.SecretStr("abc")),
    ("Missing | date", TEXT, DAY),
    *(
        (unchecked, [1], [1])
        for unchecked in (
            Any,
            object,
            a.T,
            abc.Callable[..., int],
            "no.such[name]",
            "a b",
            5,
            [int],
        )
    ),
]
SECRET = "hunter2-hunter2"
MISFITS = [
    (int, SECRET, "x: expected an integer, got a string"),
    (int, True, "x: expected an integer, got a boolean"),
    (int, 1.5, "x: expected an integer, got another number"),
    (float, 10**400, "x: expected a number, got another number"),
    (str, 1, "x: expected a string, got a number"),
    (Literal[1], True, "x: expected 1, got a boolean"),
    (date | None, SECRET, "x: expected an ISO 8601 date, got another string"),
    (int | None, [], "x: expected an integer or null, got an array"),
    (bytes, SECRET, "x: expected Base64, got another string"),
    (Decimal, "NaN", "x: expected a decimal number, got another string"),
    (a.Color, SECRET, 'x: expected "red" or "green", got another string'),
    (list[str], SECRET, "x: expected an array, got a string"),
    (set, [[]], "x: expected items that a set can hold, got arrays or objects"),
    (tuple[int, int], [1], "x: expected an array of 2, got one of 1"),
    (dict[str, int], {"a": None}, 'x["a"]: expected an integer, got null'),
    (dict[int, int], {SECRET: 1}, "x: expected an integer as each key, got another key"),
    (a.Options, {}, "x.day: expected an ISO 8601 date, but it is missing"),
    (a.Item, {"price": 1, "cuont": 2}, "x.cuont: unknown name; expected price or count"),
    (
        a.Order,
        {"items": [{"price": 1}, {"price": {}}]},
        "x.items[1].price: expected a decimal number, got an object",
    ),
    (a.Cat | a.Dog, {"born": 1, "kind": "dog"}, "x.born: expected an ISO 8601 date, got a number"),
    (a.Cat | a.Dog, {"kind": SECRET}, 'x.kind: expected "cat" or "dog", got another string'),
    (
        a.Account,
        {"pin": SECRET},
        "x: Account refused it: invalid literal for int() with base 10: '…",
    ),
    (a.User, {}, "x.fullName: expected a value, but it is missing"),
    (
        a.User,
        {"fullName": "Ann", "friends": [{"fullName": f"a\n{SECRET}"}]},
        "x.friends[0].fullName: Value error, a name has one line, unlike '… (got a string)",
    ),
    (a.Card | a.Voucher, {"kind": "voucher"}, "x.code: expected a value, but it is missing"),
    (a.Card | a.Voucher, {"kind": SECRET}, "x.kind: expected 'card' or 'voucher', got a string"),
    (a.Legacy, {"days": [SECRET]}, "x.days[0]: invalid date format (got a string)"),
    (pydantic.PositiveInt, 0, "x: Input should be greater than 0 (got a number)"),
]


def taking(annotation):
    def function(x): ...

    function.__annotations__["x"] = annotation
    return function


def decode(function, per_item=False, /, **given):
    return ArgumentDecoder(function, per_item).decode(JSON, json.dumps(given).encode())[1]


def refusal(function, encoding, data):
    with pytest.raises(BadArguments) as raised:
        ArgumentDecoder(function).decode(encoding, data)
    return str(raised.value)


def validator_of(function):
    definitions = Definitions()
    schema = Parameters(function).keywords.schema(definitions)
    for each in (schema, *definitions.schemas.values()):
        Draft202012Validator.check_schema(each)
    return Draft202012Validator(
        schema | {"components": {"schemas": definitions.schemas}},
        format_checker=Draft202012Validator.FORMAT_CHECKER,
    )


@pytest.mark.parametrize(("annotation", "given", "expected"), FITTING, ids=lambda x: str(x)[:30])
def test_a_value_is_converted_and_fits_the_schema(annotation, given, expected):
    found = decode(taking(annotation), x=given)["x"]
    assert (found, repr(found)) == (expected, repr(expected))
    validator_of(taking(annotation)).validate({"x": given})


@pytest.mark.parametrize(("annotation", "given", "message"), MISFITS, ids=lambda x: str(x)[:30])
def test_a_mismatch_names_the_field_and_not_the_value(annotation, given, message):
    assert refusal(taking(annotation), JSON, json.dumps({"x": given}).encode()) == message


def mutated(value, rng):
    """`value`, with one part changed, added or taken out."""
    other = rng.choice([None, True, 0, 2.0, -1.5, "", "red", "1", TEXT, ID, [], [1], {}, {"a": 1}])
    if not isinstance(value, list | dict) or not value or rng.random() < 0.1:
        return other
    changed = value.copy()
    place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    match rng.randrange(5):
        case 0:
            del changed[place]
        case 1 if isinstance(value, dict):
            changed[rng.choice(["1", "x", "count", "limit", TEXT])] = other
        case 1:
            changed.append(other)
        case _:
            changed[place] = mutated(value[place], rng)
    return changed


def test_the_schema_and_the_converter_agree_on_generated_values():
    rng, verdicts = random.Random(0), set()
    for annotation, given, _ in FITTING:
        decoder, validator = ArgumentDecoder(taking(annotation)), validator_of(taking(annotation))
        # ISO 8601 has more forms than the schema's formats, and pydantic has its own lax rules.
        is_lax = any(word in str(annotation) for word in ("time", "Legacy", "Bounded", "Gt"))
        for _ in range(60):
            arguments = {"x": mutated(given, rng)}
            try:
                fits = bool(decoder.decode(JSON, json.dumps(arguments).encode()))
            except BadArguments:
                fits = False
            verdicts.add(fits)
            assert fits == validator.is_valid(arguments) or (fits and is_lax), (
                annotation,
                arguments,
            )
    assert verdicts == {True, False}


def test_missing_and_unknown_arguments_are_mismatches():
    def function(day: date, limit: int = None, *, note=""): ...  # noqa: RUF013

    assert decode(function, day=TEXT, limit=None) == {"day": DAY, "limit": None}
    assert refusal(function, JSON, b"{}") == "day: expected an ISO 8601 date, but it is missing"
    assert (
        refusal(function, JSON, b'{"dya": 1}') == "dya: unknown name; expected day, limit or note"
    )
    assert "only by position" in refusal(lambda x, /: None, JSON, b'{"x": 1}')


def test_one_unresolvable_annotation_leaves_the_others_checked():
    def function(model: "Missing", day: "date"): ...  # noqa: F821

    assert decode(function, model=[], day=TEXT) == {"model": [], "day": DAY}


def test_positional_and_variable_arguments_are_checked():
    def function(first: Path, /, second: float, *days: date, **paths: Path): ...

    data = dumps_plain(("a", 1, TEXT), {"first": "b"})
    args, kwargs = ArgumentDecoder(function).decode(PLAIN, data)
    assert (args, kwargs) == ([Path("a"), 1.0, DAY], {"first": Path("b")})
    assert refusal(function, PLAIN, dumps_plain(("a", 1, TEXT, 2), {})).startswith("days[1]: ")
    assert "given both" in refusal(function, PLAIN, dumps_plain(("a", 1), {"second": 2}))


def test_keyword_arguments_may_be_those_of_a_typed_dict():
    def function(**options: typing.Unpack[a.Options]): ...

    assert decode(function, day=TEXT) == {"day": DAY}
    assert refusal(function, JSON, b"{}").startswith("day: ")


def test_a_raw_body_must_have_a_parameter_that_takes_bytes():
    for annotation in (bytes, str | bytes, Any):
        assert ArgumentDecoder(taking(annotation)).decode(BYTES, b"\xff") == ([b"\xff"], {})
    assert refusal(taking(int), BYTES, b"1") == "x: expected an integer, got raw bytes"
    assert refusal(lambda: None, BYTES, b"1").endswith("got raw bytes")
    assert refusal(lambda x, y: None, BYTES, b"1") == "y: expected a value, but it is missing"


def test_pickled_arguments_are_left_alone():
    data = values.dumps((("a", "b"), {"c": 1}))
    assert ArgumentDecoder(taking(int)).decode(PICKLE, data) == (("a", "b"), {"c": 1})


def test_a_decorator_decides_which_arguments_there_are():
    def inner(connection, day: date): ...

    supplying = functools.wraps(inner)(lambda *args, **kwargs: None)
    taking_more = functools.wraps(inner)(lambda token, **kwargs: None)
    for function in (supplying, functools.cache(inner), functools.partial(inner, None)):
        assert decode(function, day=TEXT) == {"day": DAY}
    assert decode(taking_more, token=1, day=TEXT) == {"token": 1, "day": DAY}
    assert refusal(taking_more, JSON, b"{}").startswith("token: ")


def test_a_callable_object_is_checked():
    class Model:
        def __call__(self, day: "date"): ...

    assert decode(Model(), day=TEXT) == decode(Model().__call__, day=TEXT) == {"day": DAY}


def test_an_item_of_a_batch_is_checked_against_the_element_type():
    def function(day: list[date], scale: abc.Sequence[float] | None, rest: list, odd: int): ...

    given = {"day": TEXT, "scale": None, "rest": 1, "odd": "a"}
    assert decode(function, True, **given) == given | {"day": DAY}
    with pytest.raises(BadArguments, match="day: expected an ISO 8601 date, got an array"):
        decode(function, True, **given | {"day": [TEXT]})


def test_depth_is_bounded_and_recursive_unions_are_not_tried_again():
    def nested(depth, leaf):
        return {"left": nested(depth - 1, leaf), "times": 2} if depth else leaf

    function = taking(a.Sum | a.Product)
    assert type(decode(function, x=nested(100, 1))["x"]) is a.Product
    with pytest.raises(BadArguments, match=r"x\.left\.left.*got null"):
        decode(function, x=nested(100, None))
    with pytest.raises(BadArguments, match="nested too deeply"):
        decode(function, x=nested(101, 1))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_the_syntax_of_type_parameters():
    names = {"date": date}
    exec("type Tree[T] = T | list[Tree[T]]\ndef f[U](x: Tree[date], y: U): ...", names)
    assert decode(names["f"], x=[[TEXT]], y=1) == {"x": [[DAY]], "y": 1}


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs deferred annotations")
def test_deferred_annotations_may_name_what_is_not_defined():
    @dataclass
    class Dated:
        day: date
        rest: list[Missing]  # noqa: F821

    class Typed(typing.TypedDict):
        day: date
        rest: Missing  # noqa: F821

    class Named(typing.NamedTuple):
        day: date
        rest: Missing  # noqa: F821

    def function(dated: Dated, typed: Typed, named: Named, rest: Missing): ...  # noqa: F821

    given = {"day": TEXT, "rest": [1]}
    found = decode(function, dated=given, typed=given, named=given, rest=1)
    assert found["dated"].day == found["typed"]["day"] == found["named"].day == DAY
