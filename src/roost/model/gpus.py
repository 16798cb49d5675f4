"""A node's GPUs, and what was measured of them. None always means unknown.

`GpuUse` is stored by position: add fields at the end, with a default.
"""

from typing import NamedTuple

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
DEVICE_ORDER = "CUDA_DEVICE_ORDER"


class Gpu(NamedTuple):
    # As CUDA_VISIBLE_DEVICES takes it: a UUID, or without NVML whatever `--gpus` said.
    id: str
    name: str | None = None
    memory_bytes: int | None = None


class GpuReport(NamedTuple):
    id: str
    used_bytes: int | None = None
    # The part of the time in which the device ran any process's kernel.
    busy_fraction: float | None = None
    # By worker, for those that NVML shows.
    worker_bytes: tuple[tuple[int, int], ...] = ()
    # The workers in which a call had succeeded before this was read, so their models were loaded.
    loaded_workers: tuple[int, ...] = ()


class GpuUse(NamedTuple):
    """The devices of a call's worker, and what the samples showed."""

    devices: tuple[str, ...]
    # The most that the worker held, on all of its devices together.
    memory_bytes: int | None = None
    busy_fraction: float | None = None
