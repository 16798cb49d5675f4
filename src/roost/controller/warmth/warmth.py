"""Tells the scheduler of each of the warmth policy's minutes, with its forecast."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from roost.bus.supervision import chore
from roost.controller.apps.catalog import Catalog
from roost.controller.settings import ControllerSettings
from roost.controller.shell import Shell
from roost.controller.warmth.forecast_history import ForecastHistory
from roost.controller.warmth.forecasts import Forecasts
from roost.model.calls import Key
from roost.model.errors import Unavailable
from roost.records.entities import Activity, PlannedMinutes
from roost.scheduler.events import LookAhead, MinuteBegan, MinutePlanned, Save
from roost.store.sql import Store

LOOK_EVERY_MIN = 1 / 60

# Says when each schedule and alarm next calls its function.
Firings = Callable[[], Iterable[tuple[Key, float | None]]]


class Warmth:
    def __init__(
        self, settings: ControllerSettings, shell: Shell, catalog: Catalog, store: Store
    ) -> None:
        self.forecasts = Forecasts(settings, shell.view.activity, catalog)
        self.history = ForecastHistory()
        # The last minute that has been planned and acted on.
        self.minute: int | None = None
        self._settings = settings
        self._shell = shell
        self._catalog = catalog
        self._store = store

    async def restore(self) -> None:
        self.history.restore(await self._store.load_entities(PlannedMinutes))

    def save_history(self) -> None:
        for changed in self.history.unsaved(self._shell.view.profiles):
            self._shell.ask(Save(changed))

    async def run(self, firings: Firings) -> None:
        while True:
            with chore("controller", "the warmth policy", "warmth_failed"):
                if (minute := int(self._settings.clock_min())) != self.minute:
                    await self._begin(minute, firings)
                self._shell.ask(LookAhead(list(firings())))
            left_min = 1 - self._settings.clock_min() % 1
            await asyncio.sleep(min(left_min, LOOK_EVERY_MIN) * self._settings.minute_s + 0.001)

    async def _begin(self, minute: int, firings: Firings) -> None:
        began_s = time.monotonic()
        ahead_min, forgotten, spare = self._shell.ask(MinuteBegan(minute))
        with suppress(Unavailable):
            for key in forgotten:
                if key not in self._shell.view.activity:
                    await self._store.delete_entity(Activity(key[0], key[1], 0, b"", ()))
        wants, why_unloaded = await self.forecasts.plan(minute, ahead_min, spare) or ([{}], {})
        profiles = self._shell.view.profiles.items()
        deployed = {key: each for key, each in profiles if self._catalog.current_function(*key)}
        for changed in self.history.begin(minute, deployed, wants[0]):
            self._shell.ask(Save(changed))
        self._shell.ask(MinutePlanned(minute, began_s, wants, why_unloaded, list(firings())))
        self.minute = minute
