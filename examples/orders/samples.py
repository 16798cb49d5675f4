"""Made-up orders and customers, the same at every run. None of it is real data."""

from pathlib import Path

import numpy as np
import pandas as pd

SEED = 7
MONTHS = pd.period_range("2025-01", "2025-12", freq="M")
CUSTOMERS = 50_000
ORDERS_A_MONTH = 100_000
REGIONS = ["east", "north", "south", "west"]


def write(folder: Path) -> None:
    """Write `customers.parquet`, and a file for each month in `orders/`."""
    random = np.random.default_rng(SEED)
    (folder / "orders").mkdir(parents=True, exist_ok=True)
    for number, month in enumerate(MONTHS):
        _orders(random, month, number * ORDERS_A_MONTH).to_parquet(
            folder / "orders" / f"{month}.parquet", index=False
        )
    customers = {"customer_id": range(CUSTOMERS), "region": random.choice(REGIONS, CUSTOMERS)}
    pd.DataFrame(customers).to_parquet(folder / "customers.parquet", index=False)


def _orders(random: np.random.Generator, month: pd.Period, first_id: int) -> pd.DataFrame:
    count = ORDERS_A_MONTH
    offsets_s = random.integers(month.days_in_month * 86_400, size=count)
    orders = pd.DataFrame(
        {
            "order_id": range(first_id, first_id + count),
            "placed_at": month.start_time + pd.to_timedelta(offsets_s, unit="s"),
            # A few are not in the table of customers.
            "customer_id": random.integers(CUSTOMERS + 100, size=count),
            "status": random.choice(["paid", "PAID ", "cancelled"], count, p=[0.85, 0.1, 0.05]),
            "amount_cents": pd.array(random.integers(100, 20_000, size=count), dtype="Int64"),
        }
    )
    # As in any export, some amounts are missing and some rows come twice.
    orders.loc[random.random(count) < 0.01, "amount_cents"] = pd.NA
    return pd.concat([orders, orders.sample(frac=0.02, random_state=random)])
