"""The forms in which programs commonly print a secret's value."""

import base64
import html
import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

# Shorter values turn up by chance, and hiding them would give them away.
MIN_HIDDEN_CHARS = 4
# A part of a value, or a value in base64, must be longer to be told from other text.
MIN_PART_CHARS = 6
# A long value is also looked for in pieces, since it may be printed wrapped or cut short.
PIECE_CHARS = 32
# Of lines and pieces, for one function. Each costs a pass over its output.
MAX_PARTS = 256

# What Python, JavaScript's two functions, and requests leave as it is in a URL.
_URL_SAFE = ("", "/", "!'()*", "!#$&'()*+,/:;=?@", "!#$%&'()*+,/:;=?@[]")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_URL_SAFE_BASE64 = str.maketrans("+/", "-_")


def masks_by_form(secrets: Mapping[str, str]) -> dict[bytes, bytes]:
    """Map each text that would give a secret away to what is shown in its place."""
    wholes: dict[str, str] = {}
    parts: dict[str, str] = {}
    # The shortest first, so that one long value does not use up the parts of all.
    for name, value in sorted(secrets.items(), key=lambda each: len(each[1])):
        passwords = [form for each in _URL_PASSWORD.findall(value)[:4] for form in _both(each)]
        for text in {value, value.strip(), *passwords}:
            if len(text) >= MIN_HIDDEN_CHARS:
                wholes |= dict.fromkeys(_whole_forms(text), name)
        for part in _parts(value):
            if len(parts) < MAX_PARTS and len(part) >= MIN_PART_CHARS:
                parts[part] = name
    return {
        form.encode(): f"[secret {name}]".encode()
        for form, name in (parts | wholes).items()
        if len(form) >= MIN_HIDDEN_CHARS
    }


def _both(password: str) -> tuple[str, str]:
    return password, unquote(password)


def _whole_forms(text: str) -> set[str]:
    escaped = _escaped(text)
    # A JSON log line that holds a repr, or an exception's repr that holds JSON.
    forms = escaped | {twice for each in escaped for twice in _escaped(each)}
    forms |= {write(text) for write in _OTHER_FORMS}
    in_urls = {quote_plus(text), *(quote(text, safe) for safe in _URL_SAFE)}
    forms |= in_urls | {re.sub("%..", lambda found: found[0].lower(), each) for each in in_urls}
    return forms | {quote(quote(text, ""), ""), *_in_base64(text.encode())}


def _escaped(text: str) -> set[str]:
    # `repr` escapes a ' only if the text around the value has a " too.
    reprs = (repr, ascii, lambda each: repr(each.encode())[1:])
    forms = {write(text)[1:-1] for write in reprs} | {write('"' + text)[2:-1] for write in reprs}
    return forms | {text, _json(text), json.dumps(text, ensure_ascii=False)[1:-1]}


def _json(text: str) -> str:
    return json.dumps(text)[1:-1]


_OTHER_FORMS: tuple[Callable[[str], str], ...] = (
    # JSON as PHP writes it, and as Go does.
    lambda text: _json(text).replace("/", "\\/"),
    lambda text: re.sub(
        "[<>&]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False)[1:-1]
    ),
    html.escape,
    lambda text: html.escape(text, quote=False),
    # Within quotes: in a shell, in SQL or YAML, and in CSV.
    lambda text: shlex.quote(" " + text)[2:-1],
    lambda text: text.replace("'", "''"),
    lambda text: text.replace('"', '""'),
    # Through a terminal.
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.encode().hex(),
    lambda text: text.encode().hex().upper(),
)


def _in_base64(data: bytes) -> Iterator[str]:
    """A secret in base64, alone and at any offset, as in an `Authorization: Basic` header."""
    forms = [base64.b64encode(data).decode()]
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        # Without the characters whose bits come in part from its neighbours.
        forms.append(encoded[(8 * offset + 5) // 6 : 8 * (offset + len(data)) // 6])
    for form in forms:
        if len(form) >= MIN_PART_CHARS:
            yield from (form, form.translate(_URL_SAFE_BASE64))


def _parts(value: str) -> Iterator[str]:
    """A secret's lines, which may be printed indented or behind prefixes, and their pieces."""
    lines = [line.strip() for line in value.splitlines()]
    if len(lines) > 1:
        for line in lines:
            yield from (line, _json(line), repr(line)[1:-1])
    for line in lines:
        if len(line) > 2 * PIECE_CHARS:
            yield from (line[at : at + PIECE_CHARS] for at in range(0, len(line), PIECE_CHARS)[:-1])
            yield line[-PIECE_CHARS:]
