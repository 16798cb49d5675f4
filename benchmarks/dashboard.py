"""How long the dashboard's pages take in Chromium, with a thousand records and with a million.

A real server runs one call of each of 50 functions. Copies of those records then fill its store.
A page's time is from the change of address until its content has been drawn. The first visit is
to a server that has just started, and the usual one is the median of the next five.

    python benchmarks/dashboard.py [--records N] [--store postgresql://…]
    python benchmarks/dashboard.py --load

A PostgreSQL database must be empty, and keeps the records. `--load` instead measures what an open
overview costs a server that is busy with all 50 functions. It sends the page's requests at the
page's pace with no browser, since that would be on another machine.
"""

import argparse
import asyncio
import http.client
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from records import FUNCTIONS, fill
from rig import TOKEN, describe_machine, environment, running

FEW_RECORDS = 1000
VISITS = 6
CALLERS, TURNS, TURN_S, REFRESH_S = 4, 6, 4.0, 2.0
COMMAND = [sys.executable, "-m", "roost"]

VISIT = """async (address) => {
  location.hash = "#/nowhere";
  const until = async (selector) => {
    while (!document.querySelector(selector)) await new Promise((go) => setTimeout(go));
  };
  await until(".content > .empty");
  const beganMs = performance.now();
  location.hash = `#/${address}`;
  await until(".content section.card");
  await new Promise((go) => requestAnimationFrame(() => setTimeout(go)));
  return performance.now() - beganMs;
}"""


@contextmanager
def serving(env: dict[str, str], records: int) -> Iterator[str]:
    flags = ["--port", "0", "--json", "--log-level", "error", "--max-records", str(2 * records)]
    with running([*COMMAND, "serve", *flags], env) as (_, ready):
        yield json.loads(ready)["url"]


def call_each_function(url: str, folder: Path, env: dict[str, str]) -> None:
    functions = (f"@roost.function\ndef f{n}():\n    return {n}\n" for n in range(FUNCTIONS))
    (app := folder / "app.py").write_text("\n".join(["import roost", *functions]))
    subprocess.run([*COMMAND, "deploy", app], env=env, check=True, capture_output=True)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.addheaders = [("Authorization", f"Bearer {TOKEN}")]
    for n in range(FUNCTIONS):
        direct.open(f"{url}/v1/functions/app.f{n}/calls", b"{}").close()


def visit_pages(browser: Browser, url: str, old_call: str) -> dict[str, list[float]]:
    pages = {
        "Overview": "",
        "Nodes": "nodes",
        "Functions": "functions",
        "One function": "functions/app.f7",
        "Calls": "calls",
        "Failed calls": "calls?status=failed",
        "Calls by a piece of a name": "calls?q=f17",
        "A search of all errors": "calls?q=nowhere",
        "The oldest call": f"calls/{old_call}",
        "Jobs": "jobs",
        "The job with a tenth of all calls": "jobs/large",
        "Graph": "graph",
    }
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{url}/#token={TOKEN}")
        page.evaluate("location.hash = '#/nowhere'")
        page.wait_for_selector("nav")
        return {
            name: [page.evaluate(VISIT, address) for _ in range(VISITS)]
            for name, address in pages.items()
        }


def calls_per_s(url: str, *, is_watched: bool) -> float:
    until_s, headers = time.monotonic() + TURN_S, {"Authorization": f"Bearer {TOKEN}"}

    def ask(connection: http.client.HTTPConnection, method: str, path: str) -> None:
        connection.request(method, path, b"{}" if method == "POST" else None, headers)
        with connection.getresponse() as reply:
            assert reply.status == 200, reply.read()
            reply.read()

    def keep_calling(_: int) -> int:
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        for made in itertools.count():
            if time.monotonic() > until_s:
                break
            ask(connection, "POST", f"/v1/functions/app.f{made % FUNCTIONS}/invoke")
        return made

    with ThreadPoolExecutor(CALLERS) as pool:
        counts = pool.map(keep_calling, range(CALLERS))
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        while is_watched and time.monotonic() < until_s:
            for route in ("functions", "nodes", "overview", "session"):
                ask(connection, "GET", f"/v1/dashboard/{route}")
            time.sleep(min(REFRESH_S, max(0.0, until_s - time.monotonic())))
        return sum(counts) / TURN_S


def measure_load(url: str) -> None:
    calls_per_s(url, is_watched=True)
    turns = [[calls_per_s(url, is_watched=each) for each in (False, True)] for _ in range(TURNS)]
    costs = sorted(1 - watched / alone for alone, watched in turns)
    print(f"{describe_machine()}: {statistics.median(each[0] for each in turns):,.0f} calls/s")
    print(f"An overview costs {statistics.median(costs):.1%} ({costs[0]:.1%} to {costs[-1]:.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--store", help="an empty PostgreSQL database, in place of SQLite")
    parser.add_argument("--load", action="store_true", help="measure an open overview's cost")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="roost-bench-", dir="/var/tmp") as name:
        folder, times_ms = Path(name), []
        env = environment() | {"ROOST_HOME": f"{name}/home", "ROOST_TOKEN": TOKEN}
        env |= {"ROOST_STORE": options.store} if options.store else {}
        with serving(env, options.records) as url:
            call_each_function(url, folder, env)
            if options.load:
                measure_load(url)
                return
        for records in (FEW_RECORDS, options.records):
            old_call = asyncio.run(fill(folder / "home", options.store, records))
            with serving(env, options.records) as url, sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                times_ms.append(visit_pages(browser, url, old_call))
    few, many = times_ms
    print(f"{'PostgreSQL' if options.store else 'SQLite'} on {describe_machine()}; ms\n")
    print(f"| Page | {FEW_RECORDS:,} records | {options.records:,} | Its first visit |")
    print("|---|---|---|---|")
    for page, (first_ms, *later_ms) in many.items():
        usual = (statistics.median(each) for each in (few[page][1:], later_ms))
        print(f"| {page} | {' | '.join(f'{ms:.0f}' for ms in (*usual, first_ms))} |")


if __name__ == "__main__":
    main()
