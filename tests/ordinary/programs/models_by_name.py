"""Keeps its models in a dict, and their loader sets up the process for them."""

import decimal
import os

INPUTS = ["small", "small", "large", "large", "small"]
MAY_NOT_BE = ["moved"]
MODELS = {}


def load(name):
    os.environ[f"MODEL_{name}"] = f"/models/{name}"
    decimal.getcontext().prec = 6
    return len(name)


def run(name):
    if name not in MODELS:
        MODELS[name] = load(name)
    return os.environ.get(f"MODEL_{name}"), str(decimal.Decimal(MODELS[name]) / 7)
