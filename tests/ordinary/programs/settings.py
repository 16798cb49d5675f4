"""Formats prices by settings that live in the module and in a class, and that calls change."""

import os

INPUTS = [{"currency": "EUR"}, {"digits": 0}, {"colour": "red"}, {}]

SETTINGS = {"currency": "USD", "digits": 2, "shop": os.environ.get("SHOP", "unknown")}
changes = 0


class Price:
    formatted = 0

    def __init__(self, amount):
        self.amount = amount

    def __str__(self):
        Price.formatted += 1
        return f"{self.amount:.{SETTINGS['digits']}f} {SETTINGS['currency']} at {SETTINGS['shop']}"


def run(updates):
    global changes
    for name, value in updates.items():
        if name not in SETTINGS:
            raise AttributeError(f"no setting {name}", name=name)
        SETTINGS[name] = value
        changes += 1
    return str(Price(12.345)), changes, Price.formatted
