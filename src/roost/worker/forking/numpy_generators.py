"""Finds NumPy's unseeded generators.

Each goes back to a SeedSequence that took its entropy from the system. Its children and its copies
have the same entropy, so one new number for each old one keeps their relations in a fork.
"""

from __future__ import annotations

import gc
import sys
from typing import Any

from roost.worker.forking.app_code import AppCode
from roost.worker.forking.generators import Generators, RandomStream
from roost.worker.forking.heap import Heap
from roost.worker.forking.spies import SpiedCall, Spies

# What reads a seed out of a SeedSequence, to be kept where no fork can replace it.
_SEED_READERS = frozenset({"entropy", "generate_state"})


class NumpyGenerators:
    def __init__(self, app: AppCode, spies: Spies, generators: Generators) -> None:
        self._app = app
        self._spies = spies
        self._generators = generators
        self._core: Any = None
        # Each entropy that the system gave, and the app's line that asked for it.
        self._entropies: dict[int, str | None] = {}
        # Those that were for a SeedSequence alone, and not for a new bit generator.
        self._bare: list[int] = []
        # Held so that one which is used and dropped can still be examined.
        self._made: dict[int, Any] = {}
        self._new: list[Any] = []
        self._normals_cached: list[Any] = []
        self._hazard: str | None = None

    def on_import(self, name: str, module: Any) -> None:
        if name == "numpy.random.bit_generator":
            self._core = module
            if "randbits" not in vars(module):
                raise LookupError("this NumPy takes its entropy in an unknown way")
            self._spies.place(module, "randbits", after=self._on_entropy)
        elif name == "numpy.random":
            shared = module.random_sample.__self__
            self.adopt_new()
            self._generators.follow_seeding(
                module, "seed", "set_state", _LegacyStream, lambda: shared._bit_generator
            )
            if not self._generators.has(shared._bit_generator):
                # NumPy was loaded before the watch began.
                self._generators.add(_LegacyStream(shared._bit_generator, object()))

    def adopt_new(self) -> None:
        while self._new:
            self._adopt(self._new.pop())

    def hazard(self, heap: Heap) -> str | None:
        """Also adopts what was spawned or copied, so compare the generators afterwards."""
        if self._core is None:
            return None
        self.adopt_new()
        for generator in heap.instances(self._core.BitGenerator):
            self._adopt(generator)
        sequences = list(filter(self._is_unseeded, heap.instances(self._core.SeedSequence)))
        alive = {(each.entropy, each.spawn_key) for each in sequences}
        roots = {entropy for entropy, _ in alive}
        gone = [entropy for entropy in self._bare if entropy not in roots]
        for each in sequences:
            keys = ((*each.spawn_key, child) for child in range(each.n_children_spawned))
            if any((each.entropy, key) not in alive for key in keys):
                gone.append(each.entropy)
            if not self._generators.has(each):
                self._generators.add(_SequenceStream(each, each.entropy))
        for entropy in gone:
            self._note("drew a seed", self._entropies[entropy])
        self._normals_cached = [
            each
            for each in heap.instances(sys.modules["numpy.random"].RandomState)
            if self._generators.is_unseeded(each._bit_generator)
            and each.get_state(legacy=False)["has_gauss"]
        ]
        return self._hazard

    def drop_cached_normals(self) -> None:
        """RandomState draws normal numbers in pairs, and every fork would get the second."""
        for each in self._normals_cached:
            each.set_state({**each.get_state(legacy=False), "has_gauss": 0})

    def _on_entropy(self, call: SpiedCall, entropy: int) -> None:
        frame = self._app.behind(call.caller)
        self._entropies[entropy] = place = frame and self._app.place(frame)
        # NumPy's classes are compiled, and do not say who asks. It is the one still being made,
        # which is among the youngest objects unless the collector has just run.
        if made := self._unfinished(generation=0) or self._unfinished(generation=None):
            self._made |= made
            self._new += made.values()
        else:
            self._bare.append(entropy)
        if frame and not _SEED_READERS.isdisjoint(frame.f_code.co_names):
            self._note("drew a seed", place)

    def _unfinished(self, generation: int | None) -> dict[int, Any]:
        if len(sys._current_frames()) > 1:
            # The search could break a tuple that another thread is building.
            return {}
        # RandomState.seed takes its sequence from one that is finished.
        found = Heap(gc.get_objects(generation)).instances(self._core.BitGenerator)
        return {id(x): x for x in found if x._seed_seq is None and id(x) not in self._made}

    def _adopt(self, generator: Any) -> None:
        sequence = generator._seed_seq
        if self._generators.has(generator) or not self._is_unseeded(sequence):
            return
        made_at = self._entropies[sequence.entropy]
        if type(generator).__module__.startswith("numpy."):
            self._generators.add(_BitStream(generator, sequence.entropy, made_at))
        else:
            self._note(f"left an unseeded {type(generator).__name__}", made_at or "in a library")

    def _is_unseeded(self, sequence: Any) -> bool:
        entropy = getattr(sequence, "entropy", None)
        return type(entropy) is int and entropy in self._entropies

    def _note(self, hazard: str, place: str | None) -> None:
        if place is not None:
            self._hazard = self._hazard or f"{hazard} ({place})"


def _hash(state: Any) -> int:
    if isinstance(state, dict):
        return hash(tuple(map(_hash, state.values())))
    return hash(state.tobytes() if hasattr(state, "tobytes") else state)


def _with_entropy(sequence: Any, entropy: int) -> dict[str, Any]:
    return {**sequence.state, "entropy": entropy}


class _SequenceStream(RandomStream):
    def state(self) -> int:
        return hash(self.origin)

    def reseed(self, seed: int) -> None:
        # Its attributes are read-only, and others hold this very object.
        self.generator.__init__(**_with_entropy(self.generator, seed))


class _BitStream(RandomStream):
    def __init__(self, generator: Any, origin: object, made_at: str | None) -> None:
        self._sequence = generator._seed_seq
        super().__init__(generator, origin, made_at)
        # It may have been drawn from already.
        self.last_state = _hash(type(generator)(self._sequence).state)

    def state(self) -> int | None:
        return _hash(self.generator.state) if self.generator._seed_seq is self._sequence else None

    def reseed(self, seed: int) -> None:
        sequence = type(self._sequence)(**_with_entropy(self._sequence, seed))
        self.generator.state = type(self.generator)(sequence).state


class _LegacyStream(RandomStream):
    """The global generator, after `numpy.random.seed()` or `set_state`."""

    def state(self) -> int:
        return _hash(self.generator.state)

    def reseed(self, seed: int) -> None:
        self.generator.state = type(self.generator)(seed).state
