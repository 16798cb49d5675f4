"""The framing of the SDK's requests, and the envelope around pickles."""

import pickle
import re
import sys
from pathlib import Path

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


@pytest.mark.parametrize("stamp", [b"", b"Python 3.99"])
def test_classes_that_moved_are_found_in_stored_values_and_another_pythons(stamp):
    moved = b"(cpathlib._local\nPosixPath\n(Va/b\ntRcre\nPatternError\nt."
    assert values.loads(b"RST\x01" + moved + stamp) == (Path("a/b"), re.error)


def test_what_only_another_python_has_is_refused_with_both_versions():
    here = "Python {}.{}".format(*sys.version_info)
    with pytest.raises(pickle.UnpicklingError, match=f"{here} .* Python 3.99 .*'later'"):
        values.loads(b"RST\x01clater\nThing\n.Python 3.99")


def test_a_reader_that_knows_of_no_stamp_opens_a_value():
    assert pickle.loads(values.dumps([1]).removeprefix(b"RST\x01")) == [1]
