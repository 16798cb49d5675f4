"""Revenue by region and quarter, from Parquet files of orders and a table of customers."""

from pathlib import Path

import pandas as pd
import samples

import roost

# Outside the app, since a run sends all of the app's folder.
DEFAULT_FOLDER = str(Path.home() / "roost-orders")


@roost.function
def read(path: Path) -> pd.DataFrame:
    return pd.read_parquet(path)


@roost.function
def clean(orders: pd.DataFrame) -> pd.DataFrame:
    """Keep each paid order once, if it has an amount."""
    orders = orders.drop_duplicates("order_id").dropna(subset="amount_cents")
    return orders[orders["status"].str.strip().str.lower() == "paid"]


@roost.function
def join(orders: pd.DataFrame, customers: pd.DataFrame) -> pd.DataFrame:
    joined = orders.merge(customers, on="customer_id", how="left", validate="many_to_one")
    return joined.fillna({"region": "unknown"})


@roost.function
def aggregate(orders: pd.DataFrame) -> pd.DataFrame:
    quarter = orders["placed_at"].dt.to_period("Q").rename("quarter")
    return orders.groupby([quarter, "region"])["amount_cents"].agg(
        orders="count", revenue_cents="sum"
    )


@roost.function
def combine(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(parts).groupby(["quarter", "region"]).sum()


def summarise(path: Path, customers: roost.Ref[pd.DataFrame]) -> roost.Ref[pd.DataFrame]:
    """Start the stages for one file. The tables between them stay on their node, unstored."""
    raw = read.spawn(path)
    cleaned = clean.spawn(raw.ref)
    joined = join.spawn(cleaned.ref, customers)
    return aggregate.spawn(joined.ref).ref


def main(folder: str = DEFAULT_FOLDER) -> None:
    """Print the report. Every node must see the folder, under the same path."""
    root = Path(folder).resolve()
    if not root.exists():
        print(f"Writing made-up sample data to {root}")
        samples.write(root)
    paths = sorted(root.glob("orders/*.parquet"))
    if not paths:
        raise FileNotFoundError(f"{root} has no orders/*.parquet")

    # Each stage gets references to the last one's tables, so only the report comes back here.
    customers = read.spawn(root / "customers.parquet").ref
    parts = [summarise(path, customers) for path in paths]
    print(combine.remote(parts).reset_index().to_string(index=False))
