"""examples/orders, on a cluster of three nodes."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cluster.machines import Machines, wait_until_ready

pytestmark = pytest.mark.long

EXAMPLE = Path(__file__).parents[2] / "examples" / "orders"
NODES = ("one", "two", "three")


@pytest.fixture
def head(nats, tmp_path):
    machines = Machines(tmp_path, "--bus", nats.url)
    try:
        # So that every node takes part, and tables have to cross between them.
        head = machines.serve("head", "--node-policy", "round-robin")
        for name in NODES:
            machines.join(head, name)
        wait_until_ready(head, *NODES)
        yield head
    finally:
        machines.close()


def plain_report(folder):
    """Worked out on all orders at once, without the example's code."""
    orders = pd.read_parquet(folder / "orders").drop_duplicates()
    orders = orders[(orders.status != "cancelled") & orders.amount_cents.notna()]
    regions = pd.read_parquet(folder / "customers.parquet").set_index("customer_id").region
    keys = [orders.placed_at.dt.quarter, orders.customer_id.map(regions).fillna("unknown")]
    return [
        [f"2025Q{quarter}", region, len(cents), cents.sum()]
        for (quarter, region), cents in orders.amount_cents.groupby(keys)
    ]


def test_three_nodes_give_the_report_that_plain_pandas_does(head, tmp_path):
    # Without its requirements, so that it runs on the pandas and pyarrow that are installed.
    app = shutil.copytree(EXAMPLE, tmp_path / "orders", ignore=shutil.ignore_patterns("*.txt"))
    with (app / "samples.py").open("a") as samples:
        print("ORDERS_A_MONTH = 30_000", file=samples)

    printed = head.user.roost("run", app, "--folder", tmp_path / "data").stdout

    note, _, table = printed.partition("\n")
    assert "made-up" in note
    report = pd.read_csv(io.StringIO(table), sep=r"\s+")
    assert report.to_numpy().tolist() == plain_report(tmp_path / "data")
    assert {call["node"] for call in head.get("/v1/calls?limit=100")["calls"]} == set(NODES)
