"""Types as users write them, with every annotation kept as text."""

from __future__ import annotations

import enum
from dataclasses import InitVar, dataclass, field
from datetime import date
from decimal import Decimal
from typing import (
    TYPE_CHECKING,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Self,
    TypedDict,
    TypeVar,
    Union,
)

import pydantic
from pydantic import v1

if TYPE_CHECKING:
    import torch

T = TypeVar("T")
UserId = NewType("UserId", int)
Json = Union[int, str, list["Json"], dict[str, "Json"]]  # noqa: UP007


class Color(enum.Enum):
    RED = "red"
    GREEN = "green"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


@dataclass(frozen=True)
class Item:
    price: Decimal
    count: int = 1


@dataclass
class Order:
    kinds: ClassVar[int] = 0
    items: list[Item]
    date: date = None
    tags: set[str] = field(default_factory=set)
    total: Decimal = field(init=False)
    scale: InitVar[int] = 1

    def __post_init__(self, scale):
        self.total = scale * sum(each.price * each.count for each in self.items)


@dataclass
class Account:
    pin: str

    def __post_init__(self):
        int(self.pin)


@dataclass
class Tree:
    children: list[Self]


@dataclass
class Page(Generic[T]):
    rows: list[T]
    next: Page[T] | None = None


@dataclass
class Sum:
    left: Sum | Product | int
    plus: int


@dataclass
class Product:
    left: Sum | Product | int
    times: int


@dataclass
class Cat:
    lives: int
    kind: Literal["cat"]


@dataclass
class Dog:
    born: date
    kind: Literal["dog"]


@dataclass
class Sample:
    tensors: list[torch.Tensor]
    day: date


class Options(TypedDict):
    day: date
    limit: NotRequired[int]


class Point(NamedTuple):
    x: float
    y: float = 0.0


class User(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)

    full_name: str = pydantic.Field(alias="fullName")
    born: date | None = None
    friends: list[User] = []
    key: str = "default-from-the-environment"

    @pydantic.field_validator("full_name")
    @classmethod
    def is_one_line(cls, name):
        if "\n" in name:
            raise ValueError(f"a name has one line, unlike {name!r}")
        return name


class Card(pydantic.BaseModel):
    number: str
    kind: Literal["card"]


class Voucher(pydantic.BaseModel):
    code: int
    kind: Literal["voucher"]


@pydantic.dataclasses.dataclass
class Bounded:
    size: int = pydantic.Field(gt=0)


class Legacy(v1.BaseModel):
    days: list[date]
