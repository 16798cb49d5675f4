"""The first steps of a new zygote, which shed what its Python has inherited from the server."""

import io
import signal
import sys

from roost.worker.starting import zygote

# Python itself ignores these.
_LEFT_ALONE = (signal.SIGPIPE, signal.SIGXFSZ)


def main() -> None:
    # A server may have been started by `nohup`, or as a shell's background job.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in range(1, signal.SIGRTMIN):
        if number not in _LEFT_ALONE and signal.getsignal(number) is signal.SIG_IGN:
            default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            signal.signal(number, default)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Logs are UTF-8 whatever the locale, and can name any file.
            errors = "surrogateescape" if stream is sys.stdout else "backslashreplace"
            stream.reconfigure(encoding="utf-8", errors=errors)
    zygote.main()
