"""Crashes, timeouts and cancellations at random moments, all at once."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from harness import wait_for
from runtime.support import cancel, result, serve_work, spawn_with, workers

CALLS = 200


def descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def test_each_call_meets_only_its_own_fate_and_nothing_leaks(user, gate):
    server = serve_work(user, "--max-workers", 4, "--keep-alive-s", 0.3)
    result(server.call("work.echo"))
    server.get("/v1/calls")
    while_loaded = descriptors(server)
    fates = Random(1).choices(["succeed", "crash", "timeout", "cancel"], [14, 2, 1, 3], k=CALLS)

    def start(name):
        fate = fates[name]
        options = {"timeout_s": 0.02} if fate == "timeout" else {}
        then = {"crash": "crash", "timeout": "wait"}.get(fate)
        call_id = spawn_with(server, "work.step", options, gate=gate, name=name, then=then)
        if fate == "cancel":
            cancel(server, call_id)
        return call_id

    with ThreadPoolExecutor(8) as pool:
        records = list(map(server.final, list(pool.map(start, range(CALLS)))))
    runs = Counter(gate.visits)
    assert max(runs.values()) == 1
    for name, (fate, record) in enumerate(zip(fates, records, strict=True)):
        if fate in ("crash", "timeout"):
            assert (record["error"]["kind"], record["attempts"]) == (fate, 1)
        elif (fate, record["status"]) != ("cancel", "cancelled"):
            assert (result(record), record["attempts"], runs[name]) == (name, 1, 1)

    wait_for(lambda: not workers(server))
    wait_for(lambda: descriptors(server) <= while_loaded)
    function = server.get("/v1/functions/work.step")
    assert (function["queued"], function["running"]) == (0, 0)
    (node,) = server.get("/v1/nodes")["nodes"]
    assert node["running"] == 0
