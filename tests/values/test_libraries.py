"""NumPy, pandas, Arrow, Polars and torch values are mapped, and equal their plain pickles."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from roost.model.limits import KB, MB
from roost.sdk.calls.aliasing import Contents
from roost.wire import large_values, values
from values.rig import Rig

pytestmark = pytest.mark.long

ROWS = 300_000
NUMBERS = np.arange(ROWS) % 1000
TIMES = NUMBERS.astype("M8[s]")
TEXTS = pa.array(NUMBERS).cast(pa.string())


class Carried:
    """A value as it arrives, beside what a plain pickle gives."""

    def __init__(self, value):
        self.data = bytearray(bytes(large_values.dumps(value)))
        self.value = large_values.loads(self.data)
        self.plain = pickle.loads(pickle.dumps(value, 5))
        assert type(self.value) is type(self.plain)

    @property
    def is_out_of_band(self):
        pickle_bytes = int.from_bytes(self.data[8:16], "little")
        return self.data.startswith(large_values.HEADER) and pickle_bytes < 64 * KB

    def holds(self, address):
        return 0 <= address - np.frombuffer(self.data, "u1").ctypes.data < len(self.data)


def cases(**named):
    return pytest.mark.parametrize("make", named.values(), ids=named)


def overlap(one, other):
    first, second = Contents(), Contents()
    large_values.dumps(one, first.objects.append)
    large_values.dumps(other, second.objects.append)
    return first.overlaps(second)


def read_only(array):
    array.flags.writeable = False
    return array


def assert_same_array(carried):
    one, other = carried.value, carried.plain
    assert (one.dtype, one.shape, one.strides) == (other.dtype, other.shape, other.strides)
    assert one.flags.writeable == other.flags.writeable and (one == other).all()


@cases(
    times=lambda: TIMES,
    durations=lambda: NUMBERS.astype("m8[ms]"),
    read_only_times=lambda: read_only(TIMES.copy()),
    fortran_times=lambda: TIMES.reshape(500, -1).T,
    transposed_times=lambda: TIMES.reshape(50, 60, -1).transpose(1, 0, 2),
    records_with_times=lambda: np.ones(ROWS, "f8,M8[s]"),
    every_other=lambda: NUMBERS[::2],
    backwards=lambda: NUMBERS[::-1],
    columns=lambda: read_only(NUMBERS.reshape(500, -1)[:, :300]),
    fortran_rows=lambda: NUMBERS.reshape(500, -1).T[:300],
    broadcast=lambda: np.broadcast_to(np.arange(500), (500, 500)),
    texts=lambda: NUMBERS.astype("U3")[::2],
    read_only=lambda: read_only(NUMBERS.copy()),
)
def test_a_numpy_array_is_mapped(make):
    assert_same_array(carried := Carried(make()))
    assert carried.holds(carried.value.ctypes.data)


@cases(
    masked=lambda: np.ma.array(TIMES, mask=NUMBERS > 5),
    big_endian=lambda: NUMBERS.astype(">f8")[::2],
    objects=lambda: NUMBERS.astype(object)[::2],
    transposed=lambda: NUMBERS.reshape(50, 60, -1).transpose(1, 0, 2),
)
def test_other_numpy_arrays_are_left_to_numpy(make):
    assert_same_array(Carried(make()))


PANDAS_COLUMNS = cases(
    times=lambda: TIMES,
    zoned=lambda: pd.to_datetime(TIMES, utc=True).tz_convert("Europe/Paris"),
    periods=lambda: pd.to_datetime(TIMES).to_period("D"),
    nullable=lambda: pd.array(NUMBERS, "Int64"),
    categorical=lambda: pd.Categorical(NUMBERS),
    texts=lambda: TEXTS.to_pandas(),
    arrow=lambda: pd.array(NUMBERS, "int64[pyarrow]"),
)


@PANDAS_COLUMNS
def test_a_pandas_column_is_mapped_and_can_be_written_to(make):
    carried = Carried(pd.DataFrame({"a": make()}))
    assert carried.is_out_of_band and carried.value.equals(carried.plain)
    carried.value.loc[0, "a"] = carried.value.loc[1, "a"]
    assert carried.value["a"][0] == carried.plain["a"][1]


@PANDAS_COLUMNS
def test_unrelated_pandas_frames_have_nothing_in_common(make):
    one, other = (pd.DataFrame({"a": make()}, copy=True) for _ in range(2))
    assert not overlap(one, other) and not overlap(one, one.iloc[:5])
    assert overlap(one, [one])


def test_missing_values_are_not_something_in_common():
    assert not overlap(*(pd.Series([pd.NA, pd.NaT, np.True_], dtype=object) for _ in range(2)))


def arrow_table():
    columns = {
        "numbers": pa.array(NUMBERS, mask=NUMBERS == 7),
        "texts": TEXTS,
        "lists": pa.ListArray.from_arrays(np.arange(ROWS + 1), NUMBERS),
        "records": pa.StructArray.from_arrays([NUMBERS, TEXTS], ["a", "b"]),
        "categories": TEXTS.dictionary_encode(),
        "tensors": pa.FixedShapeTensorArray.from_numpy_ndarray(NUMBERS.reshape(-1, 1, 1)),
    }
    return pa.table(columns, metadata={"source": "test"})


ARROW_VALUES = cases(
    table=arrow_table,
    batch=lambda: arrow_table().to_batches()[0],
    chunked=lambda: pa.chunked_array([TEXTS, TEXTS]),
    array=lambda: pa.array(NUMBERS),
)


@ARROW_VALUES
def test_an_arrow_value_is_mapped_and_a_slice_leaves_the_rest_behind(make):
    whole = Carried(value := make())
    assert whole.is_out_of_band and whole.value.equals(value)
    piece = Carried(value.slice(1003, 10))
    assert len(piece.data) < 32 * KB and piece.value.equals(piece.plain)
    assert not overlap(value, make()) and not overlap(value, value.slice(5, 5))


def test_batches_cut_from_one_table_do_not_each_carry_all_of_it():
    table = arrow_table()
    carried = Carried(pa.Table.from_batches(table.to_batches(ROWS // 4)))
    assert carried.value.equals(table, check_metadata=True)
    assert len(carried.data) < 1.1 * table.nbytes
    whole = Carried(table)
    assert whole.holds(whole.value["texts"].chunk(0).buffers()[-1].address)


def polars_frame():
    number, text = pl.col("number"), pl.col("number").cast(pl.String)
    return pl.DataFrame({"number": NUMBERS}).with_columns(
        ascending=number.sort(),
        descending=number.sort(descending=True),
        nullable=pl.when(number > 5).then(number),
        text=text + " is longer than a view",
        category=text.cast(pl.Categorical),
        choice=(number % 2).cast(pl.String).cast(pl.Enum(["1", "0"])),
        time=number.cast(pl.Datetime("ms", "Europe/Paris")),
        money=number.cast(pl.Decimal(20, 2)),
        record=pl.struct(number, text.alias("text")),
    )


def assert_same_polars(carried):
    one, other = (pl.DataFrame(each) for each in (carried.value, carried.plain))
    assert (one.schema, one.flags) == (other.schema, other.flags)
    assert one.n_chunks("all") == other.n_chunks("all") and one.equals(other)


@cases(
    frame=polars_frame, series=lambda: pl.Series("a", NUMBERS), unnamed=lambda: pl.Series(NUMBERS)
)
def test_a_polars_value_is_mapped_and_can_be_written_to(make):
    assert_same_polars(carried := Carried(value := make()))
    series = carried.value if type(value) is pl.Series else carried.value.to_series()
    assert type(value) is pl.DataFrame or series.name == value.name
    assert carried.holds(series[:5].to_numpy().ctypes.data)
    series[0] = -1
    assert series[0] == -1


@cases(
    wide_integers=lambda: pl.Series("a", NUMBERS).cast(pl.Int128),
    lists=lambda: pl.Series("a", NUMBERS).reshape((-1, 4)).arr.to_list(),
)
def test_what_arrow_would_change_is_read_by_polars(make):
    assert_same_polars(Carried(make()))


class OwnFrame(pl.DataFrame):
    pass


def test_a_polars_subclass_is_kept_and_objects_are_refused_as_by_pickle():
    assert_same_polars(Carried(OwnFrame({"a": NUMBERS})))
    frame = pl.DataFrame({"a": NUMBERS, "b": pl.Series([object()] * ROWS, dtype=pl.Object)})
    with pytest.raises(Exception) as plain:
        pickle.dumps(frame)
    with pytest.raises(plain.type):
        large_values.dumps(frame)


def test_polars_needs_neither_arrow_nor_numpy_at_either_end():
    program = """if True:
        import sys
        import polars as pl
        from roost.wire import large_values
        frame = pl.select(a=pl.int_range(100_000))
        assert large_values.loads(bytes(large_values.dumps(frame))).equals(frame)
        assert not {"pyarrow", "numpy", "torch"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_unrelated_polars_frames_have_nothing_in_common():
    frame = polars_frame()
    assert not overlap(frame, polars_frame()) and not overlap(frame, frame[:100_000])
    assert not overlap(frame, [frame.schema, frame["choice"]])
    assert overlap(frame, [frame])


def test_a_polars_frame_is_found_to_be_large_without_being_serialised(monkeypatch):
    frame = polars_frame()
    assert values.dumps_within(frame[:5], MB) == values.dumps(frame[:5])
    monkeypatch.setattr(pl.DataFrame, "serialize", None)
    assert values.dumps_within({"frame": frame}, MB) == b""


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_same_tensor(one, other):
    for name in ("__class__", "__dict__", "dtype", "shape", "requires_grad", "is_leaf", "grad"):
        assert getattr(one, name) == getattr(other, name)
    assert (one.stride(), one.storage_offset()) == (other.stride(), other.storage_offset())
    assert one.is_conj() == other.is_conj() and one.equal(other)


@cases(
    plain=lambda torch: torch.rand(ROWS),
    bfloat16=lambda torch: torch.rand(ROWS).bfloat16(),
    booleans=lambda torch: torch.rand(ROWS) > 0.5,
    view=lambda torch: torch.rand(500, 600).T[3:, ::2],
    with_gradient=lambda torch: torch.rand(ROWS, requires_grad=True),
    computed=lambda torch: torch.rand(ROWS, requires_grad=True) * 2,
    parameter=lambda torch: torch.nn.Parameter(torch.rand(ROWS)),
    from_numpy=lambda torch: torch.from_numpy(NUMBERS),
    for_inference=lambda torch: torch.inference_mode()(torch.rand)(ROWS),
)
def test_a_tensor_is_mapped(torch, make):
    carried = Carried({"tensor": make(torch)})
    assert_same_tensor(tensor := carried.value["tensor"], carried.plain["tensor"])
    assert carried.holds(tensor.data_ptr())
    tensor.detach().zero_()


def test_other_tensors_are_left_to_torch(torch):
    labelled = torch.rand(ROWS)
    labelled.label = "x"
    for tensor in (labelled, torch.rand(ROWS, dtype=torch.complex64).conj()):
        carried = Carried(tensor)
        assert_same_tensor(carried.value, carried.plain)
    sparse = torch.rand(ROWS).to_sparse()
    assert Carried(sparse).value.to_dense().equal(sparse.to_dense())
    assert values.dumps_within(torch.empty(10**9, device="meta"), MB)


def test_a_module_is_mapped_and_can_be_trained(torch):
    model = torch.nn.Sequential(torch.nn.Linear(400, 400), torch.nn.Linear(400, 400))
    model[1].weight = model[0].weight
    carried = Carried(model)
    assert carried.value[1].weight is carried.value[0].weight
    assert carried.holds(carried.value[0].weight.data_ptr())
    for each in (carried.value, carried.plain):
        each(torch.ones(400)).sum().backward()
        torch.optim.SGD(each.parameters(), lr=0.1).step()
    assert torch.allclose(carried.value[0].weight, carried.plain[0].weight)


def test_a_tensor_that_was_sent_can_still_be_resized(torch):
    large_values.dumps(tensor := torch.rand(ROWS))
    tensor.resize_(2 * ROWS)


def test_unrelated_tensors_and_modules_have_nothing_in_common(torch):
    device, tensor = torch.device("cpu"), torch.rand(ROWS)
    one, other = ([torch.nn.Linear(400, 400), device, torch.strided, tensor + 1] for _ in range(2))
    assert not overlap(one, other) and not overlap(tensor, tensor[:5])
    assert overlap(tensor, [tensor])


def test_a_tensor_is_found_to_be_large_without_being_serialised(torch, monkeypatch):
    monkeypatch.setattr(torch, "save", None)
    assert values.dumps_within(torch.nn.Linear(1000, 1000), MB) == b""


APP = """
    import numpy as np, pyarrow, roost

    @roost.function(max_workers=1)
    def overwrite(index, value):
        address = np.asarray(value[:5]).ctypes.data
        spans = [line.split()[0].split("-") for line in open("/proc/self/maps") if "blobs" in line]
        is_mapped = any(int(start, 16) <= address < int(end, 16) for start, end in spans)
        first = np.asarray(value[:1])[0].item()
        value[0] = value[1]
        return is_mapped, first
"""


@pytest.mark.parametrize("library", ["polars", "torch"])
def test_a_write_to_a_mapped_argument_is_seen_by_no_other_call(user, library):
    pytest.importorskip(library)
    server = user.serve()
    server.deploy(APP)
    Rig(user, server).run(f"""
        import {library} as library
        own = library.Series(table) if "{library}" == "polars" else library.tensor(table)
        for value in (own, table.repeat(2)[::2], (table * 1e6).astype("M8[s]")):
            results = list(app.overwrite.map(range(3), kwargs=dict(value=value)))
            assert results == [(True, np.asarray(value[:1])[0].item())] * 3
    """)
