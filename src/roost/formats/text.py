"""A small text file as people save it: in UTF-8, or with the byte order mark of another UTF."""

import codecs
from pathlib import Path

from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB

MAX_TEXT_BYTES = MB

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode_text(data: bytes) -> str:
    """With plain newlines. Raises UnicodeError."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    """For files of settings, in which text that is not UTF-8 is at worst a comment's."""
    with path.open("rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise TooLarge(f"{path.name} is over the limit of {MAX_TEXT_BYTES // MB} MB")
    try:
        text = decode_text(data)
    except UnicodeError:
        text = decode_text(data.decode("cp1252", errors="replace").encode())
    if "\0" in text:
        raise InvalidInput(f"{path.name} is not text; save it as UTF-8")
    return text
