"""What `main` can see of its process under `roost run`, beside the same file run as a script."""

import json
import os
import signal
import sys
import textwrap
from pathlib import Path

import pytest

from harness import is_alive, wait_for
from roost.worker.linux.proctree import descendants

pytestmark = pytest.mark.long

AS_A_SCRIPT = "\nif __name__ == '__main__':\n    main()\n"


def write(user, name, source):
    return user.write(name, textwrap.dedent(source) + AS_A_SCRIPT)


def as_plain_python(user, name, source, *words, **options):
    """Both ways must print the same. Returns that."""
    write(user, name, source)
    plain = user.roost(name, *words, command=[sys.executable], **options)
    ran = user.roost("run", name, *words, **options)
    assert (ran.stdout, ran.stderr) == (plain.stdout, plain.stderr)
    return ran


def test_main_sees_the_process_of_a_script(server):
    source = """
        import logging, os, pickle, signal, sys, threading, warnings
        import roost

        class Model: ...

        @roost.function
        def speak():
            print("from the function")

        def main():
            print("before")
            speak() if __name__ == "__main__" else speak.remote()
            print([signal.getsignal(number) for number in range(1, 32)])
            print(signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.set_wakeup_fd(-1))
            print(sys.flags, sys.argv, sys.path[0], warnings.filters, sys.excepthook)
            print(len(os.listdir("/proc/self/task")), [t.name for t in threading.enumerate()])
            print(sys.stdout.errors, sys.stdout.line_buffering, sys.stdin.read())
            print(sorted({"typer", "rich", "msgspec"} & set(sys.modules)))
            with open(int(sys.argv[1])) as passed:
                print(os.pread(passed.fileno(), 99, 0))
            print(sys.modules["__main__"].__file__ == __file__)
            print(pickle.loads(b"c__main__\\nModel\\n.") is Model)
            try:
                os.wait()
            except ChildProcessError:
                print("no children")
            print(logging.root.handlers)
            logging.basicConfig(level=logging.DEBUG, format="%(levelname)s %(message)s")
            logging.info("kept")
            speak() if __name__ == "__main__" else speak.remote()
    """
    with server.user.write("passed.txt", "a descriptor").open() as file:
        fd = file.fileno()
        ran = as_plain_python(server.user, "seen.py", source, fd, stdin="typed", pass_fds=[fd])
    assert ran.stdout.startswith("before\nfrom the function\n")
    assert ran.stderr == "INFO kept\n"


def test_threads_and_exit_handlers_outlast_main_and_can_make_calls(server):
    source = """
        import atexit, sys, threading
        import roost

        @roost.function
        def double(n):
            return 2 * n

        def show(n):
            print(double(n) if __name__ == "__main__" else double.remote(n))

        def after_main():
            threading.main_thread().join()
            show(1)

        def main():
            atexit.register(show, 2)
            threading.Thread(target=after_main).start()
            sys.exit(0)
    """
    assert as_plain_python(server.user, "late.py", source).stdout == "2\n4\n"


def test_an_uncaught_error_goes_to_the_apps_hook_and_a_broken_pipe_is_an_error(server):
    source = """
        import atexit, sys, traceback

        def hook(kind, error, frames):
            print(kind.__name__, traceback.extract_tb(frames)[-1].name)

        def main():
            atexit.register(print, "at exit")
            sys.excepthook = hook
            raise BrokenPipeError
    """
    ran = as_plain_python(server.user, "hooked.py", source, status=1)
    assert ran.stdout == "BrokenPipeError main\nat exit\n"


def test_pools_of_every_kind_run_plain_and_decorated_functions(server):
    source = """
        import multiprocessing, signal
        import joblib, roost

        SCALE = 1

        def plain(n):
            return n * n

        def scaled(n):
            return SCALE * n

        @roost.function
        def decorated(n):
            return n * n

        @roost.function
        def pools():
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(decorated, [2]), pool.map(plain, [3]))
                    print(pool.apply(signal.getsignal, [signal.SIGTERM]))
            print(joblib.Parallel(2)(joblib.delayed(f)(4) for f in (decorated, plain)))

        def main():
            global SCALE
            pools()
            pools() if __name__ == "__main__" else pools.remote()
            SCALE = 10
            print(joblib.Parallel(2)([joblib.delayed(scaled)(5)]))
    """
    ran = server.user.roost("run", server.user.write("pools.py", source))
    assert (ran.stdout, ran.stderr) == (("[4] [9]\n0\n" * 3 + "[16, 16]\n") * 2 + "[50]\n", "")


HOLDER = """
    import os, signal, sys, time
    import roost

    @roost.function
    def hold():
        print(os.getpid(), roost.current_call().id)
        time.sleep(600)

    def main():
        hold.remote()
"""


@pytest.mark.parametrize(
    ("number", "to_group"), [(signal.SIGTERM, False), (signal.SIGINT, True), (signal.SIGHUP, True)]
)
def test_a_signal_that_ends_main_cancels_its_calls(server, number, to_group):
    run = server.user.start("run", server.user.write("holder.py", HOLDER), process_group=0)
    worker, call = run.stdout.readline().split()
    (os.killpg if to_group else os.kill)(run.pid, number)
    assert run.wait(60) == 128 + number
    assert server.final(call)["status"] == "cancelled"
    wait_for(lambda: not is_alive(worker))
    assert "Traceback" not in run.stderr.read()


def test_main_gets_each_signal_once_whether_sent_to_the_command_or_its_group(server):
    source = """
        import signal

        def main():
            numbers = [signal.SIGINT, signal.SIGUSR1, signal.SIGTERM]
            signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
            print("ready", flush=True)
            while (number := signal.sigwait(numbers)) != signal.SIGTERM:
                print(number.name, flush=True)
    """
    run = server.user.start("run", server.user.write("counter.py", source), process_group=0)
    assert run.stdout.readline() == "ready\n"
    for send, number in [(os.killpg, signal.SIGINT), (os.kill, signal.SIGUSR1)] * 50:
        send(run.pid, number)
        assert run.stdout.readline() == f"{number.name}\n"
    # The process that tells the two kinds apart gets these as one, since it cannot run.
    commands = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in descendants(run.pid)}
    (witness,) = (pid for pid, command in commands.items() if "sigtimedwait" in command)
    os.kill(witness, signal.SIGSTOP)
    for _ in range(5):
        os.killpg(run.pid, signal.SIGINT)
        assert run.stdout.readline() == "SIGINT\n"
    os.kill(witness, signal.SIGCONT)
    run.terminate()
    assert (run.stdout.read(), run.wait(60)) == ("", 0)


def test_half_lines_of_calls_that_ran_in_turn_keep_their_order(server):
    source = """
        import roost

        @roost.function
        def show(n):
            print(n, end="..." if n < 2 else "\\n")

        @roost.function
        def outer():
            for n in range(3):
                show.remote(n)

        def main():
            outer.remote()
    """
    assert server.user.roost("run", server.user.write("dots.py", source)).stdout == "0...1...2\n"


def test_with_json_the_output_of_mains_children_stays_out_of_the_document(server):
    source = "import os\ndef main():\n    return os.system('echo noise')"
    ran = server.user.roost("run", "--json", server.user.write("noisy.py", source))
    assert (json.loads(ran.stdout)["result"], ran.stderr) == (0, "noise\n")


def test_the_debugger_works_in_main_and_a_function_says_how_to_reach_it(server):
    source = """
        import roost

        @roost.function
        def stop(secret):
            breakpoint()
            return secret

        def main():
            try:
                stop.remote(1)
            except roost.RoostError as error:
                print(error)
            with roost.inline():
                stop.remote(6)
    """
    path = server.user.write("stops.py", source)
    said = server.user.roost("run", path, stdin="p secret * 7\ncontinue\n").stdout
    assert "`with roost.inline():`" in said
    assert "(Pdb) 42\n" in said
