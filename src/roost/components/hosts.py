"""A program's hosts, as its client starts and ends them; and a host's own life."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from roost.components import copying, sites, spawning
from roost.components.link import Link
from roost.components.site import site
from roost.model.components import CLIENT, HOST_FUNCTION
from roost.model.errors import RemoteError, RoostError, Unavailable
from roost.sdk import client
from roost.sdk.context import context
from roost.sdk.transport import request_json

# The link breaks a moment before the controller can say why.
EXPLAIN_WITHIN_S = 3.0
END_WITHIN_S = 5.0


@dataclass
class Host:
    call_id: str
    link: Link
    ended: threading.Event = field(default_factory=threading.Event)
    cause: str = "the link to it broke"


# By node, the latest of each.
hosts: dict[str, Host] = {}
_starting: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=hosts.clear)


def start(node: str) -> None:
    from roost.components import resources

    with _starting.setdefault(node, threading.Lock()):
        if node in sites.peers:
            return
        name = os.urandom(16).hex()
        link = Link(name)
        target = client.Target(f"{context.app}.{HOST_FUNCTION}", context.version, {"node": node})
        observer = copying.dumps(site.observer, "the observer")
        arguments = client.encode_arguments(target, (node, name, observer), {})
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
        resources.on_host(node, host.call_id)


def why_lost(node: str) -> str:
    if (host := hosts.get(node)) is None:
        return "it has no host of this program's"
    host.ended.wait(EXPLAIN_WITHIN_S)
    return host.cause


def end_all() -> None:
    from roost.components import resources

    spawning.wait_for_all()
    resources.stop()
    for host in hosts.values():
        host.link.close()
    for host in hosts.values():
        host.ended.wait(END_WITHIN_S)


def serve(node: str, link_name: str, observer: bytes) -> None:
    """The whole of a host's call. Its worker then ends, which frees all that it held."""
    context.is_last_call = True
    site.become(node)
    copying.ledger.become(node)
    # This window began in the zygote.
    site.monitor.take()
    site.observer = copying.loads(observer)
    if site.observer is not None:
        site.observer.install()
    link = Link(link_name)
    # The client was there first, unless it has gone.
    waiting = threading.Timer(END_WITHIN_S, link.close)
    waiting.start()
    try:
        peer = sites.attach(CLIENT, link)
    except Unavailable:
        return
    finally:
        waiting.cancel()
    peer.ended.wait()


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
