"""Values and exceptions made from a seed, and a description that is equal if they are the same."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import json
import pathlib
import random
import subprocess
import urllib.error

Pair = collections.namedtuple("Pair", "left right")


class Colour(enum.IntEnum):
    RED = 1


class Name(str):
    pass


class Rows(list):
    pass


@dataclasses.dataclass
class Box:
    content: object


class Refused(Exception):
    def __init__(self, code, *, who):
        super().__init__(f"{who} got {code}")
        self.code = code


class Prefixed(KeyError):
    def __init__(self, text):
        super().__init__(f"missing: {text}")


class Slotted(Exception):
    __slots__ = ("given", "unset")

    def __init__(self, given):
        self.given = given


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: object


class Interned(Exception):
    def __new__(cls, first, second):
        return super().__new__(cls, first)

    def __init__(self, first, second):
        self.second = second


class Empty(Exception):
    def __len__(self):
        return 0


class Mixed(ValueError, ConnectionError):
    pass


class ServiceError(Exception):
    """As in botocore, it pickles as this class, whichever subclass it is of."""

    def __init__(self, response, operation):
        super().__init__(f"{operation} failed")
        self.response, self.operation = response, operation

    def __reduce__(self):
        return ServiceError, (self.response, self.operation)


class Throttled(ServiceError):
    pass


class Batch(ExceptionGroup):
    def __new__(cls, errors, number):
        return super().__new__(cls, f"batch {number}", errors)

    def __init__(self, errors, number):
        super().__init__(f"batch {number}", errors)
        self.number = number


ATOMS = [
    -(7**6000), None, True, 0, -1, 2**64, 0.0, -0.0, float("nan"), float("inf"), 1j, "", "é😀",
    "\udc80\ud800", "\0", "x" * 5000, b"", b"\xff" * 300, Colour.RED, Name("Ann"), range(3), ...,
    decimal.Decimal("1.10"), fractions.Fraction(1, 3), pathlib.PurePosixPath("a/b"), int, len,
    datetime.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=datetime.UTC),
]  # fmt: skip
_MAKERS = [
    list, tuple, Rows, collections.deque, Box, lambda items: Pair(items, None),
    lambda items: dict(enumerate(items)), lambda items: bytearray(len(items)),
    lambda items: collections.defaultdict(list, key=items), lambda items: {len(items)},
    lambda items: collections.OrderedDict(b=items, a=1),
]  # fmt: skip
_ERRORS = [
    ValueError, Slotted, Frozen, Empty, Prefixed,
    lambda value: KeyError(value, 2),
    lambda value: Refused(value, who="Ann"),
    lambda value: Interned(1, value),
    lambda value: Throttled({"Error": value}, "Get"),
    lambda value: Mixed("both"),
    lambda value: OSError(2, "No such file", "a", None, "b"),
    lambda value: BlockingIOError(11, "Try again", 5),
    lambda value: TimeoutError("no errno"),
    lambda value: UnicodeDecodeError("utf-8", b"a\xff", 1, 2, "invalid start byte"),
    lambda value: UnicodeEncodeError("ascii", "é", 0, 1, "not in range"),
    lambda value: SyntaxError("bad", ("f.py", 1, 2, "x =", 1, 3)),
    lambda value: ImportError("no", name="numpy", path="/lib"),
    lambda value: AttributeError("no", name="colour", obj=7),
    lambda value: NameError("no", name="colour"),
    lambda value: subprocess.CalledProcessError(1, ["ls"], output=value, stderr=b"err"),
    lambda value: subprocess.TimeoutExpired("ls", timeout=3),
    lambda value: json.JSONDecodeError("Expecting value", "{\n  x", 4),
    lambda value: urllib.error.URLError(ConnectionRefusedError(111, "refused")),
]  # fmt: skip
_FIELDS = (
    "args", "errno", "strerror", "filename", "filename2", "characters_written", "encoding",
    "object", "start", "end", "reason", "msg", "lineno", "offset", "text", "end_offset", "name",
    "path", "obj", "value", "code", "message", "exceptions", "given", "unset", "__context__",
    "__suppress_context__",
)  # fmt: skip


def value_of(seed):
    """Some of its parts occur twice, some hold themselves, and some are exceptions."""
    rng, made = random.Random(seed), []
    for _ in range(rng.randint(1, 12)):
        items = [rng.choice(rng.choice([ATOMS, made or ATOMS])) for _ in range(rng.randint(0, 4))]
        if rng.random() < 0.2:
            items.append(error_of(rng.random()))
        made.append(rng.choice(_MAKERS)(items))
        if type(made[-1]) is list and rng.random() < 0.5:
            made[-1].append(made[-1])
    return made


def error_of(seed):
    """With notes, causes, contexts and groups, of which some occur twice or refer back."""
    rng, made = random.Random(seed), []

    def value():
        # Not the first, which Python refuses to print, as some constructors would.
        atom = rng.choice(ATOMS[1:])
        return rng.choice([atom, [atom], {"key": (atom,)}, Box([atom])])

    for _ in range(rng.randint(1, 6)):
        if made and rng.random() < 0.3:
            members = rng.choices(made, k=rng.randint(1, 3))
            error = rng.choice([ExceptionGroup("several", members), Batch(members, 7)])
        else:
            error = rng.choice(_ERRORS)(value())
        links = [None, None, *made, StopIteration(value()), SystemExit(3), KeyboardInterrupt()]
        for link in ("__cause__", "__context__"):
            object.__setattr__(error, link, rng.choice(links))
        object.__setattr__(error, "__suppress_context__", rng.random() < 0.5)
        extra = {"__notes__": ["a note"], "detail": value(), "box": Box(error), "all": [*made]}
        vars(error).update(rng.sample(sorted(extra.items()), rng.randint(0, 3)))
        made.append(error)
    return made[-1]


def described(value, seen=None):
    """Types and contents, and which mutable parts are one object. Tracebacks are left out."""
    seen = {} if seen is None else seen
    kind = type(value)
    if kind.__name__ == "RemoteTraceback":
        return described(None)
    if isinstance(value, BaseException | Box | list | dict | collections.deque | bytearray | set):
        if id(value) in seen:
            return "again", seen[id(value)][0]
        seen[id(value)] = len(seen), value
    if isinstance(value, BaseException):
        parts = {name: getattr(value, name) for name in _FIELDS if hasattr(value, name)}
        parts |= {"__cause__": value.__cause__, "str": str(value), **vars(value)}
        return kind.__name__, [(name, described(parts[name], seen)) for name in sorted(parts)]
    if isinstance(value, Box):
        return "Box", described(value.content, seen)
    if isinstance(value, dict | list | tuple | collections.deque):
        items = value.items() if isinstance(value, dict) else value
        return kind.__name__, [described(item, seen) for item in items]
    return kind.__name__, hex(value) if kind is int else ascii(value)
