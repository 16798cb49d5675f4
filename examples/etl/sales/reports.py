"""A report is one till's sales for one day: a CSV file of products and quantities."""

import functools
from pathlib import Path
from typing import NamedTuple

import pandas as pd

# The data files of a folder app travel with its code.
PRICES_FILE = Path(__file__).parents[1] / "prices.csv"


class Summary(NamedTuple):
    report: str
    items: int
    revenue_cents: int


class BadReport(ValueError):
    pass


@functools.cache
def prices() -> dict[str, int]:
    """Workers are reused, so each reads the file once."""
    return pd.read_csv(PRICES_FILE, index_col="product")["price_cents"].to_dict()


def summarise(path: Path) -> Summary:
    sales = pd.read_csv(path, dtype={"quantity": int})
    products, quantities = sales["product"].tolist(), sales["quantity"].to_numpy()
    if unknown := set(products) - prices().keys():
        raise BadReport(f"no price for {unknown}")
    revenue_cents = quantities @ [prices()[product] for product in products]
    return Summary(path.name, int(quantities.sum()), int(revenue_cents))
