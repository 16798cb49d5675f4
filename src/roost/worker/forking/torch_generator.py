"""Follows PyTorch's default generator. Any other starts from a fixed seed.

A model is made with random weights. Those draws are no hazard once loaded weights replace them.
"""

from __future__ import annotations

from _weakref import ref
from functools import partial
from typing import Any

from roost.worker.forking.generators import Generators, RandomStream
from roost.worker.forking.spies import SpiedCall, Spies


class TorchGenerator:
    def __init__(self, spies: Spies, generators: Generators) -> None:
        self._spies = spies
        self._generators = generators
        # By id, the layers that have been made and not loaded yet.
        self._unloaded: dict[int, Any] = {}
        self._drawn_before: str | None = None

    def on_import(self, name: str, torch: Any) -> None:
        if name != "torch" or "default_generator" not in vars(torch):
            return
        self._generators.add(stream := _TorchStream(torch.default_generator))
        place = self._spies.place
        place(torch, "manual_seed", before=partial(self._generators.compare_before, stream))
        place(torch.nn.Module, "__init__", after=partial(self._on_made, stream))
        place(torch.nn.Module, "load_state_dict", after=partial(self._on_loaded, stream))

    def _on_made(self, stream: RandomStream, call: SpiedCall, _: object) -> None:
        if not self._unloaded:
            self._generators.compare_before(stream, call)
            self._drawn_before = stream.drawn_in
        self._unloaded[id(call.args[0])] = ref(call.args[0])

    def _on_loaded(self, stream: RandomStream, call: SpiedCall, result: Any) -> None:
        if result.missing_keys or not self._unloaded:
            return
        for layer in call.args[0].modules():
            self._unloaded.pop(id(layer), None)
        others = [layer for each in self._unloaded.values() if (layer := each()) is not None]
        if not any(list(layer.parameters(recurse=False)) for layer in others):
            self._unloaded.clear()
            self._generators.compare_before(stream, call)
            stream.drawn_in = self._drawn_before


class _TorchStream(RandomStream):
    def __init__(self, generator: Any) -> None:
        self._first_seed = generator.initial_seed()
        super().__init__(generator, object())

    def state(self) -> int | None:
        if self.generator.initial_seed() != self._first_seed:
            return None
        return hash(bytes(self.generator.get_state().tolist()))

    def reseed(self, seed: int) -> None:
        # Not torch.seed(), which also reaches for every GPU.
        self.generator.manual_seed(seed % 2**63)
