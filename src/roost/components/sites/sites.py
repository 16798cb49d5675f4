"""The program's other sites: linking to them, and running a function at one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from roost.components.errors import Unsent, capture, raise_captured
from roost.components.objects import copying
from roost.components.objects.cell import Cell
from roost.components.objects.site import site
from roost.components.outside.ledger import News
from roost.model.components import CLIENT
from roost.model.errors import RemoteError, RoostError

if TYPE_CHECKING:
    from roost.components.sites.exchange import Peer
    from roost.components.sites.link import Link

T = TypeVar("T")

peers: dict[str, Peer] = {}
_linking: dict[str, threading.Lock] = {}
# A fork of a site is no site.
os.register_at_fork(after_in_child=peers.clear)


def run_at(where: str, function: Callable[..., T], *args: Any) -> T:
    """Run a function at a site, and return or raise as it does.

    Raises Unsent if it never got there, and RemoteError if the site was lost meanwhile.
    """
    if where == site.name:
        return function(*args)
    peer = peers.get(where) or _link_to(where)
    reply = peer.request(copying.dumps((function, args), "a message"))
    if reply is None:
        raise RemoteError(f"{where} was lost during a call: {why_lost(where)}", "node_lost")
    succeeded, value = copying.loads(reply)
    return value if succeeded else raise_captured(value, where)  # type: ignore[no-any-return]


def share_variables(where: str) -> None:
    """Exchange the changes to the app's variables with that site, as a call does."""
    if where != site.name:
        news = copying.ledger.news_for(where)
        copying.ledger.take(where, run_at(where, _answer_news, site.name, news))


def _answer_news(where: str, news: News) -> News:
    copying.ledger.take(where, news)
    return copying.ledger.news_for(where)


def locate(cell: Cell) -> None:
    """Ask the client, which makes every move."""
    if site.name != CLIENT:
        with suppress(Unsent):
            if (found := run_at(CLIENT, _whereabouts, cell.id)) and found[0] != site.name:
                cell.redirect(*found)


def why_lost(where: str) -> str:
    if where == CLIENT:
        return "the program has ended"
    from roost.components.sites import host_calls

    try:
        return run_at(CLIENT, host_calls.why_lost, where)
    except (Unsent, RoostError):
        return "the link to it broke"


def serve_on(link: Link) -> None:
    """Answer the requests that come on a link from a process that is no site."""
    from roost.components.sites.exchange import Peer

    Peer(link, _serve, lambda _: None).start()


def attach(where: str, link: Link) -> Peer:
    from roost.components.sites.exchange import Peer

    def on_end(ended: Peer) -> None:
        if peers.get(where) is ended:
            del peers[where]

    link.wait_for_peer()
    copying.ledger.forget(where)
    peer = peers[where] = Peer(link, _serve, on_end)
    peer.start()
    return peer


def _link_to(where: str) -> Peer:
    """Link this host to another host, by way of the client."""
    from roost.components.sites.link import Link

    if CLIENT in (where, site.name):
        raise Unsent(why_lost(where))
    with _linking.setdefault(where, threading.Lock()):
        if (peer := peers.get(where)) is not None:
            return peer
        name = os.urandom(16).hex()
        try:
            link = Link(name)
            run_at(CLIENT, run_at, where, _answer_link, site.name, name)
            return attach(where, link)
        except RoostError as error:
            raise Unsent(str(error)) from None


def _answer_link(where: str, name: str) -> None:
    from roost.components.sites.link import Link

    attach(where, Link(name))


def _serve(request: bytes) -> bytes:
    try:
        function, args = copying.loads(request)
        return copying.dumps((True, function(*args)), "a message")
    except BaseException as error:
        return copying.dumps((False, capture(error)), "a message")


def _whereabouts(cell_id: str) -> tuple[str, int] | None:
    cell = site.cells.get(cell_id)
    return None if cell is None else site.export(cell)[2:4]
