"""A test's side of `injecting`."""

import shutil
from contextlib import contextmanager

from faults import injecting
from harness import wait_for


class Bugs:
    """Every command that the user starts from now on can be made to fail in these places."""

    def __init__(self, user, places):
        self._user, self._folder = user, user.folder / "bugs"
        self._folder.mkdir()
        shutil.copy(injecting.__file__, self._folder / "sitecustomize.py")
        (self._folder / "places").write_text("\n".join(set(places)))
        user.env["PYTHONPATH"] = str(self._folder)

    @contextmanager
    def at(self, place, how="always"):
        (self._folder / "next").write_text(how)
        (self._folder / "next").rename(self._folder / place)
        try:
            yield
        finally:
            (self._folder / place).unlink(missing_ok=True)

    def expect_tracebacks(self):
        """Put the logs aside, which the harness would otherwise refuse."""
        for log in self._user.folder.glob("server-*.log"):
            log.rename(log.with_name(f"faulty-{log.name}"))


def part_of(place):
    package = place.partition(".")[0]
    parts = {"host": "invoker", "scheduler": "controller", "openwhisk": "controller"}
    return parts.get(package, package)


def names(message, part, place):
    function = place.partition(":")[2]
    return (
        f"an error in Roost's {part}, in {function} (" in message
        and f"Error: {injecting.TEXT}" in message
    )


def check_crashed(record, part, place):
    assert record["status"] == "failed", record
    assert record["error"]["kind"] == "crash", record["error"]
    assert names(record["error"]["message"], part, place), record["error"]


def tracebacks(log, place):
    """How many entries of a log have the traceback of that place's bug."""
    function = place.partition(":")[2]
    lines = log.read_text().splitlines()
    return sum(f"in {function} (" in line and "Traceback" in line for line in lines)


def wait_until_nothing_runs(server):
    def is_quiet():
        lines = server.request("GET", "/metrics").body.decode().splitlines()
        kinds = ("roost_running_calls", "roost_node_running_calls", 'roost_workers{state="busy"')
        counts = [float(line.split()[-1]) for line in lines if line.startswith(kinds)]
        return len(counts) >= len(kinds) and not any(counts)

    wait_for(is_quiet)
