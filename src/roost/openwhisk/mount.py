"""OpenWhisk's API as it is mounted beside Roost's own."""

import time
from functools import cached_property

from starlette.types import ASGIApp, Receive, Scope, Send

from roost.api.mount import ListedSchedule
from roost.controller.facade import Facade
from roost.openwhisk.activations.alarm_times import alarm_firings, describe
from roost.openwhisk.activations.firings import TRIGGER
from roost.openwhisk.whisk import Whisk

# Only by this can its question for OpenWhisk's runtimes be told from a visit to the dashboard.
_WSKDEPLOY = (b"content-type", b"application/json; charset=UTF-8")


class WhiskMount:
    def __init__(self, controller: Facade, whisk: Whisk, token: str) -> None:
        self._controller = controller
        self._whisk = whisk
        self._token = token

    def serves(self, scope: Scope) -> bool:
        if (path := scope["path"]) == "/":
            return _WSKDEPLOY in scope["headers"]
        return f"{path}/".startswith("/api/v1/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._routes(scope, receive, send)

    def schedules(self, namespace: str) -> list[ListedSchedule]:
        return [
            ListedSchedule(
                f"{name.app}.{TRIGGER}",
                describe(alarm),
                alarm.settings.get("timezone", "UTC"),
                alarm_firings(alarm, time.time()),
                alarm.last_call,
            )
            for name, alarm in self._whisk.alarms.by_trigger.items()
            if name.namespace == namespace
        ]

    @cached_property
    def _routes(self) -> ASGIApp:
        # Imported late, since most servers are never asked and all should start quickly.
        from roost.openwhisk.routes.app import OpenWhisk

        return OpenWhisk(self._controller, self._whisk, self._token)
