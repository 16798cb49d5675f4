"""The small JSON files in a home. Each says its `format`, which is checked before the rest."""

from pathlib import Path
from typing import TypeVar

import msgspec

from roost.host.files import write_private
from roost.model.errors import InvalidInput
from roost.sdk.connection.home import check_format

S = TypeVar("S", bound=msgspec.Struct)


def read_versioned(file: Path, kind: type[S], known_format: int, remedy: str) -> S | None:
    """Read such a file, or return None if there is none. `remedy` is advice for a damaged one."""
    try:
        document = msgspec.json.decode(file.read_bytes())
        check_format(str(file), document, known_format)
        return msgspec.convert(document, kind)
    except FileNotFoundError:
        return None
    except (msgspec.MsgspecError, UnicodeError):
        raise InvalidInput(f"{file} is damaged; {remedy}") from None


def write_versioned(file: Path, content: msgspec.Struct) -> None:
    write_private(file, msgspec.json.encode(content) + b"\n")
