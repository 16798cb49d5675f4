"""Drives a worker that has no process of Roost's, by doing that process's part over HTTP.

It keeps the board and makes the frames itself, so limits and reports are those of any worker.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterator

import msgspec

from roost.bus.messages import Attempt
from roost.invoker.docker.actions import requests
from roost.invoker.docker.actions.container import ActionContainer
from roost.invoker.docker.actions.logs import ActionLogs
from roost.invoker.docker.actions.requests import PORT, Arguments, Connection, Ending, NoReply
from roost.invoker.docker.container import KILL_S, ContainerSpec
from roost.invoker.workers.failures import describe_exit
from roost.invoker.workers.link import Frame
from roost.invoker.workers.sandbox import measure_running
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure
from roost.model.errors import Unavailable
from roost.model.usage import Usage
from roost.store.blobs.encrypted_arguments import read_arguments
from roost.wire.workers import protocol
from roost.worker import failures

# To listen and answer /init, an action has its timeout, or this if that is shorter.
LEAST_START_S = 10.0
LISTEN_POLL_S = 0.01
# How long a busy engine may take to tell of an exit.
EXIT_NEWS_S = 10.0
PEAK_POLL_S = 0.02

_MISCALLED = Failure("crash", "this is an OpenWhisk action; invoke it through /api/v1")
_UNMEASURED = Usage(None, None, None, None, None)


class ActionDriver:
    def __init__(self, worker: Worker) -> None:
        assert worker.spec.code.action is not None
        self.at_end = False
        self._worker = worker
        self._action = worker.spec.code.action
        self._code: msgspec.Raw | None = None
        # The `variables` of the calls that it can serve.
        self._variables: dict[str, str] = {}
        self._inbox: asyncio.Queue[Attempt] = asyncio.Queue()
        self._outbox: deque[Frame] = deque()
        self._logs = ActionLogs(self._action.log_bytes, worker.calls.current_call, worker.logs.emit)

    # As the worker's transport.

    def post(self, attempt: Attempt) -> bool:
        self._inbox.put_nowait(attempt)
        return True

    def frames(self) -> Iterator[Frame]:
        while self._outbox:
            yield self._outbox.popleft()

    def take_back(self) -> list[int]:
        calls = [each.attempt.call for each in self._worker.calls.pending]
        return calls[1:] if self._has_begun_a_call() else calls

    def hang_up(self) -> bool:
        """Return False, since an action's own image cannot be told to retire."""
        return False

    # Driving the container.

    async def prepare(self) -> None:
        if self._action.packing != "none":
            blobs, archive = self._worker.node.blobs, self._worker.spec.code.archive
            with blobs.using(archive):
                path = await blobs.fetch(archive)
                self._code = await asyncio.to_thread(requests.read_code, self._action, path)

    async def open(self, container: ActionContainer, launch: ContainerSpec) -> None:
        await container.open(launch, self._logs.take)
        if not self._worker.has_ended:
            # Nobody is at the link's other end.
            self._worker.node.loop.remove_reader(self._worker.link.results_fd)

    async def run(self, container: ActionContainer, latest: dict[str, str]) -> None:
        """Serve the worker's calls until its container has ended.

        `latest` holds the last `variables` that this version was started with. A worker that
        has no call yet takes them, and one that has a call replaces them.
        """
        stopping = self._worker.node.loop.create_task(container.wait())
        serving = self._worker.node.loop.create_task(self._serve(container, latest))
        try:
            await asyncio.wait([stopping, serving], return_when=asyncio.FIRST_COMPLETED)
            if not stopping.done():
                # An exit says more than a broken connection does.
                await asyncio.wait([stopping], timeout=KILL_S)
                await asyncio.wait([stopping], timeout=EXIT_NEWS_S if container.has_died else 0)
            elif self._has_begun_a_call():
                # It may have answered just before.
                self._worker.ending = True
                self._logs.expect_no_more()
                await asyncio.wait([serving], timeout=KILL_S)
            failure = serving.result() if serving.done() else None
            self._worker.ending = True
            if not stopping.done():
                container.counters.cpu_s()
                self._worker.stop()
                await stopping
            elif (code := stopping.result()) is not None:
                when = "" if self._worker.is_ready else " before it was ready"
                failure = Failure("crash", f"the action's container {describe_exit(code)}{when}")
        finally:
            stopping.cancel()
            serving.cancel()
        self._logs.flush()
        self._worker.exit_cpu_s = container.counters.last_cpu_s
        self._worker.end(failure or Failure("crash", "the action's container was lost"))

    async def _serve(self, container: ActionContainer, latest: dict[str, str]) -> Failure | None:
        """Initialise the action and run its calls, until the container is to take no more."""
        try:
            if (failure := await self._initialise(container, latest)) is not None:
                self._worker.kill_starting(failure)
                return failure
            self._deliver(Frame(0, protocol.READY, 0, "json", 0.0, 0.0, _UNMEASURED, b"", b""))
            while not self._worker.ending:
                await self._serve_one(container)
        except NoReply as error:
            path = "/run" if self._worker.is_ready else "/init"
            return Failure("crash", f"the action {error} instead of answering {path}")
        except Unavailable as error:
            return Failure("crash", str(error))
        except OSError:
            return Failure("crash", f"the action no longer listens on port {PORT}")
        self._worker.stop()
        return None

    async def _initialise(
        self, container: ActionContainer, latest: dict[str, str]
    ) -> Failure | None:
        # Code can be large, and workers last.
        code, self._code = self._code, None
        limit_s = max(LEAST_START_S, self._worker.spec.function.timeout_s or 0)
        omission = f"listen on port {PORT}"
        try:
            async with asyncio.timeout(limit_s):
                connection = await _connect_once_it_listens(container)
                omission = "answer /init"
                if self._worker.calls.pending and (
                    first := self._arguments(self._worker.calls.first)
                ):
                    latest.clear()
                    latest.update(first.variables or {})
                self._variables = dict(latest)
                request = requests.init_request(
                    self._worker.spec, self._action, code, self._variables
                )
                reply = await _post(container, connection, "/init", request)
        except TimeoutError:
            return Failure("timeout", f"the action did not {omission} within {limit_s:g} s")
        if reply.status == 200:
            return None
        await self._logs.await_end()
        return Failure("exception", requests.describe_refusal("/init", reply))

    async def _serve_one(self, container: ActionContainer) -> None:
        attempt = await self._inbox.get()
        if not self._is_next(attempt):
            return
        given = self._arguments(attempt)
        if given is not None and (given.variables or {}) != self._variables:
            # A container's variables are set once. The call goes back, and gets a new one.
            self._worker.ending = True
            self._worker.take_back()
            self._worker.report()
            return
        # A call has not begun until there is a connection, and so can still run elsewhere.
        connection = await container.connect()
        if not self._is_next(attempt):
            connection[1].transport.abort()
            return
        started_s = self._begin(attempt.call, container)
        watching = self._worker.node.loop.create_task(_keep_reading(container))
        try:
            ending = await self._call(container, connection, attempt, given)
        finally:
            watching.cancel()
        usage, run_s = measure_running(self._worker.probe, self._worker.sandbox.partial)
        run_s = run_s or time.monotonic() - started_s
        self._worker.board.end()
        await self._logs.await_end()
        self._logs.flush()
        value, failure = ending
        event, note = protocol.SUCCEEDED, b""
        if failure is not None:
            event, note = protocol.FAILED, failures.describe(*failure[:5])
        # As in OpenWhisk, only a result or an application error leaves a container fit for more.
        flags = 0 if value and not self._worker.sandbox.oom_kills() else protocol.LAST
        usage = usage or _UNMEASURED
        self._deliver(
            Frame(attempt.call, event, flags, "json", started_s, run_s, usage, value, note)
        )

    def _begin(self, call: int, container: ActionContainer) -> float:
        read = container.counters
        read.forget_peak()
        cpu_s, io_bytes, net_bytes = read.cpu_s(), read.io_bytes(), read.net_bytes()
        self._logs.begin_call()
        self._worker.board.begin(call, started_s := time.monotonic())
        self._worker.board.set_start_counters(
            call,
            -1.0 if cpu_s is None else cpu_s,
            -1.0,
            -1 if io_bytes is None else io_bytes,
            -1 if net_bytes is None else net_bytes,
        )
        return started_s

    def _arguments(self, attempt: Attempt) -> Arguments | None:
        try:
            data = read_arguments(self._worker.node.blobs, attempt.arguments)
        except OSError as error:
            raise Unavailable(f"a call's arguments cannot be read: {error.strerror}") from None
        return requests.read_arguments(data)

    async def _call(
        self,
        container: ActionContainer,
        connection: Connection,
        attempt: Attempt,
        given: Arguments | None,
    ) -> Ending:
        if given is None:
            connection[1].transport.abort()
            return Ending(failure=_MISCALLED)
        request = requests.run_request(self._worker.spec, self._action, attempt, given)
        return requests.read_run_reply(await _post(container, connection, "/run", request))

    def _deliver(self, frame: Frame) -> None:
        if self._worker.kill_reason is None and not self._worker.has_ended:
            self._outbox.append(frame)
            self._worker.hear()

    def _is_next(self, attempt: Attempt) -> bool:
        """Whether an attempt is still the worker's next call, and has not been taken back."""
        return (
            not self._worker.ending
            and bool(self._worker.calls.pending)
            and self._worker.calls.first is attempt
        )

    def _has_begun_a_call(self) -> bool:
        return self._worker.calls.is_first(self._worker.board.last_started())


async def _connect_once_it_listens(container: ActionContainer) -> Connection:
    while True:
        try:
            return await container.connect()
        except OSError:
            await asyncio.sleep(LISTEN_POLL_S)


async def _post(
    container: ActionContainer, connection: Connection, path: str, body: bytes
) -> requests.Reply:
    try:
        return await requests.post(connection, container.address, path, body)
    finally:
        connection[1].transport.abort()


async def _keep_reading(container: ActionContainer) -> None:
    """Poll the container's memory, since its cgroup's own peak includes the page cache.

    CPU time is read too, since a crash takes the cgroup with it.
    """
    while True:
        container.counters.cpu_s()
        container.counters.memory_bytes()
        await asyncio.sleep(PEAK_POLL_S)
