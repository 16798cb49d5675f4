"""`roost serve`"""

import os
from typing import Annotated

from typer import Option

from roost import __version__
from roost.cli.cluster import hosting
from roost.cli.printing import JsonFlag, print_json
from roost.model.s3_address import parse_address, take_keys
from roost.server.settings import DEFAULT_PORT, DEFAULT_WEB_PORT, Settings, take_key


def serve(
    port: Annotated[
        int | None,
        Option(help=f"0 for any free port. [default: {DEFAULT_PORT}, or any if that is taken]"),
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = Settings.host,
    nodes: Annotated[
        int, Option(help="Slice this machine's cores into this many nodes; 0 for none.")
    ] = Settings.nodes,
    labels: hosting.Labels = None,
    gpus: hosting.Gpus = None,
    sandbox: hosting.Sandbox = Settings.sandbox,
    image: hosting.Image = None,
    allow_mounts: hosting.AllowMounts = None,
    bus: Annotated[
        str | None,
        Option(envvar="ROOST_BUS", help="nats://HOST:PORT,…, through which other machines join."),
    ] = None,
    store: Annotated[
        str | None,
        Option(envvar="ROOST_STORE", help="postgresql://… [default: SQLite in ROOST_HOME]"),
    ] = None,
    blobs: Annotated[
        str | None,
        Option(help="For code and large values: s3://BUCKET/PREFIX, or a folder that is shared."),
    ] = None,
    accept_lost_blobs: Annotated[
        bool,
        Option("--accept-lost-blobs", help="Move to or from S3 although some blobs are missing."),
    ] = False,
    advertise: Annotated[
        str | None, Option(help="The URL by which other machines reach this server.")
    ] = None,
    web_domain: Annotated[
        str | None, Option(help="Give web apps host names under this domain, in place of ports.")
    ] = None,
    web_port: Annotated[
        int | None, Option(help=f"The port of those host names. [default: {DEFAULT_WEB_PORT}]")
    ] = None,
    tls_cert: Annotated[str | None, Option(help="Serve HTTPS with this PEM file.")] = None,
    tls_key: Annotated[str | None, Option(help="Its private key, if that is apart.")] = None,
    tls_ca: Annotated[
        str | None, Option(help="Certificates that vouch for the controllers and for NATS.")
    ] = None,
    node_policy: Annotated[
        str,
        Option(
            help="happiness, literal[:alpha=A,beta=B,gamma=G], round-robin, fewest-in-flight "
            "or hashed[:busy=N]."
        ),
    ] = Settings.node_policy,
    warmth: Annotated[
        str, Option(help="When apps are kept loaded: forecast[:N], hybrid[:…] or fixed:MINUTES.")
    ] = Settings.warmth,
    keep_alive_s: Annotated[
        float | None,
        Option(help="A fixed time for which idle workers stay, in place of --warmth."),
    ] = None,
    minute_s: Annotated[
        float, Option(help="Shorten the warmth policy's minutes, to watch it learn.")
    ] = Settings.minute_s,
    max_workers: hosting.MaxWorkers = Settings.max_workers,
    memory_mb: hosting.MemoryMb = None,
    disk_mb_per_s: hosting.DiskSpeed = Settings.disk_mb_per_s,
    net_mb_per_s: hosting.NetSpeed = Settings.net_mb_per_s,
    max_queue: Annotated[
        int, Option(help="Waiting calls of one function, past which it answers 429.")
    ] = Settings.max_queue,
    retention_days: Annotated[
        float, Option(help="How long finished calls and their logs are kept.")
    ] = Settings.retention_days,
    max_records: Annotated[
        int, Option(help="Past this many records, the oldest that nobody needs go early.")
    ] = Settings.max_records,
    max_store_gb: Annotated[
        float, Option(help="Past this size, the oldest records that nobody needs go early.")
    ] = Settings.max_store_gb,
    drain_s: hosting.DrainS = Settings.drain_s,
    fsync: Annotated[
        bool,
        Option(
            "--fsync",
            help="Also sync the record of a call before its waiting caller gets the result.",
        ),
    ] = False,
    no_cgroups: hosting.NoCgroups = False,
    topology: hosting.TopologySource = None,
    no_pin: hosting.NoPin = False,
    shares: hosting.Shares = Settings.shares,
    cache_gb: hosting.CacheGb = Settings.cache_gb,
    peer_port: hosting.PeerPort = Settings.peer_port,
    no_peers: hosting.NoPeers = False,
    seed: Annotated[int | None, Option(help="Seed the policy's random choices.")] = None,
    log_format: hosting.LogFormat = "text",
    log_level: hosting.LogLevel = "info",
    as_json: JsonFlag = False,
) -> None:
    """Run the controller, the nodes and the store in one process.

    State lives in ROOST_HOME. ROOST_TOKEN, if set, is the token that clients must send.
    ROOST_KEY, or else the file `key` in the home, is what secrets are encrypted with. With --bus
    other machines can join, and with --store too a second server with the same key stands by.
    S3's keys, region and endpoint come from the AWS_* variables.

    \b
    Example:
      roost serve --nodes 2
      roost serve --host 0.0.0.0 --bus nats://10.0.0.5 --store postgresql://10.0.0.6/roost
    """
    options = dict(locals())

    from roost.model import events
    from roost.server.logs import log_to_stderr

    log_to_stderr(log_format, log_level)
    token = os.environ.get("ROOST_TOKEN", "").strip() or None
    s3_keys = take_keys(os.environ) if parse_address(blobs) else {}
    settings = hosting.settings_of(options, token=token, key=take_key(), s3_keys=s3_keys)

    def on_ready(url: str) -> None:
        events.info("started", release=__version__, url=url)
        if as_json:
            print_json({"url": url, "home": settings.home, "nodes": nodes}, indent=None)
            return
        where = "ROOST_TOKEN" if settings.token else os.path.join(settings.home, "token")
        count = "1 node" if nodes == 1 else f"{nodes} nodes"
        print(f"Roost is serving {url} with {count}. The token is in {where}", flush=True)

    from roost.server.main import serve as run_server

    run_server(settings, on_ready)
    events.info("stopped")
