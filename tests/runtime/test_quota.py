"""A node whose cores are a quota on a larger host."""

from types import SimpleNamespace

import pytest

from roost.host.cgroups.quota import Quota
from roost.invoker.decisions import profiler
from roost.model.nodes import NodeInfo
from roost.model.usage import Sample
from roost.policy.nodes.happiness import happiness
from roost.policy.nodes.state import NodeState

INTERVAL_S = 1000


@pytest.mark.parametrize(
    ("cores", "quota_cores", "busy_cores", "in_quota_cores", "taken_cores"),
    [
        pytest.param(2, 2, 20, 0, 0, id="the host has CPUs to spare"),
        pytest.param(2, 2, 20, None, 0, id="the quota's use is unknown"),
        pytest.param(2, 2, 63, 0, 1, id="the host is nearly full"),
        pytest.param(2, 2, 20, 1.5, 1.5, id="others share the container"),
        pytest.param(2, 4, 20, 2, 0, id="another node uses its own part"),
        pytest.param(64, None, 20, None, 20, id="there is no quota"),
    ],
)
def test_other_load_counts_as_far_as_it_takes_the_nodes_cores(
    monkeypatch, tmp_path, cores, quota_cores, busy_cores, in_quota_cores, taken_cores
):
    samples = iter(Sample(s, busy_cores * s, None, None, None, None) for s in (0, INTERVAL_S))
    machine = SimpleNamespace(sample=lambda: next(samples))
    usage_file = tmp_path / "cpu.stat"
    monkeypatch.setattr(profiler, "MachineProbe", lambda _: machine)
    monkeypatch.setattr(profiler, "cpu_quota", lambda: Quota(quota_cores, usage_file))
    info = NodeInfo("node", tuple(range(64)), cores, 2**30, 8, 1.0, 1.0)
    usage_file.write_text("usage_usec 0")
    measuring = profiler.Profiler(SimpleNamespace(info=info, overhead_share=0))
    usage_file.unlink()
    if in_quota_cores is not None:
        usage_file.write_text(f"usage_usec {int(in_quota_cores * INTERVAL_S * 1e6)}")

    report = measuring.report([], SimpleNamespace(loaded_bytes=dict, own_pids=list, obstacle=None))
    assert report.foreign_cores == pytest.approx(taken_cores)
    node = NodeState(info)
    node.observe(report, 0)
    *_, newcomer = happiness([*node.demands(), 1.0], node.available_cores)
    assert (newcomer == 1) == (cores - taken_cores >= 1)
