"""A Monte Carlo simulation whose generators are seeded once, at the top of the file."""

import random

import numpy as np

INPUTS = [3, 0, 4]

random.seed(7)
np.random.seed(7)
rng = np.random.default_rng(7)


def run(assets):
    returns = rng.normal(0, 1, (50, assets)).round(3)
    shocks = np.random.randint(0, 100, 3)
    worst = returns.min()
    np.save(f"returns_{assets}.npy", returns)
    return {"worst": worst, "shocks": shocks, "picked": random.sample(range(1000), 3)}
