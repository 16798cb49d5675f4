"""The options that describe a machine's nodes, which `serve` and `node` share."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from roost.sdk.connection.home import home_path
from roost.server.settings import Settings

Labels = Annotated[
    list[str] | None, Option("--label", help="A label that functions can require. May be repeated.")
]
Gpus = Annotated[
    str | None,
    Option(
        metavar="0,1",
        help="The GPUs to give to functions, by number or UUID, or `none`. [default: all found]",
    ),
]
Sandbox = Annotated[str, Option(help="What confines workers: process or docker.")]
Image = Annotated[str | None, Option(help="The Docker image for functions that name none.")]
AllowMounts = Annotated[
    list[str] | None,
    Option(
        "--allow-mount",
        metavar="DIR[:ro]",
        help="Limit functions' mounts to this folder. May be repeated.",
    ),
]
MaxWorkers = Annotated[int, Option(help="Workers on each node.")]
MemoryMb = Annotated[
    int | None, Option(help="Memory for each node's workers. [default: its share of 80%]")
]
DiskSpeed = Annotated[float, Option(help="The disk's speed, until it is seen to be faster.")]
NetSpeed = Annotated[float, Option(help="The network's speed, until it is seen to be faster.")]
DrainS = Annotated[float, Option(help="How long running calls get to finish after SIGTERM.")]
NoCgroups = Annotated[
    bool, Option("--no-cgroups", help="Limit, pin and weigh workers as an ordinary user can.")
]
TopologySource = Annotated[
    str | None,
    Option(
        metavar="SOURCE", help="This machine's topology, in a form that `roost topology` reads."
    ),
]
Shares = Annotated[str, Option(help="What is shared by calls' claims: cpu, network, both or off.")]
NoPin = Annotated[bool, Option("--no-pin", help="Never pin functions that talk to a domain.")]
CacheGb = Annotated[float, Option(help="For the large values that each node of a cluster keeps.")]
PeerPort = Annotated[
    int, Option(help="Where other nodes of a cluster fetch large values; 0 for any free port.")
]
NoPeers = Annotated[
    bool, Option("--no-peers", help="Move large values only through the controller.")
]
LogFormat = Annotated[str, Option(help="Of the log on standard error: text or json.")]
LogLevel = Annotated[str, Option(help="The least that is logged: debug, info, warning or error.")]

_NOT_SETTINGS = ("log_format", "log_level", "as_json", "join", "name")


def settings_of(options: Mapping[str, Any], **others: Any) -> Settings:
    """Make settings of a command's arguments: each sets the field that has its name."""
    given: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in options.items()
        if name not in _NOT_SETTINGS and value is not None
    }
    return Settings(home_path(), **given, **others)
