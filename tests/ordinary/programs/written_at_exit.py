"""Saves its events as it exits, and writes to files that it never closes."""

import atexit
import json

INPUTS = ["signup", "login"]
MAY_NOT_BE = ["moved"]

events, journals = [], []


@atexit.register
def save():
    if events:
        with open(f"from_{events[0]}.json", "w") as file:
            json.dump(events, file)


def run(event):
    if not journals:
        journals.append(open(f"from_{event}.txt", "w"))  # noqa: SIM115
    print(event, file=journals[0])
    events.append(event)
    return len(events)
