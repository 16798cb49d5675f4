"""The options that several of `roost split`'s commands take."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from roost.model.errors import InvalidInput
from roost.model.settings.options import check_labels
from roost.model.split.classifiers import MAX_DEPTH
from roost.model.text import one_line

if TYPE_CHECKING:
    from roost.policy.split.coign.network import Network

PROFILE, PLAN, NETWORK = (Path(f"split-{name}.json") for name in ("profile", "plan", "network"))

ProfileOption = Annotated[Path, Option("--profile", help="The profile file.", metavar="FILE")]
DepthOption = Annotated[
    int, Option(min=1, max=MAX_DEPTH, help="How far up the stack classifiers look.", metavar="N")
]
AtOption = Annotated[
    list[str] | None,
    Option(
        "--at",
        help='Put a class, function or module, or main, at "client", a label or a node.',
        metavar="CLASS=SITE",
    ),
]
DataOption = Annotated[
    list[str] | None,
    Option("--data", help="A file or folder that lives at a label or a node.", metavar="PATH=SITE"),
]
NetworkOption = Annotated[
    str | None,
    Option(
        "--network",
        help="A file of `roost split network`, or a rate and a one-way latency such as "
        f"100Mbit,2ms. Default: {NETWORK} if it is there, or else 1Gbit,0.5ms.",
        metavar="NETWORK",
    ),
]


def say(text: str) -> None:
    print(f"roost: {one_line(text)}", file=sys.stderr)


def names_in(words: Sequence[str]) -> list[str]:
    names = (name.strip() for word in words for name in word.split(","))
    return list(dict.fromkeys(filter(None, names)))


def parse_sites(given: Sequence[str] | None) -> dict[str, str]:
    sites: dict[str, str] = {}
    for each in given or ():
        name, _, site = (part.strip() for part in each.partition("="))
        if not name or not site:
            raise InvalidInput(f"--at takes CLASS=SITE, such as Reader=storage, not {each!r:.80}")
        check_labels([site])
        if sites.setdefault(name, site) != site:
            raise InvalidInput(f"--at puts {name!r:.80} at both {sites[name]} and {site}")
    return sites


def parse_data(given: Sequence[str] | None) -> dict[str, str]:
    sites: dict[str, str] = {}
    for each in given or ():
        path, _, site = each.rpartition("=")
        if not path or not site:
            raise InvalidInput(f"--data takes PATH=SITE, such as logs=storage, not {each!r:.80}")
        check_labels([site])
        if sites.setdefault(absolute := os.path.abspath(path), site) != site:
            raise InvalidInput(f"--data puts {path!r:.80} at both {sites[absolute]} and {site}")
    return sites


def find_network(given: str | None) -> "Network":
    from roost.formats.splits import read_network
    from roost.policy.split.coign.network import GIGABIT, Network, parse_link

    if given is None:
        return read_network(NETWORK) if os.path.exists(NETWORK) else GIGABIT
    if link := parse_link(given):
        return Network(link)
    if not os.path.exists(given):
        raise InvalidInput(f"--network takes a file, or such as 100Mbit,2ms, not {given!r:.80}")
    return read_network(Path(given))


def save(path: Path, data: bytes) -> None:
    from roost.formats.documents import blaming
    from roost.pin.storage import locked, replace_file

    if os.path.exists(path) and not os.path.isfile(path):
        # Such as /dev/null, which must not be replaced.
        with blaming(path):
            path.write_bytes(data)
        return
    with locked(path):
        replace_file(path, data)
