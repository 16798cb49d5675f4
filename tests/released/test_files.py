"""The files of each release's `roost pin` and `roost split`. See `samples.py`."""

import json
from contextlib import chdir

import pytest

from released.samples import ENGINE, KEEP_ALL, RELEASES, pinning, unpack

pytestmark = pytest.mark.parametrize("release", RELEASES)


def test_pins_are_applied_undone_and_planned_again(release, tmp_path):
    cpus = unpack(release, "pin", tmp_path)["cpus"]
    with pinning(tmp_path) as (engine, roost_pin), chdir(tmp_path):
        journal = tmp_path / "home/pin/journal.json"
        journal.write_text(journal.read_text().replace(ENGINE, str(engine.socket)))
        # As the release left them. Only its journal knows what they were before.
        narrowed_memory = release == "0.1.0"
        for key, container in engine.containers.items():
            pinned = cpus[container["Name"][1:]]
            mems = str(int(pinned[0]) // 4) if narrowed_memory else ""
            engine.update(key, {"CpusetCpus": pinned, "CpusetMems": mems})
        roost_pin("undo")
        mems = "0-1" if narrowed_memory else ""
        assert engine.cpusets() == dict.fromkeys(cpus, ("0-7", mems)) | {"web": ("6", mems)}

        roost_pin("apply")
        assert {name: now for name, (now, _) in engine.cpusets().items()} == cpus

        plan = roost_pin("plan", "--project", "shop", "--topology", "machine")["services"]
        assert plan["web"]["cpus"] == plan["api"]["cpus"] != plan["jobs"]["cpus"]


@pytest.mark.long
def test_a_split_plan_runs_and_its_profiles_give_another(release, user):
    unpack(release, "sqlite", user.folder)
    user.serve(*KEEP_ALL, "--label", "storage")
    user.roost("split", "refresh", "--check")
    user.roost("split", "plan", "--network", "split-network.json", "--out", "new.json")
    for plan in ("split-plan.json", "new.json"):
        ran = user.roost("run", "--json", "--no-adapt", "--plan", plan, "mover.py")
        assert json.loads(ran.stdout)["result"] != "client"
