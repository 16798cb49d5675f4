"""Where `setup` runs, and how often."""

import pytest

from runtime.support import deploy_app, explain, refused_deploy, result, write_app

APP = """
    loaded = []

    {define} load():
        visit({setups!r})
        # Keeping what os.getpid() gives would rule out a fork.
        loaded.append(int(os.readlink("/proc/self")))
        {more}

    @roost.function(setup=load)
    async def serve(gate):
        await await_at(gate)
        return loaded

    @roost.function
    def sibling():
        return loaded
"""


def three_at_once(server, function, gate):
    calls = [server.spawn(function, gate=gate) for _ in range(3)]
    gate.reached(3)
    gate.open()
    return [server.final(call) for call in calls]


def test_it_runs_once_before_forking_and_not_for_siblings(server, gate, other_gate):
    deploy_app(server, "once", APP.format(define="def", setups=other_gate, more=""))
    (pid,) = other_gate.visits
    assert [result(each) for each in three_at_once(server, "once.serve", gate)] == [[pid]] * 3
    assert pid not in gate.visits
    assert result(server.call("once.sibling")) == []
    assert other_gate.visits == [pid]


@pytest.mark.parametrize(
    ("define", "more"),
    [
        ("def", "threading.Thread(target=threading.Event().wait, daemon=True).start()"),
        ("async def", "await asyncio.sleep(0)"),
    ],
    ids=["thread", "async"],
)
def test_each_worker_runs_one_that_a_fork_cannot_share(server, gate, other_gate, define, more):
    app = f"each_{define.split()[0]}"
    deploy_app(server, app, APP.format(define=define, setups=other_gate, more=more))
    records = three_at_once(server, f"{app}.serve", gate)
    assert sorted(map(result, records)) == [[pid] for pid in sorted(gate.visits)]
    assert result(server.call(f"{app}.sibling")) == []
    started = next(record for record in records if record["start"] != "warm")
    assert "each worker calls setup" in str(explain(server, started["id"]))


def test_a_run_calls_it_neither_in_the_client_nor_for_min_warm(server, gate):
    source = f"""
        @roost.function(setup=lambda: visit({gate!r}), min_warm=2)
        def unused(): ...

        @roost.function(schedule="* * * * * *")
        def nap():
            time.sleep(1.2)

        def main():
            nap.remote()
    """
    server.user.roost("run", write_app(server.user, "client", source))
    assert gate.visits == []
    assert len(server.get("/v1/calls?function=client.nap")["calls"]) == 1


@pytest.mark.parametrize(
    ("define", "more", "shown"),
    [
        ("def", "raise OSError('no weights')", "in load\n    raise OSError('no weights')"),
        ("async def", "raise OSError('no weights')", "in load\n    raise OSError('no weights')"),
        ("def", "os._exit(3)", "exited with status 3"),
    ],
    ids=["raises", "async", "exits"],
)
def test_a_broken_one_leaves_the_old_version_serving(server, gate, define, more, shown):
    version = deploy_app(server, "broken", "@roost.function\ndef sibling(): return 'old'")
    source = APP.format(define=define, setups=gate, more=more)
    assert shown in refused_deploy(server, "broken", source)
    record = server.call("broken.sibling")
    assert (record["version"], result(record)) == (version, "old")
