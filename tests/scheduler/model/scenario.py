"""What a seed stands for: which features and faults are on, the app, the nodes and the actions.

Each seed turns on only some of them, since a fault that strikes all the time hides the others.
A negative seed is its positive twin with GPUs.
"""

from dataclasses import replace
from random import Random

from roost.model.apps import Code, FunctionSpec, Version
from roost.model.gpus import Gpu
from roost.model.limits import MB
from roost.model.nodes import NodeInfo
from roost.model.usage import Usage
from roost.policy.nodes.profile import WELL_KNOWN_CALLS, Profile, learn
from roost.policy.nodes.scoring import FewestInFlight, Happiness, RoundRobin
from roost.scheduler.settings import SchedulerSettings

NAMESPACE = "default"
# Each function, with those that it may call.
CALLEES = {"top": ("middle", "leaf"), "middle": ("leaf",), "leaf": (), "other": ()}

# Each action's weight. These are in every history.
PROGRESS = {"call": 5, "flow": 12, "turn": 6, "up": 4, "down": 4, "work": 8, "commit": 4, "wait": 3}
OPTIONAL = {
    "spawn": 4, "keyed": 3, "map": 2, "store_job": 2, "cancel_job": 1, "retry_job": 2, "cancel": 3,
    "sequence": 1, "deploy": 1, "secret": 1, "minute": 1, "hold_back": 2, "drain_node": 1,
    "expire": 1, "return_batch": 2, "fill_disk": 1, "kill_worker": 2, "fail_commit": 2,
    "cut_off": 2, "give_up": 2, "crash_node": 1, "stop_node": 1, "crash": 1, "power_cut": 1,
    "drain": 0.3, "jump_clock": 1, "reconnect": 2, "await_job": 2, "series": 1, "abort": 0.5,
    "chain": 3,
}  # fmt: skip
TRAITS = (
    "retries", "backoff", "slo", "max_workers", "concurrency", "memory", "min_warm", "keep_alive",
    "transient", "nested", "exceptions", "failed_starts", "no_room", "slow_store", "short_queue",
    "embedded", "quick_calls",
)  # fmt: skip
# What must all be on for some states to be reached. Most seeds have one of these groups.
THEMES = (
    (),
    (),
    ("nested", "series", "cancel", "kill_worker"),
    ("cluster", "nested", "series", "reconnect", "crash", "give_up"),
    ("cluster", "reconnect", "cut_off", "cancel", "retries", "exceptions", "return_batch"),
    ("cluster", "crash", "crash_node", "stop_node", "give_up", "retries", "cancel", "deploy"),
    ("slow_store", "fail_commit", "power_cut", "keyed", "spawn", "store_job", "series"),
    ("embedded", "crash", "map", "await_job", "retries", "backoff", "exceptions", "cancel"),
    ("quick_calls", "series"),
)


class Scenario:
    def __init__(self, seed):
        rng = Random(seed)
        self.seed = seed
        theme = rng.choice(THEMES)
        self.in_cluster = "cluster" in theme or ("embedded" not in theme and rng.random() < 0.35)
        self.traits = {each for each in TRAITS if each in theme or rng.random() < 0.4}
        # Not drawn, so that the recorded histories of other seeds stay as they are.
        self.has_large_values = seed % 4 == 1
        if has_faulty_pipelines := seed % 8 == 1:
            self.traits |= {"retries", "backoff", "exceptions"}
        self.policy = rng.choice((Happiness, Happiness, FewestInFlight, RoundRobin))
        self.nodes = [
            NodeInfo(f"node-{n}", (0,), rng.choice((1, 2)), 1000 * MB, rng.choice((2, 8)), 1e8, 1e8)
            for n in range(rng.choice((1, 2, 2, 3)))
        ]
        self.functions = {name: self._function(name, rng) for name in CALLEES}
        self.called = rng.sample(sorted(CALLEES), rng.randint(1, len(CALLEES)))
        if "nested" in theme:
            self.called = rng.choice((["top"], ["middle"], ["top", "middle", "leaf"]))
        share = rng.choice((0.1, 0.25, 0.6))
        weights = PROGRESS | {name: w for name, w in OPTIONAL.items() if rng.random() < share}
        weights |= {name: OPTIONAL[name] + 1 for name in theme if name in OPTIONAL}
        if "quick_calls" in theme:
            # The server must often be idle, since only then does a call skip the queue.
            weights |= {"series": 10, "call": 1}
            self.called = ["leaf"]
        if self.has_large_values:
            weights |= {"pipeline": 6, "want": 1}
        if has_faulty_pipelines:
            weights |= {"pipeline": 12, "crash": 1, "crash_node": 2, "hold_back": 3, "map": 2}
        weights["flow"] = rng.choice((2, 12, 30))
        names = rng.choices(list(weights), list(weights.values()), k=rng.choice((20, 50, 100)))
        # The number seeds the action's own choices, so that it keeps them when others are left out.
        self.history = [(name, rng.randrange(1000)) for name in names]
        if seed % 8 == 5:
            for name in rng.choices(("delay", "take_up", "cancel_delayed"), (3, 3, 1), k=14):
                self.history.insert(rng.randrange(len(names)), (name, rng.randrange(1000)))
        if seed < 0:
            self._add_gpus(rng)

    def settings(self, *, embedded):
        return SchedulerSettings(
            policy=self.policy(),
            max_queue=3 if "short_queue" in self.traits else 10_000,
            seed=self.seed,
            embedded=embedded,
        )

    def version(self, number):
        return Version(NAMESPACE, Code(f"v{number}", "app", "", ()), 0.0, self.functions)

    def usage(self, spec):
        """Of each call of the function, which takes as long as it uses the CPU."""
        cpu_s = 0.0001 if "quick_calls" in self.traits else 0.01
        return Usage(cpu_s, 0.0, 0, 0, (spec.memory_mb or 20) * MB)

    def profiles(self):
        """What is known at the start. Quick calls have short cuts once they are well known."""
        profiles, rng = {}, Random(0)
        for spec in self.functions.values() if "quick_calls" in self.traits else ():
            profile = profiles[NAMESPACE, f"app.{spec.name}"] = Profile()
            learn(profile, usage := self.usage(spec), usage.cpu_s, rng)
            profile.calls = WELL_KNOWN_CALLS
        return profiles

    def _add_gpus(self, rng):
        most = rng.choice((1, 2, 3))
        for position, info in enumerate(self.nodes):
            size_bytes = rng.choice((None, 1000 * MB))
            # Outside a cluster, calls fail until a node with enough has been heard.
            count = rng.randint(0, most) if position and self.in_cluster else most
            gpus = tuple(Gpu(f"GPU-{n}", "model", size_bytes) for n in range(count))
            self.nodes[position] = replace(info, gpus=gpus)
        for name, spec in self.functions.items():
            self.functions[name] = replace(spec, gpus=rng.choice((0, 0.25, 0.5, 1, 1, most)))

    def _function(self, name, rng):
        def pick(trait, usual, *others):
            chosen = rng.choice((usual, *others))
            return chosen if trait in self.traits else usual

        return FunctionSpec(
            name,
            retries=pick("retries", 0, 1, 2),
            retry_backoff_s=pick("backoff", 0.0, 0.5, 3.0),
            slo=pick("slo", None, "p95<20ms", "p95<5s"),
            refuse_late=pick("slo", False, False, True),
            max_workers=pick("max_workers", None, 1, 2),
            concurrency=(concurrency := pick("concurrency", 1, 3)),
            memory_mb=pick("memory", None, 300, 700),
            min_warm=pick("min_warm", 0, 1),
            keep_alive_s=pick("keep_alive", None, 0.0, 5.0),
            keep_payloads=pick("transient", True, False),
            # Not drawn either.
            rate_limit="3/s" if self.seed % 8 == 2 and name != "top" else None,
            batch=3 if self.seed % 8 == 5 and concurrency == 1 and name != "top" else None,
            secrets=rng.choice(((), ("key",))),
        )
