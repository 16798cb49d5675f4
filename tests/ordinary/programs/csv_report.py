"""Totals a CSV file of expenses by team."""

import csv
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

INPUTS = ["january", "february", "march", "april"]
FILES = {
    "january.csv": 'team,amount\nsales,10.10\n"R&D, Zürich",7.25\nsales,0.20\n',
    "february.csv": "team,amount\nsales,3\nsupport,twelve\n",
    "april.csv": "team,amount\r\nsupport,1e2\r\n",
}


def run(month):
    totals = defaultdict(Decimal)
    with open(f"{month}.csv", newline="") as file:
        reader = csv.DictReader(file)
        for row in reader:
            try:
                totals[row["team"]] += Decimal(row["amount"])
            except ArithmeticError as error:
                error.add_note(f"in line {reader.line_num} of {file.name}")
                raise
    Path("reports").mkdir(exist_ok=True)
    with open(f"reports/{month}.csv", "w", newline="") as file:
        csv.writer(file).writerows(sorted(totals.items()))
    print(month, "has", ", ".join(totals))
    return totals
