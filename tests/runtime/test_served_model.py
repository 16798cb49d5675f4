"""A NumPy model behind a function: one copy for all its workers, and releases under load."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import wait_for
from runtime.support import MB, deploy, refusal, try_deploy, worker_states

pytestmark = pytest.mark.long

APP = """
    import functools
    import numpy as np
    import roost

    @functools.cache
    def load_model():
        return np.random.default_rng({seed}).random({model_mb} * 2**18, dtype=np.float32)

    @roost.function(setup=load_model, min_warm={min_warm}, max_workers=4, keep_payloads=False)
    def classify(data: bytes) -> float:
        if len(data) < 4:
            raise ValueError("need at least 4 bytes")
        weights = load_model()
        return float(weights[np.frombuffer(data, "<u4", len(data) // 4) % len(weights)].mean())
"""
INVOKE = "/v1/functions/classifier.classify/invoke"
IMAGE = b"\x89PNG" + bytes(range(256)) * 8


def write_model(user, seed=0, model_mb=8, min_warm=2):
    return user.write("classifier.py", APP.format(seed=seed, model_mb=model_mb, min_warm=min_warm))


def invoke(server, data=IMAGE, token=None):
    headers = {"Content-Type": "image/png", "Authorization": f"Bearer {token or server.token}"}
    return server.request("POST", INVOKE, data, headers)


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            found += [child, *descendants(child)]
    return found


def memory_bytes(pid, field):
    text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.search(rf"(?m)^{field}: +(\d+) kB", text)[1]) * 1024


def test_an_invoke_only_token_sends_bytes_and_can_do_nothing_else(server):
    deploy(server, write_model(server.user))
    token = server.request("POST", "/v1/tokens", {"app": "classifier"}).json["token"]

    reply = invoke(server, token=token)
    assert reply.status == 200, reply.body
    assert 0 < reply.json < 1
    assert server.get(f"/v1/calls/{reply.headers['Roost-Call-Id']}")["result"] is None

    too_short = invoke(server, b"\x89", token)
    assert too_short.status == 500
    assert b"need at least 4 bytes" in too_short.body
    headers = {"Authorization": f"Bearer {token}"}
    assert server.request("POST", "/v1/apps/classifier/rollback", None, headers).status == 403


def test_releases_under_steady_load_fail_no_request(server):
    user, replies, done = server.user, [], threading.Event()

    def keep_asking():
        while not done.is_set():
            replies.append(invoke(server))

    def answer_under_load():
        count = len(replies)
        wait_for(lambda: len(replies) > count + 50)
        return invoke(server).body

    deploy(server, write_model(user, seed=1))
    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(keep_asking) for _ in range(6)]
        try:
            first = answer_under_load()
            deploy(server, write_model(user, seed=2))
            second = answer_under_load()
            assert "in load_model" in refusal(try_deploy(server, write_model(user, seed=-1)))
            assert answer_under_load() == second
            assert server.request("POST", "/v1/apps/classifier/rollback").status == 200
            assert answer_under_load() == first
        finally:
            done.set()
    for client in clients:
        client.result()
    assert first != second
    assert {(reply.status, reply.body) for reply in replies} == {(200, first), (200, second)}


def test_four_workers_hold_one_copy_of_a_500_mb_model(user):
    server = user.serve()
    deploy(server, write_model(user, model_mb=500, min_warm=4))
    assert worker_states(server, "classifier.classify") == ["idle"] * 4
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: invoke(server, os.urandom(16384)), range(64))
        assert {reply.status for reply in replies} == {200}

    holders = [p for p in descendants(server.process.pid) if memory_bytes(p, "Rss") > 500 * MB]
    # The workers, and the process that they were forked from.
    assert len(holders) == 5
    assert 500 * MB < sum(memory_bytes(pid, "Pss") for pid in holders) < 700 * MB
