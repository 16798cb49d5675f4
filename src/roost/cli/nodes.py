"""`roost nodes`"""

import sys
from typing import Any

from roost.cli.connection import get
from roost.cli.printing import JsonFlag, cores, print_json, print_table, size

_COLUMNS = [
    "NODE", "STATUS", "CPUS", ">DESIRED", ">ROOST", ">OTHERS", ">HAPPINESS", ">DISK", ">NETWORK",
    ">FREE MEMORY", ">RUNNING", ">WORKERS", "LABELS",
]  # fmt: skip


def nodes(as_json: JsonFlag = False) -> None:
    """List the running server's nodes and their load.

    DESIRED is the cores that all jobs on the node want; ROOST is what Roost itself uses, and
    OTHERS what other processes use. HAPPINESS is 1 when every job gets the CPU it wants.

    \b
    Example:
      roost nodes --json
    """
    listing = get("/v1/nodes")
    if as_json:
        print_json(listing)
    elif listing["nodes"]:
        print_table(_COLUMNS, map(_row, listing["nodes"]))
    else:
        print("No nodes; the server was started with --nodes 0.", file=sys.stderr)


def _row(node: dict[str, Any]) -> list[object]:
    return [
        node["name"],
        node["status"],
        cpu_list(node["cpus"]),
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


def cpu_list(cpus: list[int]) -> str:
    """In cpuset syntax, such as 0-3,6."""
    firsts = [cpu for cpu in cpus if cpu - 1 not in cpus]
    lasts = [cpu for cpu in cpus if cpu + 1 not in cpus]
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
