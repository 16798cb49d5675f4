"""Which mode a function's workers have."""

from roost.invoker.workers.modes.batching import Batching
from roost.invoker.workers.modes.overlapping import Overlapping
from roost.invoker.workers.modes.serial import Serial
from roost.invoker.workers.modes.streaming import Streaming
from roost.invoker.workers.parts import Mode
from roost.invoker.workers.worker import Worker


def mode_of(worker: Worker) -> Mode:
    function = worker.spec.function
    if function.overlaps:
        return Overlapping(worker)
    if function.batch:
        return Batching(worker)
    return Streaming(worker) if function.streams else Serial(worker)
