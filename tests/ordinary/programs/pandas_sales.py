"""Summarises a seeded sample of sales with pandas."""

import numpy as np
import pandas as pd

INPUTS = [(1, "shop"), (2, "day")]

pd.set_option("display.precision", 2)


def run(request):
    seed, column = request
    rng = np.random.default_rng(seed)
    sales = pd.DataFrame(
        {
            "shop": pd.Categorical(rng.choice(["north", "south", "west"], 200)),
            "day": pd.Timestamp("2024-03-30", tz="UTC") + pd.to_timedelta(np.arange(200) % 3, "D"),
            "amount": rng.gamma(2, 30, 200),
        }
    )
    sample = sales.sample(50, random_state=seed)
    summary = sample.groupby(column, observed=True)["amount"].agg(["count", "mean"])
    summary.to_csv(f"by_{column}.csv")
    print(summary)
    return summary, summary.dtypes, summary.index
