"""`min_warm` and `max_workers`."""

import os
import signal

from harness import is_alive, wait_for
from runtime.support import (
    call_with,
    deploy_app,
    limits_holding,
    result,
    spawn_with,
    worker_states,
)

WARM = """
    async def announce():
        visit({gate!r})

    @roost.function(min_warm=1, setup=announce)
    def kept():
        return os.getpid()

    @roost.function
    def other():
        return os.getpid()
"""

CAPPED = """
    @roost.function(max_workers=2)
    def hold(gate):
        wait_at(gate)
        return os.getpid()

    @roost.function(max_workers=1)
    def count(n):
        return n and 1 + count.remote(n - 1)
"""


def test_min_warm_outlasts_the_keep_alive_a_kill_and_a_restart(user, gate):
    server = user.serve("--keep-alive-s", 0.2)
    deploy_app(server, "app", WARM.format(gate=gate))
    assert worker_states(server, "app.kept") == ["idle"]
    (pid,), other = gate.visits, result(server.call("app.other"))
    wait_for(lambda: not is_alive(other))
    assert result(server.call("app.kept")) == pid

    os.kill(pid, signal.SIGKILL)
    gate.reached(2)

    server.stop()
    server = user.serve()
    *_, pid = gate.reached(3)
    wait_for(lambda: worker_states(server, "app.kept") == ["idle"])
    assert result(server.call("app.kept")) == pid


def test_calls_past_max_workers_queue(server, gate):
    deploy_app(server, "capped", CAPPED)
    calls = [server.spawn("capped.hold", gate=gate) for _ in range(5)]
    pids = gate.reached(2)
    assert worker_states(server, "capped.hold") == ["busy"] * 2
    gate.open()
    assert {result(server.final(call)) for call in calls} == set(pids)
    assert limits_holding(server, calls[2]) == {"max_workers"}


def test_max_workers_counts_workers_of_every_memory_limit(server, gate):
    deploy_app(server, "limits", CAPPED)
    calls = [spawn_with(server, "limits.hold", {"memory_mb": mb}, gate=gate) for mb in (64, 65, 66)]
    gate.reached(2)
    assert len(worker_states(server, "limits.hold")) == 2
    gate.open()
    assert len({result(server.final(call)) for call in calls}) == 3
    assert result(call_with(server, "limits.hold", {"memory_mb": 67}, gate=gate))
    assert len(worker_states(server, "limits.hold")) <= 2


def test_recursion_passes_max_workers_only_while_it_must(server):
    deploy_app(server, "nested", CAPPED)
    calls = [server.spawn("nested.count", n=3) for _ in range(2)]
    assert [result(server.final(call)) for call in calls] == [3, 3]
    assert worker_states(server, "nested.count") == ["idle"]
