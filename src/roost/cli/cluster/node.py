"""`roost node`"""

import re
from typing import Annotated

from typer import Option

from roost import __version__
from roost.cli.cluster import hosting
from roost.cli.printing import JsonFlag, print_json
from roost.model.errors import InvalidInput
from roost.server.settings import Settings
from roost.wire.cluster.tickets import read_ticket


def node(
    join: Annotated[
        str | None,
        Option(envvar="ROOST_TICKET", metavar="TICKET", help="From `roost nodes ticket`."),
    ] = None,
    name: Annotated[str | None, Option(help="[default: this machine's name]")] = None,
    labels: hosting.Labels = None,
    gpus: hosting.Gpus = None,
    addresses: Annotated[
        list[str] | None,
        Option(
            "--address",
            metavar="IP[=URL]",
            help="An address of this machine to spread transfers over, with the controller's URL "
            "on that network if it differs. May be repeated.",
        ),
    ] = None,
    sandbox: hosting.Sandbox = Settings.sandbox,
    image: hosting.Image = None,
    allow_mounts: hosting.AllowMounts = None,
    max_workers: hosting.MaxWorkers = Settings.max_workers,
    memory_mb: hosting.MemoryMb = None,
    disk_mb_per_s: hosting.DiskSpeed = Settings.disk_mb_per_s,
    net_mb_per_s: hosting.NetSpeed = Settings.net_mb_per_s,
    drain_s: hosting.DrainS = Settings.drain_s,
    no_cgroups: hosting.NoCgroups = False,
    topology: hosting.TopologySource = None,
    no_pin: hosting.NoPin = False,
    shares: hosting.Shares = Settings.shares,
    cache_gb: hosting.CacheGb = Settings.cache_gb,
    peer_port: hosting.PeerPort = Settings.peer_port,
    peer_address: Annotated[
        str | None,
        Option(metavar="HOST[:PORT]", help="How other nodes reach that port, if through NAT."),
    ] = None,
    no_peers: hosting.NoPeers = False,
    log_format: hosting.LogFormat = "text",
    log_level: hosting.LogLevel = "info",
    as_json: JsonFlag = False,
) -> None:
    """Add this machine to a cluster, and run its calls until stopped.

    Code, environments and secrets follow by themselves. What joining gave is kept in ROOST_HOME, so
    a restart needs no ticket.

    \b
    Example:
      roost node --join TICKET --label ssd
    """
    options = dict(locals())

    from roost.model import events
    from roost.server.logs import log_to_stderr

    log_to_stderr(log_format, log_level)
    settings = hosting.settings_of(options)
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}", name):
        raise InvalidInput(f"a node's name is up to 48 letters, digits, _ and -, not {name!r:.60}")
    invitation = None if join is None else read_ticket(join)

    def on_ready(given_name: str) -> None:
        events.info("started", release=__version__, node=given_name)
        if as_json:
            print_json({"name": given_name}, indent=None)
        else:
            print(f"This machine is the node {given_name}.", flush=True)

    from roost.server.process import need_cluster_extra

    need_cluster_extra("roost node", "nats")
    from roost.server.node.agent import run_node

    run_node(settings, invitation, name, on_ready)
    events.info("stopped")
