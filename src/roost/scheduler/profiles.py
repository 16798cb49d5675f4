"""Each function's profile: fed by finished calls and heartbeats, and saved now and then."""

from collections.abc import Container
from random import Random

from roost.bus.messages import Outcome
from roost.model.calls import Key, Start
from roost.model.limits import MB
from roost.model.nodes import WorkerReport
from roost.model.shares import SavedAttainment
from roost.policy.nodes.by_input import Features
from roost.policy.nodes.profile import (
    TINY_RUN_S,
    TINY_SAMPLED_EVERY,
    UNKNOWN_COLD_S,
    WELL_KNOWN_CALLS,
    Profile,
    RunningCall,
    is_surprising,
    learn,
    learn_batch,
    learn_input,
    learn_start,
    learn_waits,
    narrowed_cores,
    predict,
)
from roost.policy.nodes.request import Request, WorkerKind
from roost.policy.nodes.state import WorkerState
from roost.scheduler.journal import Journal

# Every heartbeat renews what is known of a running call, for as long as it runs.
RUNNING_CALL_VALID_S = 1.5


class Profiles:
    def __init__(self, journal: Journal, rng: Random) -> None:
        self.by_key: dict[Key, Profile] = {}
        # By image, as last reported by any node.
        self.zygote_bytes: dict[str, int] = {}
        # By version and function. A new version may load another model, so it starts unknown.
        self.gpu_bytes: dict[tuple[str, str], int] = {}
        self._journal = journal
        self._rng = rng
        self._changed: set[Key] = set()
        self._running_calls: dict[Key, tuple[float, RunningCall]] = {}
        self._finished_s: dict[Key, float] = {}

    def predict(
        self,
        namespace: str,
        kind: WorkerKind,
        now_s: float,
        *,
        nested: bool,
        features: Features | None = None,
    ) -> Request:
        key = (namespace, kind.function)
        seen_s, running = self._running_calls.get(key) or (now_s, None)
        running = running if now_s - seen_s < RUNNING_CALL_VALID_S else None
        request = predict(
            kind,
            self.by_key.get(key) or Profile(),
            running,
            self._rng,
            nested=nested,
            features=features,
        )
        request.namespace, sizes = namespace, self.zygote_bytes
        request.zygote_bytes = sizes.get(kind.image or "") or sizes.get(kind.version, 0)
        if kind.gpus:
            request.gpu_bytes = self.gpu_bytes.get(kind[:2])
        return request

    def cold_s(self, key: Key) -> float:
        profile = self.by_key.get(key)
        return (profile and profile.cold_s) or UNKNOWN_COLD_S

    def counts_only(self, key: Key, outcome: Outcome, now_s: float) -> bool:
        """Count a tiny, typical call without learning from it. False if it must be learned."""
        profile, usage = self.by_key.get(key), outcome.usage
        if profile is None or usage is None or outcome.start != "warm":
            return False
        is_tiny = profile.calls >= WELL_KNOWN_CALLS and (profile.run_s or 0.0) < TINY_RUN_S
        if not is_tiny or profile.calls % TINY_SAMPLED_EVERY == 0:
            return False
        # A function that turns slow or large must be placed as such at once.
        if (outcome.run_s or 0.0) >= 10 * TINY_RUN_S:
            return False
        if (usage.peak_memory_bytes or 0) > MB + (profile.peak_memory_bytes or 0):
            return False
        profile.calls += 1
        self._finished_s[key] = now_s
        self._changed.add(key)
        return True

    def learn(
        self,
        key: Key,
        outcome: Outcome,
        queue_s: float,
        now_s: float,
        features: Features | None = None,
    ) -> None:
        if outcome.cancelled or outcome.usage is None or outcome.run_s is None:
            return
        if outcome.failure is not None and outcome.failure.kind == "bad_arguments":
            # The function has not run, so this would pass a slow one off as quick.
            return
        profile = self.by_key.get(key) or self.by_key.setdefault(key, Profile())
        learn(profile, outcome.usage, outcome.run_s, self._rng, was_wide=outcome.was_wide)
        if features and outcome.failure is None:
            learn_input(profile, features, outcome.usage, outcome.run_s)
        learn_waits(profile, queue_s, outcome.start, outcome.start_s)
        self._running_calls.pop(key, None)
        self._finished_s[key] = now_s
        self._changed.add(key)

    def learn_batch(self, key: Key, items: int, outcome: Outcome) -> None:
        """Learn a batch's time for its size. Call it after `learn`, which counts one call."""
        if (profile := self.by_key.get(key)) is None or outcome.cancelled:
            return
        profile.calls += items - 1
        # A worker's first batch often loads what the others use.
        if outcome.usage and outcome.run_s and outcome.start == "warm" and not outcome.failure:
            learn_batch(profile, items, outcome.usage, outcome.run_s)

    def learn_start(self, key: Key, start: Start, start_s: float) -> None:
        """Learn how long a start took, from a worker that was started ahead of its calls."""
        learn_start(self.by_key.setdefault(key, Profile()), start, start_s)
        self._changed.add(key)

    def note_running(
        self, key: Key, calls: list[tuple[WorkerState, WorkerReport]], now_s: float
    ) -> None:
        """Let a function's running calls stand in for a profile that is missing or out of date.

        The call that wants the most CPU is taken as typical, unless others have finished meanwhile:
        one stuck call must not make a queue of CPU-bound calls look idle.
        """
        worker, seen = max(calls, key=lambda call: call[0].request.cpu_cores)
        assert seen.running_s is not None and seen.rates is not None
        undisputed = self._finished_s.get(key, 0.0) < now_s - seen.running_s
        profile, cores = self.by_key.get(key) or Profile(), worker.request.cpu_cores
        if undisputed and is_surprising(profile, seen.running_s):
            if worker.request.threads > 1:
                cores = narrowed_cores(profile, cores)
            self._running_calls[key] = (now_s, RunningCall(seen.running_s, cores, seen.rates))

    def forget_zygotes(self, versions: Container[str]) -> None:
        """Forget the zygote and GPU sizes of all versions but these."""
        sizes = self.zygote_bytes.items()
        self.zygote_bytes = {image: b for image, b in sizes if image.partition(":")[0] in versions}
        self.gpu_bytes = {key: b for key, b in self.gpu_bytes.items() if key[0] in versions}

    def forget(self, key: Key) -> None:
        self._changed.discard(key)
        for by_key in (self.by_key, self._running_calls, self._finished_s):
            by_key.pop(key, None)

    def keep_attainments(self, key: Key, attainments: tuple[SavedAttainment, ...]) -> None:
        self.by_key.setdefault(key, Profile()).attainments = attainments
        self._changed.add(key)

    def save_changed(self) -> None:
        for key in sorted(self._changed):
            self._journal.save_profile(key, self.by_key[key])
        self._changed.clear()
