"""A driver for tabulate: one region's orders, from a folder of CSV files, as a table."""

import csv
import sys
from pathlib import Path

from tabulate import tabulate


def orders_of(folder, region):
    rows = []
    for path in sorted(Path(folder).glob("*.csv")):
        with path.open(newline="") as file:
            rows += [row for row in csv.reader(file) if row[1] == region]
    return rows


def main(folder, region):
    columns = ["order", "region", "day", "article", "count", "price"]
    print(tabulate(orders_of(folder, region), columns, "fancy_grid"))


if __name__ == "__main__":
    main(*sys.argv[1:])
