"""Made-up reports, the same every time."""

import random
from pathlib import Path

from sales.reports import prices

BAD = {
    13: "",
    2500: "product,quantity\nmilk,two\n",
    4242: "product,quantity\ncaviar,1\n",
}


def generate(folder: Path, count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    chance, products = random.Random(0), list(prices())
    for number in range(count):
        rows = [f"{chance.choice(products)},{chance.randint(1, 9)}\n" for _ in range(20)]
        text = BAD.get(number, "product,quantity\n" + "".join(rows))
        (folder / f"till-{number:04}.csv").write_text(text)
