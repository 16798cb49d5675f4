"""Counts Roost's functions that a warm HTTP call passes through in the server's process.

A function counts if `sys.setprofile` sees it entered 200 times or more in 400 calls in a row.
So do methods, properties, lambdas and comprehensions. To count another commit, run this with
the Python of that checkout's `.venv`.
"""

import argparse
import asyncio
import json
import os
import signal
import tempfile
from pathlib import Path

from http_load import LeanClient
from rig import Roost, roost_server

WARMING_CALLS = 1000
CALLS = 400

# The server, with signals that begin and end the count.
COUNTING_SERVER = """
import collections, json, os, signal, sys
import roost.cli.main

entered, package = collections.Counter(), os.path.dirname(roost.__file__) + "/"

def note(frame, event, _):
    if event == "call":
        entered[frame.f_code] += 1

def end(*_):
    sys.setprofile(None)
    found = [
        (code.co_filename.removeprefix(package), code.co_qualname, times)
        for code, times in entered.items() if code.co_filename.startswith(package)
    ]
    with open(os.environ["COUNTS"] + ".new", "w") as file:
        json.dump(found, file)
    os.rename(file.name, os.environ["COUNTS"])

def begin(*_):
    sys.setprofile(note)
    open(os.environ["COUNTS"] + ".new", "w").close()

signal.signal(signal.SIGUSR1, begin)
signal.signal(signal.SIGUSR2, end)
roost.cli.main.main()
"""


async def count(server: Roost, counts: Path) -> list[tuple[str, str, int]]:
    url = f"{server.url}/v1/functions/bench.echo/calls"
    client = LeanClient(url, server.headers | {"Content-Type": "application/json"})
    post = await client.connect()
    for calls, then, done in (
        (WARMING_CALLS, signal.SIGUSR1, counts.with_suffix(".new")),
        (CALLS, signal.SIGUSR2, counts),
    ):
        for _ in range(calls):
            await post()
        os.kill(server.pid, then)
        while not done.exists():
            await asyncio.sleep(0.01)
    await client.close()
    return [each for each in json.loads(counts.read_text()) if each[2] >= CALLS / 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="name them, in the order of entry")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["COUNTS"] = str(counts := Path(folder, "counts"))
        with roost_server(program=("-c", COUNTING_SERVER)) as server:
            server.deploy("echo.py", "bench")
            found = asyncio.run(count(server, counts))
    for file, name, times in found if arguments.list else ():
        print(f"{times / CALLS:4.1f}  {file}  {name}")
    print(f"{len(found)} functions in {len({file for file, _, _ in found})} files")


if __name__ == "__main__":
    main()
