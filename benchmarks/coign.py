"""A Coign plan for examples/weblog.py, live over a slow link, on a scenario that was not profiled.

python benchmarks/coign.py [--mbit 20]. It needs root, iproute2 and nats-server, and about a minute.
"""

import argparse
import json
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from network_rig import ROOST, Network
from rig import APPS, describe_machine, environment
from roost.cli.printing import print_table
from roost.formats.splits import read_plan, read_profile
from roost.model.split.classifiers import CLASSIFIERS
from roost.policy.split.coign.plans import predict_s

EXAMPLE = Path(__file__).parents[1] / "examples" / "weblog.py"
APP = "timed_weblog.py"
PROFILED = [("two-days", "pages"), ("two-days", "errors")]
# Other logs, two reports that were never profiled, and several in one session.
TRIAL = ("week", "visitors", "hours", "pages")
ON_THE_NODE = ("Archive", "LogFile")
# Interleaved, and the medians are reported.
ROUNDS = 3


def profile_here(folder: Path) -> list[dict]:
    """With no server. Returns the classifiers' scores."""
    env = environment() | {"ROOST_HOME": str(folder / "alone")}

    def split(command: str, *words: str) -> dict:
        flags = ["--instrument", "weblog"] * (command == "profile")
        words = [*ROOST, "split", command, "--json", *flags, *words]
        return json.loads(subprocess.check_output(words, cwd=folder, env=env))

    for scenario in PROFILED:
        split("profile", APP, *scenario)
    # No plan sees this one. Predictions are made from it.
    split("profile", "--profile", "trial.json", APP, *TRIAL)
    return split("classifiers", APP, *TRIAL)["classifiers"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mbit", type=float, default=20)
    mbit = parser.parse_args().mbit
    with Network() as network:
        folder = network.folder
        for file in (EXAMPLE, APPS / APP):
            shutil.copy(file, folder)
        write_sample = runpy.run_path(str(EXAMPLE))["write_sample"]
        write_sample(folder / "two-days", days=2)
        write_sample(folder / "week", days=7)
        head, (node,) = network.dumbbell(mbit * 1e6 / 8, nodes=1)
        cluster = network.cluster(head)
        joining = ["--join", cluster.ticket, "--name", "storage-1", "--label", "storage"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        node.start(*ROOST, "node", *joining, env=cluster.env_of("node"), **quiet)

        def roost(*words: object) -> dict:
            return json.loads(head.run(*ROOST, *words, env=cluster.env_of("client"), cwd=folder))

        while not roost("nodes", "--json")["nodes"]:
            time.sleep(0.2)
        (link,) = roost("split", "network", "--json", "storage")["links"]
        scores = profile_here(folder)
        trial = read_profile(folder / "trial.json").runs
        movable = [kind for kind in trial[0].plain if not kind.endswith(ON_THE_NODE)]
        plans = {"client": [word for kind in movable for word in ("--at", f"{kind}=client")]}
        plans |= {name: ["--classifier", name] for name in CLASSIFIERS}
        for name, flags in plans.items():
            roost("split", "plan", "--json", "--storage", "storage", "--out", name, *flags)
        predicted_s = {name: predict_s(read_plan(folder / name).plan, trial) for name in plans}
        runs = {name: [] for name in plans}
        for name in [*plans] * ROUNDS:
            ran = roost("run", "--json", "--no-adapt", "--plan", name, APP, *TRIAL)
            runs[name].append(ran["result"])
    report(mbit, link, scores, predicted_s, runs)


def report(mbit: float, link: dict, scores: list[dict], predicted_s: dict, runs: dict) -> None:
    if len({run["output"] for each in runs.values() for run in each}) != 1:
        sys.exit("the placements did not all print the same")
    measured_s, run_s = (
        {name: median(run[key] for run in each) for name, each in runs.items()}
        for key in ("communication_s", "run_s")
    )

    def times(name: str) -> list[str]:
        figures = [f"{each[name]:.3f}" for each in (predicted_s, measured_s, run_s)]
        return [*figures, f"{1 - measured_s[name] / measured_s['client']:.1%}"]

    print(describe_machine())
    print(
        f"A link of {mbit:g} Mbit/s measured {link['bytes_per_s'] * 8e-6:.1f} Mbit/s and "
        f"{link['latency_s'] * 1e3:.2f} ms one way.\n"
    )
    rows = [["all at the client", None, None, None, None, *times("client")]]
    for each in scores:
        counts = each["classifications"], each["new"], f"{each['instances_each']:.1f}"
        name = each["classifier"]
        rows.append([name, *counts, f"{each['correlation']:.3f}", *times(name)])
    columns = "CLASSIFICATIONS,NEW,INSTANCES EACH,CORRELATION,PREDICTED S,MEASURED S,RUN S,SAVING"
    print_table(["PLAN", *(f">{name}" for name in columns.split(","))], rows)


if __name__ == "__main__":
    main()
