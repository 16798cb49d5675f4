"""The framing of the SDK's requests, and the envelope around pickles."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.model.errors import InvalidInput
from roost.wire import frames, values


@given(st.lists(st.binary(max_size=300), max_size=8))
def test_parts_come_back_as_they_were(parts):
    assert frames.unpack(frames.pack(parts), 8) == parts


def test_the_layout_is_fixed():
    assert frames.pack([b"ab", b""]) == b"\x02\0\0\0ab\0\0\0\0"


@pytest.mark.parametrize("length", range(1, 9))
def test_a_body_that_is_cut_short_is_refused(length):
    with pytest.raises(InvalidInput, match="ends inside"):
        frames.unpack(frames.pack([b"hello"])[:length], 8)


def test_the_number_of_parts_is_bounded():
    with pytest.raises(InvalidInput, match="more than 2 frames"):
        frames.unpack(frames.pack([b""] * 3), 2)


def test_only_a_known_envelope_is_opened():
    assert values.loads(values.dumps({"a": (1, b"2")})) == {"a": (1, b"2")}
    with pytest.raises(InvalidInput, match="newer release"):
        values.loads(b"RST\x02" + pickle.dumps(1))
