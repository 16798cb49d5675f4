"""A command-line tool that asks a question, writes bytes, and looks at its standard streams."""

import logging
import sys

INPUTS = ["ask", "bytes", "warn"]


def run(step):
    if step == "ask":
        return input("name? ")
    if step == "bytes":
        # The cut falls inside a character.
        for part in (b"caf\xc3", b"\xa9\n"):
            sys.stdout.flush()
            sys.stdout.buffer.write(part)
    if step == "warn":
        logging.warning("logging was never set up")
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return [(each.encoding, each.errors, each.fileno(), each.isatty()) for each in streams]
