"""What the types of replies are built from."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, TypedDict, cast, get_type_hints

from msgspec import Meta


def doc(description: str) -> Meta:
    return Meta(description=description)


def stated(**keywords: object) -> Meta:
    """JSON Schema keywords that only go in the document, since other code does the checking."""
    return Meta(extra_json_schema=keywords)


def object_of(source: type, name: str, without: Collection[str] = (), **changes: object) -> Any:
    """The type of a JSON object that has the fields of a dataclass or a named tuple.

    A change that is text describes that field. Any other gives the type of a new or changed field.
    """
    hints = {key: hint for key, hint in get_type_hints(source).items() if key not in without}
    for key, change in changes.items():
        hints[key] = Annotated[hints[key], doc(change)] if isinstance(change, str) else change
    return cast(Any, TypedDict)(name, hints)


UNSTABLE = Meta(description="It may change in any release.", extra_json_schema={"x-unstable": True})

Id = Annotated[
    str, Meta(pattern="^[0-7][0-9a-f]{15}$", description="A call's id. Ids rise with time.")
]
Instant = Annotated[datetime, Meta(tz=True)]
FunctionName = Annotated[str, doc("APP.FUNCTION")]
