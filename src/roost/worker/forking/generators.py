"""Follows the unseeded random generators of an import, so that each fork can seed them anew.

Draws are not intercepted, which NumPy would not allow. A generator's state is compared instead,
whenever control passes between the app and a library's import. A change while the app had control
is a number that the app may have kept, and so a hazard.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from roost.worker.forking.app_code import AppCode
from roost.worker.forking.spies import SpiedCall, Spies


class RandomStream:
    """One unseeded generator."""

    def __init__(self, generator: Any, origin: object, made_at: str | None = None) -> None:
        self.generator = generator
        # Copies of a generator have one origin, and get one new seed.
        self.origin = origin
        self.made_at = made_at
        self.last_state = self.state()
        # The app's file or line that has drawn from it.
        self.drawn_in: str | None = None

    def state(self) -> int | None:
        """A hash of its state, or None if it has been given a seed since."""
        raise NotImplementedError

    def reseed(self, seed: int) -> None:
        raise NotImplementedError


class Generators:
    def __init__(self, app: AppCode, spies: Spies, is_by_chance: Callable[[object], bool]) -> None:
        self._is_by_chance = is_by_chance
        self._app = app
        self._spies = spies
        self._streams: dict[int, RandomStream] = {}
        # A saved state may be put back, or into a copy.
        self._origins_by_state: dict[int | None, object] = {}
        # Those that the app drew from before it seeded them.
        self._spent: list[RandomStream] = []
        self._random: Any = None
        self._kept_state: object = None

    def on_import(self, name: str, module: Any) -> None:
        if name == "random":
            self._random = module
            kind = partial(_PythonStream, module.Random)
            self.follow_seeding(module.Random, "seed", "setstate", kind)
            self.follow_seeding(module, "seed", "setstate", kind, lambda: module.random.__self__)
            self.add(kind(module.random.__self__, object()))

    def add(self, stream: RandomStream) -> None:
        self._streams[id(stream.generator)] = stream
        self._origins_by_state[stream.last_state] = stream.origin

    def has(self, generator: object) -> bool:
        return id(generator) in self._streams

    def is_unseeded(self, generator: object) -> bool:
        return self.has(generator) and self._streams[id(generator)].state() is not None

    def follow_seeding(
        self,
        owner: object,
        seeder: str,
        setter: str,
        kind: Callable[[Any, object, str | None], RandomStream],
        shared: Callable[[], object] | None = None,
    ) -> None:
        """Follow a class's two methods, or a module's two functions for its `shared` generator."""

        def subject(call: SpiedCall) -> object:
            return shared() if shared else call.args[0]

        def before(call: SpiedCall) -> None:
            if stream := self._streams.get(id(subject(call))):
                self.compare_before(stream, call)

        def after_seeding(call: SpiedCall, _: object) -> None:
            self._drop(generator := subject(call))
            seeds = [*call.args[0 if shared else 1 :], *map(call.kwargs.get, ("a", "seed"))]
            seed = next((each for each in seeds if each is not None), None)
            if (seed is None or self._is_by_chance(seed)) and not _is_for_tempfile(call.caller):
                frame = self._app.behind(call.caller)
                self.add(kind(generator, object(), frame and self._app.place(frame)))

        def after_setting(call: SpiedCall, _: object) -> None:
            self._drop(generator := subject(call))
            stream = kind(generator, None, None)
            if origin := self._origins_by_state.get(stream.last_state):
                stream.origin = origin
                self.add(stream)

        self._spies.place(owner, seeder, before=before, after=after_seeding)
        self._spies.place(owner, setter, before=before, after=after_setting)

    def compare(self, blamed: str | None) -> None:
        """Put the draws since the last comparison down to a file of the app's, or to a library."""
        for stream in list(self._streams.values()):
            self._compare(stream, blamed)

    def compare_before(self, stream: RandomStream, call: SpiedCall) -> None:
        """Put one generator's latest draws down to whoever makes this call."""
        frame = self._app.behind(call.caller)
        self._compare(stream, frame and self._app.file(frame.f_code.co_filename))

    def hazard(self) -> str | None:
        for stream in (*self._spent, *self._streams.values()):
            if stream.drawn_in:
                where = f"made at {stream.made_at}" if stream.made_at else stream.drawn_in
                return f"drew from an unseeded random generator ({where})"
        return None

    def prepare_for_forks(self) -> None:
        self._streams = {k: v for k, v in self._streams.items() if self.is_unseeded(v.generator)}
        if self._random is not None and not self.has(self._random.random.__self__):
            self._kept_state = self._random.getstate()

    def reseed(self) -> None:
        """In a fork, give each unseeded generator a stream of its own."""
        if self._kept_state is not None:
            # Python reseeds this one in every fork, though the app has seeded it.
            self._random.random.__self__.setstate(self._kept_state)
        seeds: dict[object, int] = {}
        for stream in self._streams.values():
            stream.reseed(seeds.setdefault(stream.origin, int.from_bytes(os.urandom(16))))

    def _compare(self, stream: RandomStream, blamed: str | None) -> None:
        state = stream.state()
        if state is not None and state != stream.last_state:
            stream.last_state = state
            stream.drawn_in = stream.drawn_in or blamed
            self._origins_by_state[state] = stream.origin

    def _drop(self, generator: object) -> None:
        if (stream := self._streams.pop(id(generator), None)) and stream.drawn_in:
            self._spent.append(stream)


def _is_for_tempfile(frame: FrameType | None) -> bool:
    """tempfile makes itself a new generator in each process, and its names are followed apart."""
    maker = frame and frame.f_back
    return maker is not None and maker.f_globals.get("__name__") == "tempfile"


class _PythonStream(RandomStream):
    def __init__(self, base: Any, generator: Any, origin: object, made_at: str | None = None):
        # A subclass's own methods may take other arguments.
        self._base = base
        super().__init__(generator, origin, made_at)

    def state(self) -> int:
        return hash(self._base.getstate(self.generator))

    def reseed(self, seed: int) -> None:
        self._base.seed(self.generator, seed)
