"""Reads the content of a file as lines, as a whole text, or as JSON."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from roost.formats.sources import HEAD_BYTES, Source, Unrecognised, decompressed
from roost.formats.sources import blaming as blaming
from roost.formats.text import encoding_of, open_input
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB

T = TypeVar("T")

MAX_LINE_CHARS = 8 * MB
# Titles and comments may come before a table's header, within this many lines.
TOP_LINES = 30
# The memory that JSON takes goes by its values more than by its bytes, and most by its objects.
MAX_JSON_VALUES = 50_000_000
MAX_JSON_OBJECTS = 20_000_000

# Commas and spaces come last, since they also occur within cells.
_SEPARATORS = "\t;|, "
_WITHOUT_MARK = ("utf_8", "cp1252", "latin_1")
_SPACE = re.compile(r"[\s\ufeff]*")


class Document:
    """The text of a file in one encoding. Read it once, and only then look at its `notes`."""

    def __init__(self, source: Source) -> None:
        head = source.head
        if len(head) == HEAD_BYTES:
            # The sample must not end within a character.
            ends = (end for end in range(len(head), 0, -4) if head[end - 1] < 0x80)
            head = head[: next(ends, 0)]
        encoding = encoding_of(head)
        self.head = io.TextIOWrapper(io.BytesIO(head), encoding).read()
        self.notes: list[str] = []
        # Where the first megabyte is ASCII, the first text that is not tells the encoding.
        self._encoding = None if head.isascii() else "utf_8" if "utf" in encoding else encoding
        # Bytes that are not UTF-8 pass through the stream as they are, for `_decoded`.
        codec = encoding if "utf" in encoding else "utf_8"
        self._stream = io.TextIOWrapper(io.BufferedReader(source, MB), codec, "surrogateescape")
        if "\0" in self.head:
            raise Unrecognised("the file is not text; unpack it, or save it as CSV in UTF-8")
        if not self.head.strip():
            raise Unrecognised("the file is empty")
        self.is_json = bool(re.match(r'(```.*|//.*)?\s*(\{|\[\s*([\[\]{"\dn]|$))', self.head))

    def lines(self, max_lines: float = float("inf")) -> Iterator[str]:
        read_line = partial(self._stream.readline, MAX_LINE_CHARS)
        for number, line in enumerate(iter(read_line, ""), 1):
            if len(line) == MAX_LINE_CHARS or number > max_lines:
                limit = f"{max_lines:,} lines" if number > max_lines else "8 MB for a line"
                raise TooLarge(f"line {number:,}: the file is over the limit of {limit}")
            yield self._decoded(line)

    def text(self, limit_bytes: int) -> str:
        blocks = list(islice(iter(partial(self._stream.read, MB), ""), limit_bytes // MB + 1))
        if sum(map(len, blocks)) > limit_bytes:
            raise TooLarge(f"the content is over the limit of {limit_bytes // MB:,} MB")
        return "".join(map(self._decoded, blocks))

    def json_values(self, limit_bytes: int) -> Iterator[Any]:
        """Give the file's JSON values. JSON Lines is streamed, and other JSON is read whole."""
        is_lines = re.match(r"(\{.*\}[ \t]*\n){2}", self.head)
        texts = self._blocks_of_lines(limit_bytes) if is_lines else [(0, self.text(limit_bytes))]
        for lines_above, text in texts:
            _check_count(text, "{", MAX_JSON_OBJECTS, "objects")
            yield from json_values(text, lines_above)

    def _blocks_of_lines(self, limit_bytes: int) -> Iterator[tuple[int, str]]:
        lines_above = 0
        while block := self._stream.read(MB) + self._stream.readline(limit_bytes):
            yield lines_above, self._decoded(block)
            lines_above += block.count("\n")

    def _decoded(self, text: str) -> str:
        """Give a piece of the stream in the file's encoding, without DOS's end mark, Ctrl-Z."""
        if not text.isascii():
            data = text.encode(errors="surrogateescape")
            self._encoding = self._encoding or encoding_of(data, _WITHOUT_MARK)
            if "utf" not in self._encoding:
                _refuse_utf8(data)
                self.notes = ["The text is read as Windows-1252."]
            text = data.decode(self._encoding)
        return text.removesuffix("\x1a")


def _refuse_utf8(data: bytes) -> None:
    """Refuse Windows-1252 that has a cell in UTF-8, which decoding would garble."""
    for cell in re.split(rb'[\t;|,"\n]', data):
        with suppress(UnicodeDecodeError):
            if not (text := cell.decode()).isascii():
                raise InvalidInput(
                    f"{text[:40]!r} is in UTF-8, but other text is not, so the file mixes two "
                    "encodings; save all of it as UTF-8"
                )


class Line(NamedTuple):
    """One of the first lines of a file, split at its own separator, without empty last cells."""

    number: int
    cells: list[str]
    separator: str


def split_top(lines: Sequence[str]) -> list[Line]:
    """Split the lines that may be a table's header or first rows. A header may be a comment."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    found = []
    for number, line in enumerate(lines, 1):
        line = re.sub(r"^[#%] ", "", line.strip(" \n"))
        # A line without a separator is a title, or blank.
        with suppress(csv.Error):
            separator = sniffer.sniff(line[:500], _SEPARATORS).delimiter
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                found.append(Line(number, [cell.strip() for cell in cells], separator))
    return found


def read_json(path: Path, limit_bytes: int) -> object:
    """Read the one JSON value of a file, which may be compressed or a pipe."""
    with open_input(path) as file:
        document = Document(decompressed(file))
        text = document.text(limit_bytes)
    values = list(islice(json_values(text), 2)) if document.is_json else []
    if len(values) != 1:
        raise InvalidInput("it has several JSON values, not one" if values else "it is not JSON")
    return values[0]


def _check_count(text: str, marks: str, limit: int, what: str) -> None:
    if sum(map(text.count, marks)) > limit:
        raise TooLarge(f"the JSON is over the limit of {limit:,} {what} for one document")


def json_values(text: str, lines_above: int = 0) -> Iterator[Any]:
    """Give the text's one JSON value, or several that follow each other."""
    _check_count(text, ",[{", MAX_JSON_VALUES, "values")
    decoder = json.JSONDecoder()
    end = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        try:
            value, end = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise InvalidInput(
                f"line {lines_above + error.lineno:,}, column {error.colno:,}: "
                f"the JSON is broken or cut short ({error.msg})"
            ) from None
        except RecursionError:
            raise InvalidInput("the JSON nests too deeply: keep to 500 levels") from None
        except ValueError:
            raise InvalidInput("the JSON has a number of thousands of digits") from None
        yield value


def shaped(value: object, shape: type[T], what: str) -> T:
    """Convert JSON to a type. Numbers may be in quotes, as Protocol Buffers write large ones."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"this is not valid as {what}: {error}") from None


def versioned(value: object, name: str, newest: int, shape: type[T], what: str) -> T:
    """Convert the JSON of one of Roost's own files, whose `format` must be `name`."""
    if not isinstance(value, dict) or value.get("format") != name:
        raise InvalidInput(f"this is not {what}")
    if (version := value.get("version")) not in range(1, newest + 1):
        raise InvalidInput(f"it has version {version!r:.20}, and this Roost reads up to {newest}")
    return shaped(value, shape, what)
