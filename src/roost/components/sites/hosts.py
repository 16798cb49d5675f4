"""A program's hosts, as its client starts and ends them."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

from roost.components.objects.site import site
from roost.components.objects.upcalls import upcalls
from roost.components.sites import sites
from roost.components.sites.host_calls import EXPLAIN_WITHIN_S, Host, hosts
from roost.components.sites.link import Link
from roost.model.components import CLIENT, HOST_FUNCTION
from roost.model.errors import RemoteError, RoostError, Unavailable
from roost.sdk.calls import client
from roost.sdk.calls.target import Target
from roost.sdk.context import context
from roost.sdk.transport import request_json

END_WITHIN_S = 5.0


_starting: dict[str, threading.Lock] = {}


def ensure(where: str) -> None:
    """Have a host on that node."""
    if where not in (CLIENT, site.name, *sites.peers):
        sites.run_at(CLIENT, start, where)


def start(node: str) -> None:
    with _starting.setdefault(node, threading.Lock()):
        if node in sites.peers:
            return
        name = os.urandom(16).hex()
        link = Link(name)
        target = Target(f"{context.app}.{HOST_FUNCTION}", context.version, {"node": node})
        arguments = client.prepare(target, (node, name), {})[1]
        host = Host(client.submit_one(target, arguments, wait=False).ids[0], link)
        is_first, hosts[node] = not hosts, host
        threading.Thread(target=_watch, args=(host,), name="roost-host", daemon=True).start()
        try:
            sites.attach(node, link)
        except Unavailable as error:
            cause = host.cause if host.ended.wait(EXPLAIN_WITHIN_S) else str(error)
            raise RemoteError(f"no component can be put on {node}: {cause}", "node_lost") from None
        except BaseException:
            link.close()
            raise
        if is_first:
            context.endings.append(end_all)
        if context.offers is not None:
            # The controller finds this worker by the call that has started the host.
            with suppress(RoostError):
                request_json(
                    "POST", "/v1/sdk/components", {"hosts": [host.call_id], "is_new": True}
                )
        if site.observer is not None:
            site.observer.welcome(node)
        upcalls.after_host_starts(node, host.call_id)


def end_all() -> None:
    upcalls.before_hosts_end()
    for host in hosts.values():
        host.link.close()
    for host in hosts.values():
        host.ended.wait(END_WITHIN_S)


def _watch(host: Host) -> None:
    """A node that loses its power closes no link, and only the controller notices."""
    with suppress(RoostError):
        while not (outcomes := client.poll([host.call_id], client.POLL_WAIT_S)):
            pass
        if (error := outcomes[0].error) is not None:
            host.cause = ": ".join(filter(None, (error["type"], error["message"])))
        elif outcomes[0].status == "cancelled":
            host.cause = f"its call {host.call_id} was cancelled"
    host.link.close()
    host.ended.set()
