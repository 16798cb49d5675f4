"""An app's `main`, from its import to the end of the calls that it made."""

import atexit
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from select import POLLERR
from select import poll as poll_descriptors
from typing import Any, NamedTuple

from roost.model.errors import InvalidInput, NotFound, RoostError, Unauthorized
from roost.model.text import one_line
from roost.sdk.context import context
from roost.sdk.inline import inline
from roost.sdk.loading.bytecode import drop_doubtful_bytecode
from roost.sdk.loading.importing import import_app
from roost.sdk.loading.main_module import pickle_as_a_script
from roost.sdk.run import script
from roost.sdk.run.calling import Guide, call_main, exit_0_as_return, find_main, guided, run_endings
from roost.sdk.run.command import CANCEL, LAUNCH, RESULT, START, Command
from roost.sdk.run.entry import bind_arguments


class Launch(NamedTuple):
    import_paths: list[str]
    modules: list[str]
    main_module: str
    argv: list[str]
    # Whether main's value is wanted as JSON, and so all output on standard error.
    as_json: bool
    # The fields of `Orders`.
    orders: Sequence[Any] | None = None
    # If not, a value that has no JSON view is no failure.
    wants_value: bool = True
    # The fields of `Script`, if it is run in place of a `main`.
    script: Sequence[Any] | None = None
    # With orders: the descriptor of the socket to the run's guard.
    guard_fd: int | None = None


# Is given a run's orders, its script and the guard's descriptor.
Prepare = Callable[[Sequence[Any], script.Script | None, int | None], Guide]


class Program:
    """The life of the process that `roost run` starts for `main`."""

    def __init__(self, command: Command, prepare: Prepare | None) -> None:
        self._command = command
        self._launch = launch = Launch(*command.ask(LAUNCH))
        self._script = script.Script(*launch.script) if launch.script else None
        self._guide = None
        if prepare and launch.orders:
            self._guide = prepare(launch.orders, self._script, launch.guard_fd)
        self._pid = os.getpid()
        self._excepthook = sys.excepthook
        self._inline = ExitStack()
        self._value: object = None
        # Whether calls are waited for. After a failure they are cancelled instead.
        self._goes_on = False
        self._has_script_failed = False

    def run(self) -> None:
        """Import the app and call its `main`. Raises SystemExit for any status but 0."""
        launch = self._launch
        # Registered first, it comes after the app's own threads and exit handlers.
        atexit.register(self._at_exit)
        sys.argv = list(launch.argv)
        drop_doubtful_bytecode(launch.import_paths, [*launch.modules, launch.main_module])
        if self._script is not None:
            self._run_script(self._script)
            return
        with self._ending_on_failure():
            with self._users_code():
                import_app(launch.import_paths, launch.modules, main=launch.main_module)
            pickle_as_a_script(launch.main_module)
            main = find_main(launch.main_module)
            arguments = bind_arguments(main, launch.argv[1:])
            self._start()
            with exit_0_as_return(), guided(self._guide), self._users_code():
                self._value = call_main(main, arguments)
            # Components stay for as long as the app's threads and exit handlers can use them.
            if not context.endings:
                self._conclude()

    def _run_script(self, given: script.Script) -> None:
        """Run a script. The guide ends at exit, after the script's threads and exit handlers."""
        launch, guide = self._launch, self._guide
        with self._ending_on_failure():
            script.set_search_path(given)
            if launch.modules:
                with self._users_code():
                    import_app(launch.import_paths, launch.modules)
            else:
                sys.path += launch.import_paths[1:]
            self._start()
            if guide is not None:
                guide.begin()
            try:
                script.run(given, guide.take_definitions if guide else None)
            except SystemExit as exit:
                self._has_script_failed = bool(exit.code)
                if launch.modules:
                    raise
                ending = exit
            else:
                return
        # No thread waits for a call, so nothing has to be cancelled before the exit handlers run.
        raise ending

    def _start(self) -> None:
        try:
            version, context.has_met_server = self._command.ask(START)
        except ConnectionError:
            # The command says why.
            sys.exit(1)
        self._goes_on = True
        if version is None:
            self._inline.enter_context(inline())
        else:
            context.app, context.version = version["app"], version["version"]
            context.await_output, context.unseen = self._command.await_output, set()

    def _conclude(self) -> None:
        """Wait for what is still running, and then give main's value if that is yet to be done."""
        if os.getpid() != self._pid:
            return
        run_endings()
        if context.version is not None:
            from roost.sdk.run.finishing import await_calls

            await_calls([context.version])
        value, self._value = self._value, None
        if value is None:
            return
        if self._launch.as_json and self._launch.wants_value:
            self._command.ask(RESULT, _json_view(value))
        else:
            print(value)

    def _at_exit(self) -> None:
        try:
            with self._ending_on_failure(), self._inline:
                if self._script and self._guide and os.getpid() == self._pid:
                    self._guide.end()
                if self._script and self._has_script_failed:
                    run_endings()
                elif self._goes_on:
                    self._conclude()
                    if self._script is None:
                        with suppress(AttributeError, ValueError):
                            sys.stdout.flush()
        except SystemExit as exit:
            # An exit handler has no other way to set the status.
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            os._exit(exit.code if isinstance(exit.code, int) else 1)

    @contextmanager
    def _users_code(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, BrokenPipeError) and _is_output_closed():
                raise
            self._show(error)
            sys.exit(1)

    def _show(self, error: Exception) -> None:
        from roost.sdk.tracebacks import format_traceback

        with suppress(Exception):
            sys.stdout.flush()
        if sys.excepthook is self._excepthook:
            print(format_traceback(error), end="", file=sys.stderr)
            return
        frames = script.own_frames(error)
        sys.excepthook(type(error), error.with_traceback(frames), frames)

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        """Turn a failure into an exit status, and cancel the calls that threads may wait for."""
        try:
            yield
        except BaseException as error:
            if os.getpid() == self._pid:
                self._cancel(is_interrupted=isinstance(error, KeyboardInterrupt))
            if isinstance(error, KeyboardInterrupt):
                sys.exit(130)
            if isinstance(error, BrokenPipeError) and _is_output_closed():
                # The reader, such as `head`, has seen enough. Python would try to flush again.
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                sys.exit(0)
            if isinstance(error, RoostError):
                print(f"roost: {one_line(str(error))}", file=sys.stderr)
                sys.exit(2 if isinstance(error, InvalidInput | NotFound | Unauthorized) else 1)
            raise

    def _cancel(self, *, is_interrupted: bool) -> None:
        self._goes_on = False
        with suppress(Exception, KeyboardInterrupt):
            run_endings()
        with suppress(ConnectionError, KeyboardInterrupt):
            self._command.ask(CANCEL, context.has_given_up or is_interrupted)


def main(prepare: Prepare | None = None) -> None:
    """What `roost run` starts. The one argument is the command's address."""
    Program(Command(sys.argv[1]), prepare).run()


def _is_output_closed() -> bool:
    output = poll_descriptors()
    output.register(1, POLLERR)
    return bool(output.poll(0))


def _json_view(value: object) -> object:
    from roost.wire import jsonview

    try:
        return json.loads(jsonview.encode(value))
    except jsonview.Unencodable as error:
        raise RoostError(f"main's {error}") from None
