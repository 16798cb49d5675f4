"""`roost nodes`"""

import sys
import time
from typing import Annotated, Any
from urllib.parse import urlsplit

from typer import Argument, Option

from roost.cli.connection import get, segment, send
from roost.cli.groups import group
from roost.cli.printing import (
    JsonFlag,
    cores,
    print_json,
    print_listing,
    print_reply,
    print_table,
    size,
)
from roost.model.calls import DEFAULT_NAMESPACE
from roost.model.cpusets import format_cpuset, parse_cpuset
from roost.model.errors import InvalidInput
from roost.wire.cluster.tickets import read_ticket

MAX_TICKET_HOURS = 365 * 24
POLL_S = 0.2

Name = Annotated[str, Argument(help="A node's name.", metavar="NODE")]

_COLUMNS = [
    "NODE", "STATUS", "CPUS", ">DESIRED", ">ROOST", ">OTHERS", ">HAPPINESS", ">DISK", ">NETWORK",
    ">FREE MEMORY", ">RUNNING", ">WORKERS", "LABELS",
]  # fmt: skip


def list_nodes(as_json: JsonFlag = False) -> None:
    """List the running server's nodes and their load.

    DESIRED is the cores that all jobs on the node want; ROOST is what Roost itself uses, and
    OTHERS what other processes use. HAPPINESS is 1 when every job gets the CPU it wants. For
    nodes with several domains, a second table shows which functions are pinned to each. Another
    lists GPUs.

    \b
    Example:
      roost nodes list --json
    """
    listing = get("/v1/nodes")
    if as_json:
        print_json(listing)
        return
    if listing["nodes"]:
        print_table(_COLUMNS, map(_row, listing["nodes"]))
    else:
        hint = "`roost nodes ticket` adds one" if listing["controllers"] else "it has --nodes 0"
        print(f"The server has no nodes; {hint}.", file=sys.stderr)
    if rows := [row for node in listing["nodes"] for row in _domain_rows(node)]:
        print()
        print_table(["NODE", "DOMAIN'S CPUS", "MEMORY NODES", "PINNED"], rows)
    if rows := [_gpu_row(node, gpu) for node in listing["nodes"] for gpu in node.get("gpus", ())]:
        print()
        print_table(["NODE", "GPU", "MODEL", ">MEMORY", ">USED", ">BUSY", ">TAKEN"], rows)
    for node in listing["nodes"]:
        if node.get("obstacle"):
            print(f"{node['name']}: {node['obstacle']}")
    if listing["absent"]:
        print(f"Absent: {', '.join(listing['absent'])}")
    if urls := listing["controllers"]:
        print(f"Leader: {urls[0]}. Standing by: {', '.join(urls[1:]) or 'none'}")


def ticket(
    hours: Annotated[float, Option(help="How long machines can join with it.")] = 1.0,
    as_json: JsonFlag = False,
) -> None:
    """Make a ticket for `roost node --join`. Any number of machines can use it.

    Keep it as you would a password: a node gets the code and secrets of the calls that it runs.

    \b
    Example:
      roost nodes ticket --hours 24
    """
    if not 0 < hours <= MAX_TICKET_HOURS:
        raise InvalidInput(f"--hours must be above 0 and at most {MAX_TICKET_HOURS:,}, not {hours}")
    made = send("POST", "/v1/tickets", {"valid_s": hours * 3600})
    print_reply(made, made["ticket"], as_json=as_json)
    if urlsplit(read_ticket(made["ticket"]).urls[0]).hostname in ("127.0.0.1", "::1", "localhost"):
        print(
            "It works only on this machine; see `serve --host` and `--advertise`.", file=sys.stderr
        )


def tickets(as_json: JsonFlag = False) -> None:
    """List the tickets that have been made and not revoked.

    \b
    Example:
      roost nodes tickets
    """
    listing = get("/v1/tickets")
    rows = ([each["id"], each["created_at"], each["expires_at"]] for each in listing["tickets"])
    print_listing(listing, ["ID", "MADE", "EXPIRES"], rows, as_json=as_json)


def revoke(
    which: Annotated[str, Argument(help="A ticket's id, or the ticket.", metavar="TICKET")],
    as_json: JsonFlag = False,
) -> None:
    """Let no further machine join with a ticket. Those that have joined stay.

    \b
    Example:
      roost nodes revoke 3f9a61c07b2e
    """
    ticket_id = read_ticket(which).secret.partition(".")[0] if len(which) > 32 else which
    revoked = send("DELETE", f"/v1/tickets/{segment(ticket_id)}")
    print_reply(revoked, f"Revoked the ticket {revoked['id']}.", as_json=as_json)


def drain(
    name: Name,
    no_wait: Annotated[bool, Option("--no-wait", help="Return before it is empty.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Empty a node: its running calls finish, and it gets no more until `resume`.

    \b
    Example:
      roost nodes drain rack-7
    """
    reply = send("PUT", f"/v1/nodes/{segment(name)}/drain")
    while not no_wait and any(
        node["name"] == name and node["workers"] for node in get("/v1/nodes")["nodes"]
    ):
        time.sleep(POLL_S)
    print_reply(reply, f"{name} is {'draining' if no_wait else 'empty'}.", as_json=as_json)


def resume(name: Name, as_json: JsonFlag = False) -> None:
    """Give a drained node calls again.

    \b
    Example:
      roost nodes resume rack-7
    """
    reply = send("DELETE", f"/v1/nodes/{segment(name)}/drain")
    print_reply(reply, f"{name} takes calls again.", as_json=as_json)


def remove(name: Name, as_json: JsonFlag = False) -> None:
    """Shut a node out of the cluster. Calls that it is running are lost, so drain it first.

    \b
    Example:
      roost nodes remove rack-7
    """
    reply = send("DELETE", f"/v1/nodes/{segment(name)}")
    print_reply(reply, f"Removed {name}. It needs a ticket to return.", as_json=as_json)


nodes = group(
    "List nodes and their load; add, drain and remove them.", "roost nodes", list_nodes,
    ticket=ticket, tickets=tickets, revoke=revoke, drain=drain, resume=resume, remove=remove,
)  # fmt: skip


def _domain_rows(node: dict[str, Any]) -> list[list[object]]:
    rows: list[list[object]] = []
    for domain in node["domains"]:
        cpus = set(parse_cpuset(domain["cpus"]))
        names = [
            f"{pin['namespace']}/{pin['function']}".removeprefix(f"{DEFAULT_NAMESPACE}/")
            for pin in node["pins"]
            if cpus.intersection(parse_cpuset(pin["cpus"]))
        ]
        rows.append([node["name"], domain["cpus"], domain["mems"] or None, ", ".join(names)])
    return rows if len(rows) > 1 else []


def _gpu_row(node: dict[str, Any], gpu: dict[str, Any]) -> list[object]:
    parts = (gpu["busy_fraction"], gpu["taken_fraction"])
    sizes = size(gpu["memory_bytes"]), size(gpu["used_bytes"])
    percents = [None if part is None else f"{part:.0%}" for part in parts]
    return [node["name"], gpu["id"], gpu["name"], *sizes, *percents]


def _row(node: dict[str, Any]) -> list[object]:
    return [
        node["name"],
        node["status"],
        format_cpuset(node["cpus"]),
        cores(node["desired_cores"]),
        cores(node["overhead_cores"]),
        cores(node["foreign_cores"]),
        cores(node["happiness"]),
        size(node["io_bytes_per_s"], "/s"),
        size(node["net_bytes_per_s"], "/s"),
        size(node["free_memory_bytes"]),
        node["running"],
        len(node["workers"]),
        ",".join(node["labels"]),
    ]
