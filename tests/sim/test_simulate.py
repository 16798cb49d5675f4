"""The simulator's engine, on workloads made by hand."""

from dataclasses import replace

import numpy as np
import pytest

from roost.model.limits import MB
from roost.policy.nodes import admission
from roost.policy.nodes.scoring import Happiness, parse_policy
from roost.policy.warmth.choice import parse_warmth
from roost.sim.cluster.engine import DRAIN_S, STARTS, Simulation
from roost.sim.cluster.machine import SLOW_BATCH_S
from roost.sim.cluster.pretraining import teach
from roost.sim.cluster.settings import Cluster
from roost.sim.cluster.workload import App, Function, Workload

pytestmark = pytest.mark.long

# Roost itself costs nothing here, so that the sums can be done by hand.
FREE = Cluster(nodes=1, cores=1, call_delay_s=0, call_cpu_s=0, fork_cpu_s=0)
NODE_POLICIES = ["happiness", "fewest-in-flight", "round-robin", "hashed", "literal"]


def workload(at_s, function=0, *, minutes=None, load_s=0.0, apps=None, memory_mb=10, **work):
    """Each function is its own app's, unless `apps` says whose."""
    at_s = np.array(at_s, float)

    def column(value, dtype=float):
        return np.broadcast_to(value, at_s.shape).astype(dtype)

    apps = apps or range(int(np.max(function)) + 1)
    return Workload(
        [Function(App(f"app{app}", load_s, 100 * MB), f"f{n}") for n, app in enumerate(apps)],
        minutes or int(at_s[-1] // 60) + 1,
        column(function, np.int32),
        at_s,
        *(column(work.get(name, 0)) for name in ("net_bytes", "cpu_s", "disk_bytes", "wait_s")),
        column(memory_mb, np.int64) * MB,
    )


def simulation(calls, cluster=FREE, node_policy="round-robin", warmth="fixed:10", seed=0):
    planner = teach(parse_warmth(warmth), calls)
    return Simulation(calls, cluster, parse_policy(node_policy), planner, seed)


def run(*arguments, **options):
    return simulation(*arguments, **options).run()


def starts(result):
    return [STARTS[start] for start in result.start]


def test_a_call_pays_for_its_start_and_for_each_phase():
    cluster = replace(FREE, call_delay_s=0.01, call_cpu_s=0.02, fork_cpu_s=0.1)
    work = {"net_bytes": 125 * MB, "cpu_s": 2, "disk_bytes": 100 * MB, "wait_s": 3}
    calls = workload([0, 10, 20], [0, 0, 1], apps=[0, 0], load_s=1, **work)
    result = run(calls, cluster)
    assert starts(result) == ["cold", "warm", "fork"]
    assert result.latency_s == pytest.approx([7.63, 6.53, 6.63])
    assert calls.alone_s(cluster) == pytest.approx([6.53] * 3)


@pytest.mark.parametrize(
    ("cluster", "work", "expected_s"),
    [
        # The first runs alone for 1 s, shares for 2 s, and ends alone.
        (FREE, {"cpu_s": [3, 1]}, [4, 2]),
        (FREE, {"net_bytes": [375 * MB, 125 * MB]}, [4, 2]),
        (FREE, {"disk_bytes": [600 * MB, 200 * MB]}, [4, 2]),
        (FREE, {"wait_s": [3, 1]}, [3, 1]),
        (FREE, {"cpu_s": [3, 0], "net_bytes": [0, 125 * MB]}, [3, 1]),
        # A call has one thread, so further cores do not make it faster.
        (replace(FREE, cores=4), {"cpu_s": [3, 1]}, [3, 1]),
        (replace(FREE, nodes=2), {"disk_bytes": [600 * MB, 200 * MB]}, [3, 1]),
        (replace(FREE, nodes=2, one_disk=True), {"disk_bytes": [600 * MB, 200 * MB]}, [4, 2]),
    ],
)
def test_devices_are_shared_equally(cluster, work, expected_s):
    assert run(workload([0, 1], **work), cluster).latency_s == pytest.approx(expected_s)


def test_the_real_admission_rule_holds_back_a_third_cpu_bound_call():
    calls = workload([0, 0, 0], cpu_s=1)
    assert run(calls).latency_s == pytest.approx([3, 3, 3])
    assert run(calls, node_policy="happiness").latency_s == pytest.approx([2, 2, 3])


def test_the_policy_learns_only_by_measuring():
    """Sleepers count as CPU-bound until a heartbeat has seen them sleep."""
    result = run(workload([0.01] * 3 + [20] * 3, wait_s=5), node_policy="happiness")
    assert result.latency_s == pytest.approx([5, 5, 5.19, 5, 5, 5])


def test_tiny_calls_go_in_batches_and_a_slow_one_gives_the_rest_back():
    at_s = [0] + [10] * 9
    result = run(workload(at_s, wait_s=0.0001))
    assert starts(result)[1:] == ["warm"] * 9
    assert result.latency_s[1:] == pytest.approx(0.0001 * np.arange(1, 10))
    # The first leaves alone, and the second at the head of a batch.
    result = run(workload(at_s, wait_s=[0.0001] * 2 + [5] + [0.0001] * 7))
    assert result.latency_s[2] == pytest.approx(5.0001)
    assert (result.latency_s[3:] > SLOW_BATCH_S).all() and (result.latency_s[3:] < 0.1).all()


def test_loading_ahead_works_out_no_evictions_on_a_full_node(monkeypatch):
    """It is tried again every second, for every function that finds no room."""
    monkeypatch.setattr(admission, "free_up", lambda *_: pytest.fail("an eviction was planned"))
    calls = workload([30], apps=[0, 0], wait_s=1)
    taught = replace(calls, history=np.packbits([[1], [1]], axis=1), history_min=1)
    simulated = simulation(taught, replace(FREE, max_workers=1))
    assert starts(simulated.run()) == ["warm"]
    assert simulated.scheduler.view.counters.prewarms["worker"] == 1


def test_an_error_in_the_scheduler_ends_the_run():
    class Broken(Happiness):
        def terms(self, *_):
            raise ZeroDivisionError

    calls = workload([0])
    with pytest.raises(RuntimeError, match="scheduler failed") as raised:
        Simulation(calls, FREE, Broken(), teach(parse_warmth("fixed:1"), calls)).run()
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_memory_is_held_until_the_policy_unloads_it():
    result = run(workload([30], wait_s=10, minutes=5), warmth="fixed:2")
    assert result.peak_bytes == 110 * MB
    assert result.held_byte_s == pytest.approx(110 * MB * 150)
    assert result.idle_byte_s == pytest.approx(110 * MB * 140)


def test_a_burst_leaves_only_the_usual_number_of_workers():
    at_s = [60 * minute for minute in range(7)] + [420] * 4 + [480] * 4
    assert starts(run(workload(at_s, wait_s=1)))[-4:] == ["warm", "fork", "fork", "fork"]


def test_history_teaches_the_warmth_policy():
    calls = workload([0], load_s=1, cpu_s=1)
    history = np.packbits([[0] * 8 + [1, 0, 0]], axis=1)
    taught = replace(calls, first_minute=11, history=history, history_min=11)
    assert starts(run(taught, warmth="fixed:3")) == ["warm"]
    assert starts(run(taught, warmth="fixed:2")) == ["cold"]


def test_a_regular_call_finds_its_worker_loaded_again():
    """Without history, `hybrid` would keep it loaded throughout."""
    history = np.packbits([np.arange(600) % 30 == 10], axis=1)
    calls = workload([600], load_s=1, cpu_s=1)
    result = run(replace(calls, history=history, history_min=600), warmth="hybrid")
    assert starts(result) == ["warm"]
    assert result.idle_byte_s < 110 * MB * 300


def test_idle_time_begins_when_a_call_ends():
    result = run(workload([30, 250], wait_s=[160, 1]), warmth="fixed:1")
    assert starts(result) == ["cold", "warm"]


def test_an_unused_zygote_makes_room_too():
    calls = workload([0, 10, 20], [0, 1, 0], memory_mb=[300, 300, 5], wait_s=1)
    assert starts(run(calls, replace(FREE, memory_mb=150))) == ["cold"] * 3


def test_a_full_node_evicts():
    calls = workload([0, 10, 20], [0, 1, 0], apps=[0, 0], memory_mb=300, wait_s=1)
    result = run(calls, replace(FREE, memory_mb=440))
    assert result.evictions == 2
    assert result.peak_bytes == 400 * MB


@pytest.mark.parametrize("keep_min", [0, 1, 3, 10])
def test_fixed_has_the_cold_starts_of_a_replay(keep_min):
    rng = np.random.default_rng(keep_min)
    apps = [0, 0, 1, 2]
    active = rng.random((len(apps), 40)) < 0.15
    minute, function = np.nonzero(active.T)
    calls = workload(60 * minute + 10 * function + 5, function, apps=apps, load_s=0.2, cpu_s=0.1)
    expected = 0
    for app in set(apps):
        minutes = np.flatnonzero(active[np.equal(apps, app)].any(axis=0))
        expected += 1 + int((np.diff(minutes) > keep_min).sum())
    result = run(calls, warmth=f"fixed:{keep_min}")
    assert starts(result).count("cold") == result.loads == expected


def test_one_core_is_an_m_m_1_queue_with_processor_sharing():
    """The mean response time is E[S] / (1 − ρ), and a call's is in proportion to its length."""
    rng = np.random.default_rng(1)
    at_s, cpu_s = rng.exponential(0.02, 6000).cumsum(), rng.exponential(0.01, 6000)
    latency_s = run(workload(at_s, cpu_s=cpu_s)).latency_s
    assert latency_s.mean() == pytest.approx(0.02, rel=0.08)
    for part in (cpu_s < 0.005, cpu_s > 0.02):
        assert latency_s[part].sum() / cpu_s[part].sum() == pytest.approx(2, rel=0.08)


def random_workload(seed):
    rng, size = np.random.default_rng(seed), 250

    def sometimes(mean):
        return rng.exponential(mean, size) * (rng.random(size) < 0.5)

    return workload(
        np.sort(rng.uniform(0, 25, size) + 60 * rng.integers(0, 3, size)),
        rng.integers(0, 8, size),
        apps=[0, 0, 0, 1, 1, 2, 3, 4],
        minutes=4,
        load_s=0.2,
        memory_mb=rng.integers(5, 200, size),
        net_bytes=sometimes(40 * MB),
        cpu_s=sometimes(1),
        disk_bytes=sometimes(60 * MB),
        wait_s=sometimes(1),
    )


@pytest.mark.parametrize("seed", range(10))
def test_nothing_is_lost_or_made_up(seed):
    calls = random_workload(seed)
    cluster = Cluster(nodes=3, cores=1 + seed % 2, memory_mb=(700, 8000)[seed // 5], max_workers=12)
    warmth = ("fixed:1", "hybrid", "forecast")[seed % 3]
    simulated = simulation(calls, cluster, NODE_POLICIES[seed % 5], warmth, seed)
    result, ledger = simulated.run(), simulated.ledger
    simulated.scheduler.check()

    assert (result.latency_s >= calls.alone_s(cluster) - 1e-9).all()
    assert 0 < result.idle_byte_s < result.held_byte_s <= result.peak_bytes * 240
    assert ledger.working_bytes == 0
    held_bytes = 0
    for node in simulated.scheduler.view.nodes:
        machine = simulated.machines[node.info.name]
        held_bytes += sum(worker.memory_bytes for worker in machine.workers.values())
        held_bytes += sum(zygote.app.zygote_bytes for zygote in machine.zygotes.values())
        assert not (node.busy or node.starts_by_version)
        assert set(node.workers) == set(machine.workers)
        assert set(node.loaded) == set(machine.zygotes)
        assert len(node.workers) <= cluster.max_workers
    assert ledger.held_bytes == held_bytes


def test_a_busy_core_wastes_no_time():
    cpu_s = np.random.default_rng(0).exponential(0.3, 100)
    calls = workload(np.zeros(100), np.arange(100) % 4, load_s=0.5, cpu_s=cpu_s)
    for policy in ("happiness", "round-robin"):
        assert run(calls, node_policy=policy).latency_s.max() == pytest.approx(cpu_s.sum() + 2)


def test_a_seed_decides_everything():
    calls, cluster = random_workload(0), Cluster(nodes=3, cores=1)
    first, again, other = (run(calls, cluster, "happiness", seed=seed) for seed in (1, 1, 2))
    assert first.latency_s.tolist() == again.latency_s.tolist() != other.latency_s.tolist()
    assert first.held_byte_s == again.held_byte_s


def test_overload_ends_in_refusals():
    calls = workload(np.zeros(50), cpu_s=100)
    result = run(calls, replace(FREE, max_workers=1, max_queue=3))
    assert result.latency_s[:4] == pytest.approx([100, 200, 300, 400])
    assert np.isnan(result.latency_s[4:]).all() and (result.start[4:] == -1).all()
    # Those that the queue took, but that were still in it long after the end.
    result = run(calls, replace(FREE, max_workers=1))
    assert (result.start >= 0).sum() == 1 + (60 + DRAIN_S) // 100


def test_a_long_queue_for_one_function_raises_the_limit_for_all_as_on_a_server():
    scheduler = simulation(workload([0]), replace(FREE, max_queue=1_000_000)).scheduler
    assert scheduler._state.settings.max_queue_total == 1_000_000
