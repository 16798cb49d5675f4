"""A script that lowers its limit on open files for good, and changes the interpreter's settings."""

import decimal
import os
import resource
import socket
import sys
import time

INPUTS = [200, 300]
IS_A_SCRIPT = True
MAY_NOT_BE = ["reused", "moved"]


def run(open_files):
    before = (
        str(decimal.Decimal(1) / 3),
        socket.getdefaulttimeout(),
        sys.getrecursionlimit(),
        time.strftime("%H:%M", time.localtime(0)),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    decimal.getcontext().prec = 4
    socket.setdefaulttimeout(30)
    sys.setrecursionlimit(5000)
    os.environ["TZ"] = "IST-5:30"
    time.tzset()
    resource.setrlimit(resource.RLIMIT_FSIZE, (open_files * 2**20,) * 2)
    return before
