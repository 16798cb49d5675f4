"""Measures a node's GPUs, and what each worker holds on them."""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from roost.bus.supervision import chore
from roost.host.gpus.nvml import read_gpu
from roost.invoker.context import NodeContext
from roost.invoker.workers.worker import Worker
from roost.model.gpus import GpuReport

# While no worker has a GPU, only other processes' memory is of interest.
UNUSED_SAMPLE_EVERY_S = 2.0
# Figures that a stalled driver has not renewed for this long count as unknown.
STALE_AFTER_S = 10.0


class GpuSampler:
    """Reads NVML in a thread, since the driver can stall, and the event loop must not."""

    def __init__(
        self, node: NodeContext, workers: Collection[Worker], beat: Callable[[], None]
    ) -> None:
        """`beat` sends a heartbeat."""
        self.latest: tuple[GpuReport, ...] = ()
        self._node = node
        self._workers = workers
        self._beat = beat
        # Only NVML gives names.
        self._ids = [gpu.id for gpu in node.info.gpus if gpu.name is not None]
        self._began_s = -UNUSED_SAMPLE_EVERY_S
        self._is_reading = False

    def sample(self) -> None:
        """Begin a reading, if one is due."""
        age_s = time.monotonic() - self._began_s
        if self._is_reading and age_s > STALE_AFTER_S:
            self.latest = ()
        workers = [worker for worker in self._workers if worker.spec.gpus]
        if self._ids and not self._is_reading and (workers or age_s >= UNUSED_SAMPLE_EVERY_S):
            loaded = {worker.id for worker in workers if worker.calls.has_succeeded}
            # Not the loop's own threads, which the process waits for as it exits.
            threading.Thread(target=self._read, args=(workers, loaded), daemon=True).start()
            self._is_reading, self._began_s = True, time.monotonic()

    def stop(self) -> None:
        self._ids = []

    def _read(self, workers: list[Worker], loaded: set[int]) -> None:
        reports: tuple[GpuReport, ...] = ()
        with chore("invoker", f"measuring the GPUs of {self._node.info.name}"):
            reports = tuple(_report(device, workers, loaded) for device in self._ids)
        # The loop may have closed meanwhile.
        with suppress(RuntimeError):
            self._node.loop.call_soon_threadsafe(self._take, reports)

    def _take(self, reports: tuple[GpuReport, ...]) -> None:
        is_news = [r.worker_bytes for r in reports] != [r.worker_bytes for r in self.latest]
        self.latest, self._is_reading = reports, False
        if is_news and self._ids:
            self._beat()


def _report(device: str, workers: list[Worker], loaded: set[int]) -> GpuReport:
    used_bytes, busy_fraction, by_pid = read_gpu(device)
    sizes = {
        worker.id: sum(by_pid[pid] for pid in pids)
        for worker in workers
        if device in worker.spec.gpus and by_pid and (pids := worker.sandbox.owned(by_pid))
    }
    own = tuple(
        worker.id for worker in workers if worker.id in loaded and device in worker.spec.gpus
    )
    return GpuReport(device, used_bytes, busy_fraction, tuple(sizes.items()), own)
