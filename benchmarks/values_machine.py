"""Large values on one machine, beside Ray and Dask."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from contenders import Contender, dask_arrays, ray_arrays, roost_arrays
from rig import Roost, roost_server
from starts import memory_mb
from values_rounds import Figures, Settings, column, print_alone, print_paired, take_turns

TABLE_MB = 50
STAGE_MB = 20
SHARED_MB = 1000
# The second lets a contender that learns from the first start the workers that it wants.
WARM_UPS = 2
SETTLE_S = 0.5
PEERS = {"Ray": ray_arrays, "Dask": dask_arrays}


def disk_mb(folder: Path) -> float:
    """What the folder's files take. A file with several names counts once."""
    blocks = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(Path(parent, name))
                blocks[status.st_ino] = status.st_blocks
    return sum(blocks.values()) * 512 / 1e6


def turn_with_growth(server: Roost, client: Contender, name: str, size_mb: float) -> Figures:
    """A turn of Roost's, and what its home has grown by once background writes have ended."""
    before_mb = disk_mb(server.folder)
    figures = client.figures(name, size_mb)
    earlier_mb = -1.0
    while abs((now_mb := disk_mb(server.folder)) - earlier_mb) > 0.5:
        earlier_mb = now_mb
        time.sleep(SETTLE_S)
    return figures | {"grown_mb": now_mb - before_mb}


def peer_turn(peer: Contender, name: str, size_mb: float) -> Figures:
    figures = peer.figures(name, size_mb)
    # It frees its values in the background.
    time.sleep(SETTLE_S)
    return figures


def race(name: str, variant: str, size_mb: float, rounds: int) -> dict[str, list[Figures]]:
    """Everyone's turn `name`, and Roost's `variant` of it on a server of its own."""
    with ExitStack() as stack:
        turns = {}
        for label, turn in (("Roost", name), ("variant", variant)):
            server, client = stack.enter_context(roost_with_client())
            turns[label] = partial(turn_with_growth, server, client, turn, size_mb)
        for label, start in PEERS.items():
            turns[label] = partial(peer_turn, stack.enter_context(start()), name, size_mb)
        return take_turns(turns, rounds, WARM_UPS)


@contextmanager
def roost_with_client() -> Iterator[tuple[Roost, Contender]]:
    with roost_server() as server, roost_arrays(server.env) as client:
        yield server, client


def lookups(settings: Settings) -> None:
    size_mb = TABLE_MB * settings.scale
    taken = race("lookups", "plain_lookups", size_mb, settings.rounds)
    for label, ours, figure, target in (
        ("Lookups by `put`, without storing, s", "Roost", "calls_s", "≤ 1.5"),
        ("Lookups by `put`, with storing, s", "Roost", "all_s", "≤ 1.5"),
        ("Lookups passed plainly, beside storing and lookups, s", "variant", "all_s", ""),
    ):
        for peer in PEERS:
            mine, theirs = column(taken[ours], figure), column(taken[peer], figure)
            print_paired(label, mine, peer, theirs, target if peer == "Ray" else "")
    for how, ours in (("by `put`", "Roost"), ("passed plainly", "variant")):
        grown_mb = column(taken[ours], "grown_mb")
        print_alone(f"Lookups {how}, the home's growth, MB", grown_mb, f"One copy: {size_mb:g}")


def pipeline(settings: Settings) -> None:
    taken = race("pipeline", "job_pipeline", STAGE_MB * settings.scale, settings.rounds)
    for how, ours in (("references", "Roost"), ("jobs", "variant")):
        for peer in PEERS:
            mine, theirs = column(taken[ours], "all_s"), column(taken[peer], "all_s")
            target = "≤ 1" if (ours, peer) == ("Roost", "Ray") else ""
            print_paired(f"Pipeline by {how}, s", mine, peer, theirs, target)
        print_alone(f"Pipeline by {how}, the home's growth, MB", column(taken[ours], "grown_mb"))


def held_mb(client: Contender, pids: list[int], size_mb: float) -> Figures:
    """The PSS of those processes and their descendants, while eight calls hold one array."""

    def pss_mb(array_mb: float) -> float:
        client.figures("gather", array_mb)
        time.sleep(SETTLE_S)
        # The kernel counts in powers of 1,024, and the arrays are sized in powers of 1,000.
        summed_mb = sum(memory_mb(pid, "Pss") for pid in pids) * 2**20 / 1e6
        client.figures("release", 0)
        return summed_mb

    without_mb, with_mb = pss_mb(0.001), pss_mb(size_mb)
    return {"pss_mb": with_mb, "copies": (with_mb - without_mb) / size_mb}


def readers(settings: Settings) -> None:
    """Every turn starts its contender anew, since Ray's store keeps pages that it has used."""
    size_mb = SHARED_MB * settings.scale

    def ours() -> Figures:
        with roost_with_client() as (server, client):
            figures = held_mb(client, [server.pid, client.pid], size_mb)
            return figures | {"home_mb": disk_mb(server.folder)}

    def theirs(peer: str) -> Figures:
        with PEERS[peer]() as client:
            return held_mb(client, [client.pid], size_mb)

    turns = {"Roost": ours} | {peer: partial(theirs, peer) for peer in PEERS}
    taken = take_turns(turns, settings.rounds, warm_ups=0)
    for label, figure, target in (
        ("Eight readers, copies in memory", "copies", "Roost's: about 1"),
        ("Eight readers, sum of PSS, MB", "pss_mb", ""),
    ):
        for peer in PEERS:
            mine, peers = column(taken["Roost"], figure), column(taken[peer], figure)
            print_paired(label, mine, peer, peers, target)
    print_alone("Eight readers, the home's size, MB", column(taken["Roost"], "home_mb"))
