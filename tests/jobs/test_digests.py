"""Equal inputs have equal digests, and others do not."""

import copy
import dataclasses
import datetime
import decimal
import pickle
import re
from collections import OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import roost
from roost.sdk.calls.digests import digest_of

ATOMS = st.none() | st.integers() | st.text(max_size=3) | st.binary(max_size=3)
VALUES = st.recursive(
    ATOMS | st.frozensets(ATOMS),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(ATOMS, inner),
    max_leaves=8,
)


@dataclasses.dataclass
class Order:
    tags: set


@given(VALUES, VALUES)
def test_digests_are_equal_just_when_values_are(one, other):
    assert digest_of(pickle.loads(pickle.dumps(one))) == digest_of(one)
    assert (digest_of(one) == digest_of(other)) == (one == other)


def test_how_a_value_lies_in_memory_does_not_count():
    shared, grid, loop = [1], np.arange(6).reshape(2, 3), []
    loop.append(loop)
    for one, other in (
        (Order({0, 8}), Order({8, 0})),
        ([shared, shared], [[1], [1]]),
        (defaultdict(int, a=1, b=2), defaultdict(int, b=2, a=1)),
        (grid, np.asfortranarray(grid)),
        (loop, copy.deepcopy(loop)),
        (pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"a": [1]}, [0]).assign(b=[2])),
        (pd.Series(["x", "y"]), pd.concat([pd.Series(["x"]), pd.Series(["y"], [1])])),
    ):
        assert digest_of(one) == digest_of(other)


def test_values_that_a_function_can_tell_apart_differ():
    values = [
        *(1, 1.0, True, "1", b"1", (1,), [1], {1}, decimal.Decimal(1), Path("1"), Path("2")),
        *(OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), Order({1}), Order({2}), len, max, Order),
        *(np.zeros(2), np.zeros((1, 2)), np.zeros(2, int), np.float32(1), np.float32(2)),
        *(pd.Series([1]), pd.Series([2]), pd.Series(["a"]), pd.Series(["b"])),
        *(pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]}), pd.DataFrame({"a": [1]}, [7])),
        *(re.compile("a"), re.compile("b"), datetime.date.min, datetime.date.max),
    ]
    assert len(set(map(digest_of, values))) == len(values)


def test_keys_and_jobs_work_inline():
    seen = []

    @roost.function
    def note(number):
        seen.append(roost.current_call().job_index)
        return number

    with roost.inline():
        assert list(note.map([7, 8], key="k")) == [7, 8]
        job = note.spawn_map([8, 7, 9], key="k")
        assert (job.wait(), list(job.results())) == ("succeeded", [8, 7, 9])
        assert note.options(key="one").remote(1) == note.options(key="one").remote(1)
    assert seen == [0, 1, 2, None]
