"""Runs the warmth policy in a thread, so that a forecast never blocks the event loop."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from roost.controller.apps.catalog import Catalog
from roost.controller.settings import ControllerSettings
from roost.model.calls import Key
from roost.policy.warmth.choice import Forecast
from roost.policy.warmth.spare import Spare
from roost.scheduler.apps import shares_zygote
from roost.scheduler.workers.activity import Past

if TYPE_CHECKING:
    from roost.controller.warmth.forecast_runner import ForecastRunner, MinutePlan

# A listing does not wait for longer, as it would have to while the past is relearned.
NEXT_CALLS_WAIT_S = 3.0


class Forecasts:
    def __init__(
        self, settings: ControllerSettings, activity: Mapping[Key, Past], catalog: Catalog
    ) -> None:
        self._settings = settings
        self._activity = activity
        self._catalog = catalog
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="roost-warmth")
        self._stopping = threading.Event()
        self._loaded: ForecastRunner | None = None

    async def plan(self, minute: int, ahead_min: int, spare: Spare) -> "MinutePlan | None":
        """The plan for this minute, or None while no deployed function has been called."""
        if not (pasts := self._pasts()):
            return None
        found = {key: self._catalog.current_function(*key) for key in pasts}
        apart = {key for key, each in found.items() if each and not shares_zygote(*each)}
        return await asyncio.get_running_loop().run_in_executor(
            self._thread, lambda: self._runner().plan(pasts, apart, spare, minute, ahead_min)
        )

    async def next_calls(self) -> dict[Key, float]:
        """When each function will probably have been called again, where that can be said."""
        settings, pasts = self._settings, self._pasts()
        if not pasts or settings.embedded or not isinstance(settings.warmth, Forecast):
            return {}
        minute = int(settings.clock_min())
        work = asyncio.get_running_loop().run_in_executor(
            self._thread, lambda: self._runner().next_calls(pasts, minute)
        )
        try:
            minutes = await asyncio.wait_for(work, NEXT_CALLS_WAIT_S)
        except TimeoutError:
            return {}
        return {key: at * settings.minute_s for key, at in minutes.items() if at is not None}

    def stop(self) -> None:
        self._stopping.set()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _pasts(self) -> dict[Key, Past]:
        pasts = self._activity.items()
        return {key: past for key, past in pasts if self._catalog.current_function(*key)}

    def _runner(self) -> "ForecastRunner":
        if self._loaded is None:
            from roost.controller.warmth.forecast_runner import ForecastRunner

            self._loaded = ForecastRunner(self._settings.warmth, self._stopping)
        return self._loaded
