"""What `serve` and `node` can be told. Importing this loads no part of the server."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from roost.model.errors import InvalidInput
from roost.model.s3_address import S3Address, parse_address
from roost.model.settings.flags import check_ranges
from roost.model.settings.options import check_image, check_labels

DEFAULT_PORT = 7667
DEFAULT_WEB_PORT = 7680
MAX_TOKEN_CHARS = 1024

_DOMAIN = r"(?=.{1,189}$)([A-Za-z0-9-]{1,63}\.)*[A-Za-z][A-Za-z0-9-]{0,62}"
_RANGES: dict[str, tuple[float, float]] = {
    "port": (0, 65535),
    "web_port": (0, 65535),
    "keep_alive_s": (0, 365 * 86400),
    "minute_s": (0.05, 60),
    "max_workers": (1, 4096),
    "memory_mb": (16, 2**26),
    "disk_mb_per_s": (0.001, 10**6),
    "net_mb_per_s": (0.001, 10**6),
    "cache_gb": (0, 10**6),
    "peer_port": (0, 65535),
    "max_queue": (1, 10**7),
    "retention_days": (0.00001, 36500),
    "max_records": (1, 10**10),
    "max_store_gb": (0.001, 10**6),
    "drain_s": (0, 86400),
}


@dataclass(frozen=True)
class Settings:
    home: str
    host: str = "127.0.0.1"
    # None for DEFAULT_PORT, or any free port if that is taken.
    port: int | None = None
    token: str | None = None
    # The store's key, if it is not to come from the home.
    key: str | None = field(default=None, repr=False)
    nodes: int = 1
    labels: tuple[str, ...] = ()
    # As `--gpus` takes them. None for all that are found.
    gpus: str | None = None
    node_policy: str = "happiness"
    warmth: str = "forecast"
    keep_alive_s: float | None = None
    minute_s: float = 60.0
    # These four are for each node. Its memory is by default its share of 80% of the machine's.
    max_workers: int = 256
    memory_mb: int | None = None
    disk_mb_per_s: float = 200.0
    net_mb_per_s: float = 125.0
    max_queue: int = 10_000
    retention_days: float = 7.0
    max_records: int = 1_000_000
    max_store_gb: float = 20.0
    drain_s: float = 30.0
    fsync: bool = False
    no_cgroups: bool = False
    # A description of this machine to use in place of /sys.
    topology: str | None = None
    no_pin: bool = False
    # Which of a node's controllers act on calls' claims.
    shares: str = "both"
    # A node's paths to the controllers, as `--address` takes them.
    addresses: tuple[str, ...] = ()
    # For each node of a cluster: the large values that it keeps, and where it serves them.
    cache_gb: float = 4.0
    peer_port: int = 0
    peer_address: str | None = None
    no_peers: bool = False
    seed: int | None = None
    embedded: bool = False
    sandbox: str = "process"
    # For functions that name none, in the Docker sandbox.
    image: str | None = None
    allow_mounts: tuple[str, ...] = ()
    # These two may hold passwords.
    bus: str | None = field(default=None, repr=False)
    store: str | None = field(default=None, repr=False)
    # A folder, or a URL in S3.
    blobs: str | None = None
    s3_keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    accept_lost_blobs: bool = False
    advertise: str | None = None
    # Web apps get host names under this, on one port. None for DEFAULT_WEB_PORT.
    web_domain: str | None = None
    web_port: int | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_ca: str | None = None

    @property
    def blobs_in_bus(self) -> bool:
        """Whether blobs go in NATS: another controller may need them, and `--blobs` is unset."""
        return self.bus is not None and self.store is not None and self.blobs is None

    @property
    def s3(self) -> S3Address | None:
        return parse_address(self.blobs)

    @property
    def blobs_folder(self) -> str | None:
        """The folder that `--blobs` names, if it names one."""
        return None if self.s3 else self.blobs

    @property
    def shares_cpu(self) -> bool:
        return self.shares in ("cpu", "both")

    @property
    def shares_network(self) -> bool:
        return self.shares in ("network", "both")

    def __post_init__(self) -> None:
        if not 0 <= self.nodes <= (cores := len(os.sched_getaffinity(0))):
            raise InvalidInput(
                f"--nodes must be from 0 to {cores:,} (at most one a core), not {self.nodes}"
            )
        check_ranges(vars(self), **_RANGES)
        check_labels(self.labels)
        if self.token is not None:
            check_token(self.token)
        if self.shares not in ("cpu", "network", "both", "off"):
            raise InvalidInput(f"--shares is cpu, network, both or off, not {self.shares!r:.60}")
        if self.sandbox not in ("process", "docker"):
            raise InvalidInput(f"--sandbox is process or docker, not {self.sandbox!r:.60}")
        if self.image is not None and self.sandbox != "docker":
            raise InvalidInput("--image needs --sandbox docker")
        check_image(self.image)
        if self.allow_mounts and self.sandbox != "docker":
            raise InvalidInput("--allow-mount needs --sandbox docker")
        if self.store is not None and not self.store.startswith(("postgresql://", "postgres://")):
            raise InvalidInput(
                "--store takes postgresql://…; leave it out for SQLite in ROOST_HOME"
            )
        if self.no_peers and (self.peer_port or self.peer_address):
            raise InvalidInput("--no-peers cannot go with --peer-port or --peer-address")
        if self.peer_address is not None:
            split_peer_address(self.peer_address)
        if self.web_port is not None and self.web_domain is None:
            raise InvalidInput(
                "--web-port needs --web-domain; without it each app has its own port"
            )
        if self.web_domain is not None and not re.fullmatch(_DOMAIN, self.web_domain):
            raise InvalidInput(
                f"--web-domain is like apps.example.com, not {self.web_domain!r:.80}"
            )
        if self.tls_key is not None and self.tls_cert is None:
            raise InvalidInput("--tls-key needs --tls-cert")


def split_peer_address(text: str) -> tuple[str, int | None]:
    """The host, as it stands in a URL, and the port if one is given."""
    match = re.fullmatch(r"([A-Za-z0-9_.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\])(?::([0-9]{1,5}))?", text)
    if match is None or not 0 < int(match[2] or 1) < 2**16:
        raise InvalidInput(f"--peer-address is like 10.0.0.7 or host:7700, not {text!r:.80}")
    return match[1], int(match[2]) if match[2] else None


def take_key() -> str | None:
    """Take the store's key out of the environment, which the builds of apps' packages inherit."""
    return os.environ.pop("ROOST_KEY", "").strip() or None


def check_token(token: str) -> str:
    if not (token.isascii() and token.isprintable() and len(token) <= MAX_TOKEN_CHARS):
        raise InvalidInput(
            f"the token must be at most {MAX_TOKEN_CHARS} printable ASCII characters"
        )
    return token
