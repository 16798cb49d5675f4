"""`roost split network`"""

import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from roost.cli.outputs import check_outputs
from roost.cli.printing import JsonFlag, print_json, print_table
from roost.cli.split.options import NETWORK, names_in, save, say
from roost.model.components import CLIENT
from roost.model.errors import InvalidInput
from roost.model.split.orders import Orders

_PROBE = "from roost.components.coign.probe import main\n"


def network(
    sites: Annotated[list[str], Argument(help="Labels, or names of nodes.", metavar="SITE...")],
    out: Annotated[Path, Option(help="Where to write it.", metavar="FILE")] = NETWORK,
    as_json: JsonFlag = False,
) -> None:
    """Measure latency and bandwidth between this client and sites, and among those.

    It times real calls between components, on the running server.

    \b
    Example:
      roost split network storage
    """
    from roost.cli.apps.programs import read_program
    from roost.cli.apps.running import run_main
    from roost.cli.connection import need_running_server
    from roost.formats.splits import encode
    from roost.policy.split.coign.network import Network, fit_link
    from roost.policy.split.coign.plans import MAX_SITES

    names = [name for name in names_in(sites) if name != CLIENT]
    if not 0 < len(names) < MAX_SITES:
        raise InvalidInput(f"name 1 to {MAX_SITES - 1} sites other than the client")
    check_outputs([out])
    need_running_server()
    say("measuring, for a few seconds a link")
    with tempfile.TemporaryDirectory(prefix="roost-") as folder:
        (path := Path(folder, "split_probe.py")).write_text(_PROBE)
        orders = Orders(adapts=False, class_sites={name: name for name in names})
        sampled: Any = run_main(read_program(str(path)), names, orders, as_json=True)["result"]
    links = [(a, b, fit_link([*map(tuple, samples)])) for a, b, samples in sampled]
    save(
        out, encode(Network(min((link for *_, link in links), key=lambda x: x.bytes_per_s), links))
    )
    if as_json:
        listed = [{"sites": [a, b], **vars(link)} for a, b, link in links]
        print_json({"network": str(out), "links": listed})
        return
    print_table(
        ["BETWEEN", "AND", ">LATENCY", ">BANDWIDTH"],
        [
            [a, b, f"{link.latency_s * 1e3:.2f} ms", f"{link.bytes_per_s * 8e-6:,.1f} Mbit/s"]
            for a, b, link in links
        ],
    )
