"""`roost router`"""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from roost.cli.printing import JsonFlag, print_json
from roost.model.errors import InvalidInput
from roost.sdk.connection.home import home_path

if TYPE_CHECKING:
    from roost.server.router import HopReport

MAIN_TABLE = 254


def router(
    route: Annotated[
        str, Argument(help="The route's destination: a network, default, or ::/0.", metavar="ROUTE")
    ],
    table: Annotated[
        int, Option(min=1, max=2**32 - 1, metavar="N", help="The routing table's number.")
    ] = MAIN_TABLE,
    restore: Annotated[
        bool, Option("--restore", help="Only put back what an agent that crashed has changed.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """On a Linux router, keep moving a multipath route's weights away from congested next hops.

    It watches the queue of each hop's device until it is stopped, and then puts the weights back.
    It needs root or CAP_NET_ADMIN, and no Roost server.

    \b
    Example:
      roost router 10.2.0.0/16
    """
    import ipaddress

    try:
        network = ipaddress.ip_network("0.0.0.0/0" if route.lower() == "default" else route)
    except ValueError:
        raise InvalidInput(f"ROUTE is like 10.2.0.0/16 or default, not {route!r:.60}") from None

    from roost.pin.signals import on_stop_request
    from roost.server.router import open_router

    with open_router(Path(home_path()), network, table, _json if as_json else _line) as agent:
        was_restored = agent.restore()
        if restore:
            if not was_restored:
                print(f"There is nothing to put back for {network}.", file=sys.stderr)
            return
        # So that no signal can interrupt a change.
        stops: list[bool] = []
        with on_stop_request(lambda: stops.append(True)):
            try:
                agent.balance(until=lambda: bool(stops))
            finally:
                agent.restore()


def _json(event: str, hops: "list[HopReport]") -> None:
    print_json({"event": event, "hops": [hop._asdict() for hop in hops]}, indent=None)


def _line(event: str, hops: "list[HopReport]") -> None:
    cells = (
        f"{hop.device}{f' via {hop.gateway}' if hop.gateway else ''} weight {hop.weight:3}"
        + ("" if hop.congestion is None else f" ({hop.congestion:4.0%} congested)")
        for hop in hops
    )
    print(f"{time.strftime('%H:%M:%S')}  {event:8}  {'   '.join(cells)}", flush=True)
