"""Finds and measures GPUs through NVML, which does not start CUDA in this process."""

import ctypes
from contextlib import suppress
from typing import NamedTuple

from roost.model import events
from roost.model.gpus import Gpu


class GpuReading(NamedTuple):
    used_bytes: int | None
    busy_fraction: float | None
    # By process id, in the machine's first PID namespace.
    process_bytes: dict[int, int]


def find_gpus() -> dict[int, Gpu] | None:
    """The devices that answer, by the numbers that `nvidia-smi` shows. None without NVML."""
    try:
        # A machine without the driver is spared the import.
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        events.warning("gpus_not_found", f"NVML cannot be used: {error}")
        return None
    found = {}
    for number in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(number)
            found[number] = Gpu(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))
        except pynvml.NVMLError as error:
            events.warning("gpus_not_found", f"the GPU {number} is left out: {error}")
            continue
        # A device that uses the machine's own memory has no such figure.
        with suppress(pynvml.NVMLError):
            total_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).total
            found[number] = found[number]._replace(memory_bytes=total_bytes)
    return found


def read_gpu(uuid: str) -> GpuReading:
    """Read the use of a GPU that `find_gpus` gave. This blocks for as long as the driver does."""
    import pynvml

    used_bytes = busy_fraction = None
    process_bytes = {}
    with suppress(pynvml.NVMLError):
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        with suppress(pynvml.NVMLError):
            used_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).used
        with suppress(pynvml.NVMLError):
            busy_fraction = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
        for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
            if process.usedGpuMemory is not None:
                process_bytes[process.pid] = process.usedGpuMemory
    return GpuReading(used_bytes, busy_fraction, process_bytes)
