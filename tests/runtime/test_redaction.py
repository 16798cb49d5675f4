"""The forms of a secret that are masked, and that no way of cutting a stream changes that."""

import base64
import csv
import html
import io
import json
import pprint
import re
import shlex
import textwrap
from urllib.parse import quote, quote_plus

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from roost.invoker.workers.logs.redaction import Redactor, StreamRedactor

VALUE = "Tr0ub4 \"d'or\\é/<&>+😀=Zq9"


def in_csv(value):
    csv.writer(file := io.StringIO()).writerow([value])
    return file.getvalue()


@pytest.mark.parametrize(
    "write",
    [
        str, repr, ascii, json.dumps, quote, quote_plus, html.escape, shlex.quote, in_csv,
        lambda value: repr(value.encode()),
        lambda value: json.dumps(value, ensure_ascii=False),
        lambda value: json.dumps(json.dumps({"key": value})),
        lambda value: json.dumps(repr(value)),
        lambda value: repr(json.dumps(value).encode()),
        lambda value: quote(quote(value, ""), ""),
        lambda value: value.encode().hex(),
        lambda value: base64.b64encode(value.encode()).decode(),
        lambda value: base64.urlsafe_b64encode(f"u:{value}".encode()).decode(),
        lambda value: base64.b64encode(f"app:{value}, and".encode()).decode()[4:-6],
        lambda value: yaml.dump(value, allow_unicode=True, default_style="'"),
    ],
)  # fmt: skip
def test_common_forms_are_masked(write):
    before, mask, after = Redactor({"KEY": VALUE}).text(write(VALUE)).partition("[secret KEY]")
    assert mask and len(before) <= len('"{\\"key\\": \\"') and len(after) <= 4


@pytest.mark.parametrize(
    "write",
    [
        pprint.pformat,
        lambda value: textwrap.indent(value, "12:00 INFO "),
        lambda value: value.replace("\n", "\r\n"),
        lambda value: value.splitlines()[2],
    ],
)
def test_each_line_of_a_value_is_masked(write):
    value = "-----BEGIN KEY-----\n" + "".join(f"Zq9{n}abcdefghijklmnop\n" for n in range(9))
    assert "Zq9" not in Redactor({"KEY": value}).text(write(value))


@pytest.mark.parametrize("width", [1, 30, 50])
@pytest.mark.parametrize("hold", [str, str.encode, lambda value: {"key": [f"it is {value}."]}])
def test_a_value_that_pprint_wraps_is_masked_whole_and_in_a_stream(hold, width):
    value = "Zq Zq9 Zq'8 Zq777 Zq6 Zq55555 Zq4  Zq3 Zq22 Zq1 Zq0000 Zq"
    redactor, printed = Redactor({"KEY": value}), pprint.pformat(hold(value), width=width)
    masked = redactor.text(printed)
    assert "\n" in printed and not set("Zq") & set(masked) and masked.count("[secret KEY]") == 1
    stream = StreamRedactor(redactor)
    shown = b"".join(stream.feed(bytes([byte])) for byte in printed.encode())
    assert (shown + stream.release(only_harmless=False)).decode() == masked


def test_a_urls_password_and_most_of_a_cut_value_are_masked_but_not_its_other_words():
    token = "".join(f"{n:03}x" for n in range(100))
    redactor = Redactor({"URL": "postgresql://app:p%40ssword@db/shop", "TOKEN": token, "PIN": "12"})
    assert redactor.text("postgresql app p@ssword 12") == "postgresql app [secret URL] 12"
    assert redactor.text(f"{token[:194]}...") == "[secret TOKEN]04..."


@given(st.lists(st.sampled_from(["ab", "abca", "c", "\n", "abc\n", "é"])), st.data())
def test_a_stream_hides_the_same_however_it_is_cut(words, data):
    redactor = Redactor({"A": "abca", "B": "ababc\nabé"})
    stream, rest, shown = StreamRedactor(redactor), "".join(words).encode(), b""
    while rest:
        size = data.draw(st.integers(1, len(rest)))
        shown, rest = shown + stream.feed(rest[:size]), rest[size:]
    shown += stream.release(only_harmless=False)
    # Repeats of one secret may share a mask.
    masks = re.compile(r"(\[secret .\])+")
    assert masks.sub("*", shown.decode()) == masks.sub("*", redactor.text("".join(words)))


def test_the_rest_of_a_secret_is_masked_after_its_first_bytes_were_let_go():
    stream = StreamRedactor(Redactor({"KEY": "hunter2"}))
    assert stream.feed(b"a hu") + stream.release(only_harmless=True) == b"a hu"
    assert stream.feed(b"nt") + stream.release(only_harmless=True) == b""
    assert stream.feed(b"er2\n") == b"[secret KEY]\n"
