"""examples/weblog.py, with a clock on the links. benchmarks/coign.py puts the two side by side.

Communication time is how long requests to another site took, less that site's work on them.
"""

import hashlib
import io
from contextlib import redirect_stdout
from time import perf_counter

import weblog

from roost.components import runtime  # noqa: F401 - a host is started before any component
from roost.components.sites import exchange, hosts, sites
from roost.sdk.inline import InlineCalls

# Each site has its own clock, so it is no variable of the app, which would follow the calls.
exchange.waited_s = 0.0


def _timed(function, sign):
    def timed(*args):
        began_s = perf_counter()
        try:
            return function(*args)
        finally:
            exchange.waited_s += sign * (perf_counter() - began_s)

    return timed


exchange.Peer.request = _timed(exchange.Peer.request, 1)
sites._serve = _timed(sites._serve, -1)


def _waited_s():
    return exchange.waited_s


def _total_s():
    return _waited_s() + sum(sites.run_at(site, _waited_s) for site in list(sites.peers))


def main(folder, *reports):
    if InlineCalls.current is None:
        # Starting the host is no communication.
        hosts.ensure("storage-1")
    before_s, began_s = _total_s(), perf_counter()
    with redirect_stdout(io.StringIO()) as output:
        weblog.main(folder, *reports)
    run_s = perf_counter() - began_s
    digest = hashlib.sha256(output.getvalue().encode()).hexdigest()
    return {"communication_s": _total_s() - before_s, "run_s": run_s, "output": digest}
