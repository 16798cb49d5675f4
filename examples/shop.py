"""A small shop's back end, in which all five of Roost's decisions are at work at once.

    roost run examples/shop.py [--seconds 15]

`main` plays a busy day, and then reads from the records and `roost explain` what was decided:

    nodes    `restock` goes where there is CPU, near the orders if it can
    warmth   workers stay loaded, and so does the tally that one of them holds
    cores    `price` is fused with `quote`; a node with several L3 caches also pins the two
    shares   `quote` and `price` have targets, and `restock` takes what they leave
    split    `Tally` moves to the orders that it reads

A run's workers just stay for ten minutes. To have them forecast, and to keep the tally from one day
to the next, use a server or a cluster. The orders go to a node with the label `storage`, if any.

    roost deploy examples/shop.py
    roost run examples/shop.py --deployed

The catalogue and the orders are made up, from fixed seeds.
"""

import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from array import array
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import Any

import roost

PRODUCTS = 200
BLOCK_ORDERS = 128 * 1024
HISTORY_BLOCKS = 32
# One order in so many is counted, which is plenty for a ranking.
SAMPLE_EVERY = 64

Json = dict[str, Any]


@roost.function(slo="p95<20ms")
def price(product: int, quantity: int) -> int:
    """In cents. Ten or more of a product cost a tenth less."""
    cents = Random(product).randrange(100, 5000) * quantity
    return cents * 9 // 10 if quantity >= 10 else cents


@roost.function(slo="p95<50ms")
def quote(basket: list[tuple[int, int]]) -> int:
    """What a customer waits for: the total of (product, quantity) pairs."""
    return sum(price.remote(product, quantity) for product, quantity in basket)


@roost.function(input_at="storage")
def restock(product: int, weeks: int = 100_000) -> int:
    """Batch work: the stock that lasts through 99% of simulated weeks."""
    rng, daily = Random(product), 400 / (product + 1) ** 0.5
    demands = [sum(rng.expovariate(1 / daily) for _ in range(7)) for _ in range(weeks)]
    return round(statistics.quantiles(demands, n=100)[-1])


@roost.component
class Orders:
    """The product of every past order, in a file on the storage node."""

    def __init__(self) -> None:
        rng, popularity = Random(0), [1 / (rank + 1) for rank in range(PRODUCTS)]
        products = array("H", rng.choices(range(PRODUCTS), popularity, k=BLOCK_ORDERS))
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        for shift in range(HISTORY_BLOCKS):
            (products[shift:] + products[:shift]).tofile(self.file)

    def block(self, index: int) -> bytes:
        self.file.seek(index % HISTORY_BLOCKS * BLOCK_ORDERS * 2)
        return self.file.read(BLOCK_ORDERS * 2)


@roost.component
class Tally:
    """Reads much and keeps little, so it is better off beside the orders."""

    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.blocks = 0
        self.sold: Counter[int] = Counter()

    def count_next_block(self) -> None:
        self.sold.update(array("H", self.orders.block(self.blocks))[::SAMPLE_EVERY])
        self.blocks += 1

    def top(self, count: int) -> list[int]:
        return [product for product, _ in self.sold.most_common(count)]


@functools.cache
def running_tally() -> Tally:
    """It lasts as long as the worker that made it, which Roost therefore keeps."""
    node = (roost.nodes("storage") or roost.nodes())[0]
    return Tally(Orders.options(anchor=node)())


@roost.function(max_workers=1)
def bestsellers(blocks: int = 50) -> dict[str, object]:
    """Count some more orders, and give the ranking so far."""
    tally = running_tally()
    try:
        for _ in range(blocks):
            tally.count_next_block()
        return {"top": tally.top(3), "blocks": tally.blocks, "tally_at": roost.where(tally)}
    except roost.RemoteError:
        # Its node was lost. The next call starts counting afresh.
        running_tally.cache_clear()
        raise


# The day.


def customers(quoting: roost.Function[..., int], until_s: float) -> str:
    rng, answered = Random(1), 0
    while not answered or time.monotonic() < until_s:
        quoting.remote([(rng.randrange(PRODUCTS), rng.randint(1, 12)) for _ in range(8)])
        answered += 1
        time.sleep(rng.expovariate(20))
    return f"{answered:,} baskets were quoted."


def buyers(restocking: roost.Function[..., int], until_s: float) -> str:
    orders, stock = deque(restocking.spawn(product) for product in range(4)), list[int]()
    while orders:
        stock.append(orders.popleft().result())
        if time.monotonic() < until_s:
            orders.append(restocking.spawn(len(stock) + len(orders)))
    return f"{len(stock):,} products were restocked, the first with {stock[0]:,} pieces."


def analysts(ranking: roost.Function[..., dict[str, object]], until_s: float) -> str:
    latest = ranking.remote()
    while time.monotonic() < until_s:
        time.sleep(0.05)
        latest = ranking.remote()
    return "The bestsellers are {top} after {blocks:,} blocks, counted on {tally_at}.".format(
        **latest
    )


# What was decided.


def ask(*command: str) -> Any:
    words = [sys.executable, "-m", "roost", *command, "--json"]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


def on_nodes(calls: list[Json], restocked: Json) -> Iterator[str]:
    ran_on = Counter(call["node"] for call in calls if call["function"].endswith(".restock"))
    yield "restock ran " + ", ".join(f"{n:,} times on {node}" for node, n in sorted(ran_on.items()))
    for each in restocked["placement"]["candidates"]:
        terms = ", ".join(f"{name} {value:.2f}" for name, value in (each["terms"] or {}).items())
        verdict = each["reason"] or f"scored {terms}" + " and was chosen" * each["chosen"]
        yield f"for the last of them, {each['node']}: {verdict}"


def on_warmth(calls: list[Json]) -> Iterator[str]:
    starts = Counter(call["start"] for call in calls if call["start"])
    yield "starts: " + ", ".join(f"{n:,} {start}" for start, n in starts.most_common())
    if started := [call for call in calls if call["start"] in ("fork", "cold")]:
        reason = ask("explain", started[0]["id"])["warmth_reason"]
        yield f"the last was for {started[0]['function']}, because {reason}"


def on_cores(calls: list[Json]) -> Iterator[str]:
    """A pair is fused only while it is busy, so this looks at calls from all over the day."""
    priced = [call["id"] for call in calls if call["function"].endswith(".price")]
    for call_id in priced[:: 1 + len(priced) // 8]:
        if (cores := ask("explain", call_id)["cores"])["fused_into"]:
            break
    caller = cores["fused_into"]
    yield f"price was fused into {caller}" if caller else "price was not fused"
    yield f"it was pinned to CPUs {cores['cpus']}" if cores["cpus"] else "it was not pinned"


def on_shares(*explained: Json) -> Iterator[str]:
    for each in explained:
        name, shares = each["call"]["function"], each["shares"]
        if (met := shares["attained"]) and met["jobs"]:
            yield (
                f"{name} met {met['slo']} in {met['percent_in_time']:.1f}% of its latest calls, "
                f"and was granted {shares['grant']['min_cores']:.2f} cores"
            )
        else:
            yield f"{name} last ran at a CPU weight of {shares['cpu_weight'] or 1:.2g}"


def on_split(hosts: list[Json]) -> Iterator[str]:
    moves = [move for host in hosts for move in ask("explain", host["id"])["moves"]]
    for move in moves[-3:]:
        for part in (part for part in move["components"] if part["moved"]):
            yield (
                f"{part['name']} moved from {part['from']} to {part['to']}: {move['reason']}, "
                f"by a predicted {move['predicted']['gain']:.0%}"
            )
    if not moves:
        yield "no component moved"


def decisions(first_id: str) -> dict[str, Iterator[str]]:
    first = ask("explain", first_id)["call"]
    app = first["function"].partition(".")[0]

    def listed(*filters: str) -> list[Json]:
        found = ask("calls", *filters, "--limit", "10000")["calls"]
        return [call for call in found if call["version"] == first["version"]]

    calls = [call for call in listed(app) if call["id"] >= first_id]
    quoted, priced, restocked = (
        ask("explain", next(call["id"] for call in calls if call["function"] == f"{app}.{name}"))
        for name in ("quote", "price", "restock")
    )
    return {
        "nodes": on_nodes(calls, restocked),
        "warmth": on_warmth(calls),
        "cores": on_cores(calls),
        "shares": on_shares(quoted, priced, restocked),
        "split": on_split(listed(f"{app}.__components__", "--status", "running")),
    }


def main(seconds: float = 15, deployed: bool = False) -> None:
    """Be the shop's customers, buyers and analysts, all at once."""
    functions: list[Any] = [quote, restock, bestsellers]
    if deployed:
        functions = [roost.Function.lookup(f"shop.{each.__name__}") for each in functions]
    (opening := functions[0].spawn([])).result()
    until_s = time.monotonic() + seconds
    with ThreadPoolExecutor() as pool:
        people = zip((customers, buyers, analysts), functions, strict=True)
        for day in [pool.submit(group, function, until_s) for group, function in people]:
            print(day.result())
    for decision, lines in decisions(opening.id).items():
        print(f"\n{decision}", *lines, sep="\n  ")
