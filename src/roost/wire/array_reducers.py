"""How to pickle the arrays that their libraries would copy, so that they can be mapped instead.

Each loads as it would from a plain pickle. Subclasses, and whatever else is in doubt, are left to
plain pickle. No library is imported that plain pickle would not import.
"""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pickle import PickleBuffer
from typing import Any, NamedTuple

Reduced = tuple[Any, ...]


def size_bytes(value: object) -> int:
    """About how much pickle would copy before it wrote any of this value. 0 for other values."""
    if (library := _library_of(value)) is not None:
        with suppress(Exception):
            return library.size_bytes(sys.modules[library.name], value)
    return 0


def reduce(value: object, least_bytes: int) -> Reduced | None:
    """How to pickle an array of at least `least_bytes`, or None to leave it to its library."""
    if (library := _library_of(value)) is not None:
        # If the value cannot be pickled at all, plain pickle says why.
        with suppress(Exception):
            module = sys.modules[library.name]
            if library.size_bytes(module, value) >= least_bytes:
                return library.reduce(module, value)
    return None


def _numpy_bytes(numpy: Any, array: Any) -> int:
    return int(array.nbytes) if type(array) is numpy.ndarray else 0


def _reduce_numpy(numpy: Any, array: Any) -> Reduced | None:
    """Hand over an array of times or with gaps, which NumPy would copy into the pickle."""
    dtype = array.dtype
    # NumPy's own loading of these arrays changes their byte order to the machine's.
    if dtype.hasobject or not dtype.isnative or dtype.kind not in "biufcmMSUV":
        return None
    axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    if array.transpose(axes).flags.c_contiguous and _has_buffer(array):
        return None
    order = "F" if array.flags.fnc else "C"
    # It arrives writable whether or not it was.
    whole = numpy.require(array, requirements=[order, "W"])
    buffer = PickleBuffer(whole.reshape(-1, order=order).view("u1"))
    return numpy.ndarray, (array.shape, dtype, buffer, 0, None, order)


def _has_buffer(array: Any) -> bool:
    try:
        memoryview(array).release()
    except ValueError:
        return False
    return True


def _arrow_bytes(pyarrow: Any, array: Any) -> int:
    return int(array.get_total_buffer_size()) if isinstance(array, pyarrow.Array) else 0


def _reduce_arrow(pyarrow: Any, array: Any) -> Reduced | None:
    """Cut a slice out of its buffers, which Arrow would hand over whole.

    Tables, batches and chunked arrays are pickled as their arrays.
    """
    if 2 * array.nbytes > array.get_total_buffer_size():
        return None
    copy = pyarrow.concat_arrays([array])
    return copy.__reduce__() if type(copy) is type(array) and copy.type == array.type else None


def _polars_bytes(polars: Any, value: Any) -> int:
    return int(value.estimated_size()) if type(value) in (polars.DataFrame, polars.Series) else 0


def _reduce_polars(polars: Any, value: Any) -> Reduced:
    is_series = type(value) is polars.Series
    frame = value.to_frame() if is_series else value
    columns = [(each.name, each.dtype, each.flags) for each in frame.get_columns()]
    return restore_polars, (PickleBuffer(frame.serialize()), columns, is_series)


def restore_polars(data: Any, columns: list[tuple[str, Any, Any]], is_series: bool) -> Any:
    """Load a Polars frame or series. Stored pickles refer to this by name, so it must stay here."""
    polars = import_module("polars")
    frame = _map_polars(polars, data, columns)
    if frame is None:
        frame = polars.DataFrame.deserialize(io.BytesIO(data))
    return frame.to_series() if is_series else frame


def _map_polars(polars: Any, data: Any, columns: list[tuple[str, Any, Any]]) -> Any:
    """The frame on `data`'s own memory, or None. Polars alone can only copy from memory."""
    if (pyarrow := sys.modules.get("pyarrow")) is None:
        return None
    # Polars serialises as an Arrow stream, but does not promise to, and has types of its own.
    with suppress(Exception, polars.exceptions.PanicException):
        table = pyarrow.ipc.open_stream(pyarrow.py_buffer(data)).read_all()
        read = polars.from_arrow(table, rechunk=False).get_columns()
        mapped = {}
        for series, (name, dtype, flags) in zip(read, columns, strict=True):
            if flags["SORTED_ASC"] or flags["SORTED_DESC"]:
                series = series.set_sorted(descending=flags["SORTED_DESC"])
            if series.dtype != dtype or series.flags != flags:
                return None
            mapped[name] = series
        return polars.DataFrame(mapped)
    return None


def _tensor_bytes(torch: Any, tensor: Any) -> int:
    # A view is pickled with all of its storage, and a parameter as the tensor that it holds.
    if type(tensor) is not torch.Tensor or tensor.is_meta:
        return 0
    return int(tensor.untyped_storage().nbytes())


def _reduce_tensor(torch: Any, tensor: Any) -> Reduced | None:
    import ctypes

    is_plain = tensor.device.type == "cpu" and tensor.layout is torch.strided
    is_special = tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    if not is_plain or is_special or vars(tensor) or any(getattr(tensor, "names", ())):
        return None
    storage = tensor.untyped_storage()
    if not (address := storage.data_ptr()):
        return None
    # Not `tensor.numpy()`, after which the caller could never resize its tensor.
    memory: Any = (ctypes.c_ubyte * storage.nbytes()).from_address(address)
    memory.owner = storage
    view = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
    return restore_tensor, (PickleBuffer(memory), tensor.dtype, view, tensor.requires_grad)


def restore_tensor(data: Any, dtype: Any, view: tuple[Any, ...], requires_grad: bool) -> Any:
    """Load a torch tensor. Stored pickles refer to this by name, so it must stay here."""
    torch = import_module("torch")
    # Unlike a plain pickle's storage, this one cannot grow, and `resize_` says so.
    storage = torch.frombuffer(data, dtype=torch.uint8).untyped_storage()
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, *view)
    tensor.requires_grad = requires_grad
    return tensor


class _Library(NamedTuple):
    name: str
    size_bytes: Callable[[Any, Any], int]
    reduce: Callable[[Any, Any], Reduced | None]


# By the module that defines the values' classes.
_LIBRARIES = {
    "numpy": _Library("numpy", _numpy_bytes, _reduce_numpy),
    "pyarrow.lib": _Library("pyarrow", _arrow_bytes, _reduce_arrow),
    "polars.dataframe.frame": _Library("polars", _polars_bytes, _reduce_polars),
    "polars.series.series": _Library("polars", _polars_bytes, _reduce_polars),
    "torch": _Library("torch", _tensor_bytes, _reduce_tensor),
}


def _library_of(value: object) -> _Library | None:
    module = getattr(type(value), "__module__", None)
    return _LIBRARIES.get(module) if type(module) is str else None
