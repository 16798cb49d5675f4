"""`@roost.function` and its options."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from roost.model.errors import InvalidInput
from roost.model.gpus import VISIBLE_DEVICES
from roost.model.settings.options import (
    FUNCTION_OPTIONS,
    check_called_apps,
    check_function_name,
    check_image,
    check_labels,
    check_mounts,
    check_secret_names,
    checked_options,
)
from roost.model.settings.retry_on import check_retry_on
from roost.model.settings.slo import check_utility
from roost.model.settings.variables import check_env
from roost.sdk.definitions import note_definition
from roost.sdk.function import Function

P = ParamSpec("P")
R = TypeVar("R")
Options = ParamSpec("Options")

# Of a code object. `inspect` has them too, but takes long to import.
_COROUTINE_FLAG = 0x80
_ASYNC_GENERATOR_FLAG = 0x200
_GENERATOR_FLAGS = 0x20 | _ASYNC_GENERATOR_FLAG


class _Unsaid(int):
    """A default that can be told from the same number given on purpose."""


_UNSAID_CORES = _Unsaid(1)


class _Decorator(Protocol[Options]):
    @overload
    def __call__(self, local: Callable[P, R], /) -> Function[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, *, batch: int, **options: Any
    ) -> Callable[[Callable[..., Any]], Function[..., Any]]: ...
    @overload
    def __call__(
        self, *args: Options.args, **kwargs: Options.kwargs
    ) -> Callable[[Callable[P, R]], Function[P, R]]: ...


def _bare_or_with_options(
    decorator: Callable[Concatenate[Any, Options], Any],
) -> _Decorator[Options]:
    """Tells type checkers of both uses, without a second list of the options."""
    return cast("_Decorator[Options]", decorator)


@_bare_or_with_options
def function(
    local: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    memory_mb: int | None = None,
    timeout_s: float | None = None,
    retries: int = 0,
    retry_backoff_s: float = 0.2,
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None = None,
    calls: Sequence[str] = (),
    secrets: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    schedule: str | None = None,
    timezone: str = "UTC",
    setup: Callable[[], object] | None = None,
    teardown: Callable[[], object] | None = None,
    min_warm: int = 0,
    keep_alive_s: float | None = None,
    max_workers: int | None = None,
    concurrency: int = 1,
    batch: int | None = None,
    batch_wait_s: float | None = None,
    rate_limit: str | None = None,
    keep_payloads: bool = True,
    labels: Sequence[str] = (),
    image: str | None = None,
    mounts: Sequence[str] | Mapping[str, str] = (),
    cpu_cores: int = _UNSAID_CORES,
    gpus: float = 0,
    fork: bool = True,
    fuse: bool = True,
    slo: str | None = None,
    refuse_late: bool = False,
    utility: str | Sequence[tuple[float, float]] = "elastic",
    min_cores: float | None = None,
    min_mb_per_s: float | None = None,
    input_at: str | None = None,
    input_mb: float | None = None,
) -> Any:
    """Let Roost run a function. Write `@roost.function`, or `@roost.function(...)` with options.

    It goes above any other decorator. The function may be `async def`, a generator, or a method,
    whose `self` is then sent as an argument. In an app, define it while its module is imported,
    because workers find it by its name.

    name: Its name within the app. The default is its own name.
    memory_mb: The limit on a worker's private memory, child processes included.
    timeout_s: How long one attempt may run. Queueing and starting a worker do not count.
    retries: How often a failed call is tried again. A call is not retried after a cancel,
        `bad_arguments` or `bad_result`.
    retry_backoff_s: The wait before the first retry. It doubles each time, up to an hour, and up to
        a quarter is added at random.
    retry_on: The exception classes that are retried, by default all. An exception group is retried
        if all its members are. Timeouts, crashes, lack of memory and lost nodes always are.
    calls: The other apps of its namespace whose deployed functions it may call.
    secrets: The names of the secrets that it gets as environment variables.
    env: Environment variables that it gets, also while its app is imported.
    schedule: When a deployed function is called, as a cron expression such as "0 3 * * *".
    timezone: The time zone of `schedule`, such as "Europe/Berlin".
    setup: A function to call before a worker's first call. Its result is dropped, so keep what it
        loads in a cache or a global. Where forking is safe it runs once on each node.
    teardown: A function to call when a worker retires. With it, each worker calls `setup` for
        itself, so that the two come in pairs.
    min_warm: How many workers start at the deploy, stay however long they are idle, and are
        replaced if they die. They give way only to a call that has no other room.
    keep_alive_s: How long an idle worker stays. By default a forecast of calls decides.
    max_workers: The most workers that a version may have on all nodes. Further calls queue. A
        function that calls itself passes the limit when all its workers are waiting.
    concurrency: How many calls of an `async def` function one worker runs at once.
    batch: Callers send one item each, and the function gets a list of up to this many for each
        parameter. It returns a list or an array with one result for each item.
    batch_wait_s: The longest that an item waits for others to join its batch. The default is the
        time of two full batches.
    rate_limit: How many attempts may begin in any period, such as "10/s". The units are `s`, `m`,
        `h` and `d`.
    keep_payloads: False deletes a call's arguments when it ends, and never stores its result.
    labels: It runs only on nodes that have all of these labels.
    image: The Docker image that it runs in, which needs Python 3.11 or later.
    mounts: Folders of the node that its container sees, as "HOST:CONTAINER". They are read-only
        unless ":rw" follows.
    cpu_cores: How many threads BLAS and OpenMP get, up to the node's CPUs. It is not a limit. If it
        is not given, they get the cores that are free when a call starts.
    gpus: How many whole GPUs each worker has to itself, or a fraction below 1 of a shared one.
    fork: False makes each worker import the app for itself.
    fuse: False makes all calls to it, and from it, go through the controller.
    slo: A target for the latency of its calls and maps, such as "p99<250ms".
    refuse_late: True refuses a call or map that would miss its `slo`, with `SloRefused`. Otherwise
        it is served late.
    utility: Its class of service: "elastic", "rate-adaptive" or "real-time". Or a curve of its own,
        as points of (share of a resource from 0 to 1, utility).
    min_cores: The CPU that each running call keeps when the node is contended.
    min_mb_per_s: The bandwidth that each running call keeps when the link is contended.
    input_at: The label of the nodes that have its input. It runs elsewhere only when moving the
        bytes is quicker than waiting.
    input_mb: The size of that input, which is otherwise measured.
    """
    given = dict(locals())
    settings = checked_options(**{option: given[option] for option in FUNCTION_OPTIONS})
    for option, value, kind, wanted in (
        ("fork", fork, bool, "True or False"),
        ("fuse", fuse, bool, "True or False"),
        ("refuse_late", refuse_late, bool, "True or False"),
        ("keep_payloads", keep_payloads, bool, "True or False"),
        ("schedule", schedule, str | None, 'a cron expression such as "0 3 * * *"'),
        ("timezone", timezone, str, 'a name such as "Europe/Berlin"'),
    ):
        if not isinstance(value, kind):
            raise InvalidInput(f"{option} must be {wanted}, not {value!r:.60}")
        settings[option] = value
    if cpu_cores is _UNSAID_CORES:
        settings |= {"cpu_cores": 1, "follows_free_cores": True}
    if (retried := check_retry_on(retry_on)) is not None:
        settings["retry_on"] = [kind.__qualname__ for kind in retried]
    settings["calls"] = check_called_apps(calls)
    settings["secrets"] = check_secret_names(secrets)
    settings["env"] = check_env({} if env is None else env)
    if gpus and VISIBLE_DEVICES in (*settings["secrets"], *(env or ())):
        raise InvalidInput(f"gpus= sets {VISIBLE_DEVICES}, so leave that out of env and secrets")
    settings["utility"] = check_utility(utility)
    settings["labels"] = check_labels(labels)
    if input_at is not None:
        (settings["input_at"],) = check_labels([input_at])
    elif input_mb is not None:
        raise InvalidInput("input_mb needs input_at, the label of the nodes that have the input")
    settings["image"] = check_image(image)
    settings["mounts"] = check_mounts(mounts)
    for option, hook in (("setup", setup), ("teardown", teardown)):
        if hook is not None and not callable(hook):
            raise InvalidInput(f"{option} must be the function itself, not {hook!r:.60}")
    if min_cores is not None and min_cores > cpu_cores:
        raise InvalidInput(f"min_cores={min_cores:g} is more than a call can use; raise cpu_cores")
    if max_workers is not None and min_warm > max_workers:
        raise InvalidInput(f"min_warm={min_warm} is more than max_workers={max_workers}")
    if batch is None and batch_wait_s is not None:
        raise InvalidInput("batch_wait_s needs batch, the most items in one batch")
    if batch is not None and concurrency != 1:
        raise InvalidInput("a worker runs one batch at a time, so batch cannot go with concurrency")

    def decorate(written: Any) -> Function[..., Any]:
        local = written.__func__ if isinstance(written, classmethod | staticmethod) else written
        if not callable(local) or isinstance(local, type):
            raise InvalidInput(f"@roost.function goes on a function, not on {local!r:.60}")
        chosen = check_function_name(getattr(local, "__name__", None) if name is None else name)
        own = dict(settings)
        if _has_flags(local, _GENERATOR_FLAGS):
            own |= {"streams": True, "generator": _is_generator(local)}
        if own.get("generator") and (batch or schedule):
            option = "batch" if batch else "schedule"
            raise InvalidInput(f"{chosen} is a generator, which needs a reader, and has {option}=")
        if batch is not None:
            from roost.sdk.batches import check_takes_lists

            check_takes_lists(local, chosen)
            own.pop("streams", None)
        if concurrency != 1 and not _has_flags(local, _COROUTINE_FLAG | _ASYNC_GENERATOR_FLAG):
            raise InvalidInput(
                f"concurrency needs `async def {chosen}`; other functions get a worker for each "
                "call, up to max_workers"
            )
        made: Function[..., Any] = Function(local, chosen, own, None, setup, teardown)
        made._retry_on = retried
        note_definition(made, written)
        Function._decorated.append(made)
        return made

    return decorate if local is None else decorate(local)


def is_async(function: object) -> bool:
    """Whether a function is `async def`, also under decorators and `functools.partial`."""
    return _has_flags(function, _COROUTINE_FLAG)


def _is_generator(function: object) -> bool:
    """Whether a function is itself a generator. A decorator may turn the items into a list."""
    return bool(_flags(function) & _GENERATOR_FLAGS)


def _has_flags(function: object, flags: int) -> bool:
    inner = getattr(function, "__wrapped__", None) or getattr(function, "func", None)
    return bool(_flags(function) & flags) or (inner is not None and _has_flags(inner, flags))


def _flags(function: object) -> int:
    return int(getattr(getattr(function, "__code__", None), "co_flags", 0))
