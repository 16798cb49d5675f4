"""What the SDK measures of a call's arguments, and how that reaches the scheduler."""

from pathlib import Path
from random import Random

import numpy as np
import pytest

from roost.model.calls import Part, Payload
from roost.model.limits import INLINE_ARGUMENT_BYTES
from roost.sdk.calls.measuring import with_features
from roost.wire import features, inputs, values


def encoded(*args, **kwargs):
    data = with_features(values.dumps((args, kwargs)), args, kwargs)
    return Payload("pickle", len(data), data)


def measured(*args, **kwargs):
    found = features.read(encoded(*args, **kwargs))
    del found[features.TOTAL_BYTES]
    return found


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "a b\n.csv").write_bytes(b"x" * 1234)
    return path


def test_numbers_are_found_also_one_level_down():
    found = measured(3, (0.5, "a", [7]), range(0, 50, 5), rows=np.int64(9), about={"n": 2, "é": 1})
    assert found == {"0#": 3, "1.0#": 0.5, "2#": 10, "rows#": 9, "about.n#": 2}


def test_what_is_no_size_is_left_out(tmp_path):
    assert measured(True, -1, float("nan"), 10**400, None, "a.b", "a\0.b", tmp_path, []) == {}


def test_files_are_measured_by_name(file):
    found = measured(str(file), [file] * 20, job={"path": Path(file)})
    assert found == {"0@": 1234, "1@": 24680, "job.path@": 1234}
    assert features.describe("job.path@") == "the size of the files that job['path'] names"


def test_the_arguments_load_as_before_and_stay_small():
    assert values.loads(encoded(1, a=2.5).data) == ((1,), {"a": 2.5})
    for size in range(INLINE_ARGUMENT_BYTES - 80, INLINE_ARGUMENT_BYTES):
        bare = values.dumps(((1, bytes(size)), {}))
        assert encoded(1, bytes(size)).size_bytes <= max(len(bare), INLINE_ARGUMENT_BYTES)


def test_a_call_with_inputs_keeps_its_features_and_counts_their_size():
    data = inputs.pack(encoded(7), {1: Payload("pickle", 5000, b"", "ab")})
    bundle = Payload("pickle", len(data), data, parts=(Part("ab", 5000),))
    assert features.read(bundle) == {"0#": 7, "bytes": len(data) + 5000}


def test_damaged_features_are_passed_over():
    rng, good = Random(0), encoded(1, 2e9, n=3)
    for data in (good.data, inputs.pack(good, {})):
        for _ in range(2000):
            damaged = bytearray(data)
            damaged[rng.randrange(len(data))] = rng.choice(b"\n\xff-e9= n")
            found = features.read(good._replace(data=bytes(damaged)))
            assert all(0 <= value <= features.MAX_VALUE for value in found.values())
