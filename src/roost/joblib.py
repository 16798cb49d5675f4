"""Importing this registers the joblib backend "roost"."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import Parallel, ParallelBackendBase, parallel_config, register_parallel_backend
from joblib.parallel import AutoBatchingMixin, FallbackToBackend, ThreadingBackend

from roost.model.errors import InvalidInput
from roost.sdk.executor import Executor, Series, name_of, sent_target, total_cores

# A task, as the places among its batch's values of its function, arguments and keyword arguments.
_Task = tuple[int, list[int], dict[str, int]]


class _Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Makes one call of each batch of tasks."""

    supports_retrieve_callback = True
    supports_sharedmem = False
    uses_threads = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # By the name of their tasks' function.
        self._series: dict[str, Series] = {}
        self._executor = Executor()

    @property
    def default_n_jobs(self) -> int:
        """All cores, but within a task only what its code asks for."""
        return 1 if self.nesting_level else -1

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        if n_jobs == 0:
            raise InvalidInput("n_jobs == 0 in Parallel has no meaning")
        # With one, joblib would run the tasks itself.
        return n_jobs if n_jobs > 0 else max(total_cores() + 1 + n_jobs, 2 if n_jobs == -1 else 1)

    def configure(
        self, n_jobs: int = 1, parallel: Any = None, prefer: str | None = None, **_: Any
    ) -> int:
        if self.nesting_level and prefer == "threads":
            # Such tasks, as a forest's trees, are too small to be worth a call from within a call.
            raise FallbackToBackend(ThreadingBackend(nesting_level=self.nesting_level))
        self.parallel = parallel
        self._executor = Executor(n_jobs if n_jobs > 0 else None)
        return self.effective_n_jobs(n_jobs)

    def start_call(self) -> None:
        # Code and data are read once for each call of a `Parallel`.
        self._series = {}

    def stop_call(self) -> None:
        self._series = {}

    def terminate(self) -> None:
        self.reset_batch_stats()

    def submit(self, func: Any, callback: Callable[[Any], None] | None = None) -> Future[Any]:
        values: list[Any] = []
        places: dict[int, int] = {}

        def place(value: object) -> int:
            if id(value) not in places:
                places[id(value)] = len(values)
                values.append(value)
            return places[id(value)]

        # Only an argument of the call itself is a value of its own, which is sent once.
        tasks = [
            (place(function), [*map(place, args)], {k: place(v) for k, v in kwargs.items()})
            for function, args, kwargs in func.items
        ]
        try:
            if (series := self._series.get(name := name_of(values[0]))) is None:
                target = sent_target(_run_batch, name, sample=(Parallel, values))
                series = self._series[name] = Series(target)
            series.encoder.share(values)
            future = self._executor.submit(series, self.nesting_level or 0, tasks, *values)
        except Exception as error:
            # joblib submits from its callbacks too, and would wait for ever for this batch.
            future = Future()
            future.set_exception(error)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self._executor._dispatcher.cancel_all()


def _run_batch(level: int, tasks: list[_Task], *values: Any) -> list[Any]:
    """A task's own `Parallel` runs on Roost too, and any within that in its process."""
    nested = _Backend(nesting_level=1) if level == 0 else "sequential"
    with parallel_config(backend=nested):
        return [
            values[function](
                *(values[i] for i in args), **{k: values[i] for k, i in kwargs.items()}
            )
            for function, args, kwargs in tasks
        ]


register_parallel_backend("roost", _Backend)
