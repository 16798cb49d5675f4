"""The feeds of /whisk.system/alarms.

As with a function's schedule, a firing and the note of it are one commit, and one firing makes up
for all that were missed.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal, cast

import msgspec

from roost.bus.supervision import chore
from roost.controller.apps.schedules import until_due_s
from roost.controller.extension import EntityStore
from roost.model import events
from roost.model.actions.code import ACTION_FUNCTION
from roost.model.errors import Busy, InvalidInput, NotFound, RoostError, TooLarge, Unavailable
from roost.model.limits import MB, over_limit
from roost.openwhisk.activations.alarm_times import (
    alarm_firings,
    check_alarm,
    counts_anew,
    deletes,
    given_settings,
    payload,
)
from roost.openwhisk.activations.firings import Firings
from roost.openwhisk.entities.drafts import check_depth
from roost.openwhisk.entities.registry import Registry
from roost.openwhisk.entities.rules import Rules
from roost.openwhisk.names import Name, parse_name, writable
from roost.records.whisk import Alarm, Trigger

# No action is loaded earlier than this for a firing.
FORESEEN_S = 120.0
# For each namespace. They are all kept in memory.
MAX_ALARM_BYTES = 16 * MB

_EVENTS = ("CREATE", "READ", "UPDATE", "DELETE", "PAUSE", "UNPAUSE")


class Alarms:
    def __init__(
        self,
        registry: Registry,
        rules: Rules,
        store: EntityStore,
        commit: Callable[[], Awaitable[None]],
    ) -> None:
        self.by_trigger: dict[Name, Alarm] = {}
        self._registry = registry
        self._rules = rules
        self._commit = commit
        self._store = store
        self._due: dict[Name, float] = {}
        # Of their settings, by namespace and trigger.
        self._bytes: defaultdict[str, dict[str, int]] = defaultdict(dict)

    async def restore(self) -> None:
        for alarm in await self._store.load(Alarm):
            if self._registry.find(Trigger, Name(alarm.namespace, alarm.name)) is None:
                await self._store.delete(alarm)
            else:
                self._enter(alarm)

    async def run(self, firings: Firings) -> None:
        while True:
            now = time.time()
            with chore("controller", "firing alarms"):
                await self._fire_due(firings, now)
            await asyncio.sleep(until_due_s(self._due.values(), now))

    async def _fire_due(self, firings: Firings, now: float) -> None:
        """Fire the due alarms. An unexpected error is raised after all have had their turn."""
        unexpected = None
        for alarm in [each for each in self.by_trigger.values() if counts_anew(each, now)]:
            self._save(replace(alarm, through=now, created_at=min(alarm.created_at, now)))
        for name in [name for name, due in self._due.items() if due <= now]:
            try:
                await self._fire(name, firings, now)
            except (Busy, Unavailable):
                # It cannot be accepted now, so the firing stays due.
                pass
            except Exception as error:
                unexpected = error
        if unexpected is not None:
            raise unexpected

    def functions_due(self) -> Iterator[tuple[tuple[str, str], float]]:
        """Yield the functions that firings are about to call, and when."""
        soon = time.time() + FORESEEN_S
        for name, due in self._due.items():
            rules = self._registry.rules_of(name) if due <= soon else []
            for action in (rule.action for rule in rules if rule.active):
                with suppress(RoostError):
                    target = self._registry.resolve(parse_name(action, name.namespace))
                    for step in target.action.exec.components or [action]:
                        app = self._registry.resolve(parse_name(step, name.namespace)).name.app
                        yield (name.namespace, f"{app}.{ACTION_FUNCTION}"), due

    async def feed(self, feed: str, namespace: str, arguments: dict[str, Any]) -> object:
        event, trigger = arguments.get("lifecycleEvent"), arguments.get("triggerName")
        if event not in _EVENTS or not isinstance(trigger, str):
            raise InvalidInput(
                f"a feed needs triggerName, and as lifecycleEvent one of {', '.join(_EVENTS)}"
            )
        name = parse_name(trigger, namespace)
        writable(name.namespace, namespace)
        alarm, now = self.by_trigger.get(name), time.time()
        if event == "DELETE":
            await self.delete(name)
            return {"status": "success"}
        if event == "CREATE":
            self._registry.get(Trigger, name)
            if alarm is not None:
                raise InvalidInput(f"the trigger {name} already has an alarm")
            kind = cast(Literal["alarm", "interval", "once"], feed)
            alarm = Alarm(namespace, name.path, kind, {}, now, now)
        elif alarm is None:
            raise NotFound(f"the trigger {name} has no alarm")
        if event == "READ":
            return _view(alarm)
        if event in ("PAUSE", "UNPAUSE"):
            alarm = replace(alarm, paused=event == "PAUSE", through=now)
        else:
            given = given_settings(alarm.feed, arguments)
            check_depth("settings", given.values())
            alarm = replace(alarm, settings=alarm.settings | given, through=now)
            check_alarm(alarm, now, given)
            self._check_room(name, alarm)
        self._save(alarm)
        return {"status": "success"}

    async def delete(self, name: Name) -> None:
        if (alarm := self.by_trigger.pop(name, None)) is None:
            return
        self._due.pop(name, None)
        del self._bytes[name.namespace][name.path]
        try:
            # Or a firing that is yet to be written would bring it back.
            await self._commit()
            await self._store.delete(alarm)
        except Unavailable:
            self._save(self.by_trigger.get(name, alarm))
            raise
        if (newer := self.by_trigger.get(name)) is not None:
            self._save(newer)

    async def _fire(self, name: Name, firings: Firings, now: float) -> None:
        alarm, due = self.by_trigger.get(name), self._due.get(name)
        if alarm is None or due is None or due > now:
            return
        try:
            firing = await firings.prepare(name, payload(alarm), os.urandom(16).hex())
        except (InvalidInput, NotFound) as error:
            events.error("schedule_failed", str(error), function=str(name))
            firing = None
        if self.by_trigger.get(name) is not alarm:
            return
        if firing is not None and (call := firings.start(firing, due)) is not None:
            alarm.last_call = call.record.id
        alarm.fired, alarm.through = alarm.fired + 1, now
        self._save(alarm)
        if deletes(alarm) != "false":
            with suppress(NotFound):
                await self._rules.delete_trigger(name)
                for rule in self._registry.rules_of(name) if deletes(alarm) == "rules" else ():
                    await self._rules.delete(Name(name.namespace, rule.name))
            await self.delete(name)

    def _check_room(self, name: Name, alarm: Alarm) -> None:
        sizes = self._bytes[name.namespace]
        size_bytes = sum(sizes.values()) - sizes.get(name.path, 0) + _size_bytes(alarm)
        if size_bytes > MAX_ALARM_BYTES:
            what = f"the alarms of {name.namespace}, with their payloads, would take"
            raise TooLarge(over_limit(what, size_bytes, MAX_ALARM_BYTES))

    def _save(self, alarm: Alarm) -> None:
        self._enter(alarm)
        self._store.write_with_calls(alarm)

    def _enter(self, alarm: Alarm) -> None:
        name = Name(alarm.namespace, alarm.name)
        self.by_trigger[name] = alarm
        self._bytes[name.namespace][name.path] = _size_bytes(alarm)
        self._due.pop(name, None)
        try:
            if (due := next(alarm_firings(alarm, alarm.through), None)) is not None:
                self._due[name] = due.timestamp()
        except Exception as error:
            # As when this machine lacks the zone. The other alarms must go on.
            events.error("schedule_failed", str(error), function=str(name))


def _size_bytes(alarm: Alarm) -> int:
    return len(msgspec.json.encode(alarm.settings))


def _view(alarm: Alarm) -> object:
    settings = {key: value for key, value in alarm.settings.items() if key != "trigger_payload"}
    changed = datetime.fromtimestamp(alarm.created_at, UTC)
    config = {"name": alarm.name, "namespace": alarm.namespace, "payload": payload(alarm)}
    status = {
        "active": next(alarm_firings(alarm, alarm.through), None) is not None,
        "dateChanged": int(alarm.created_at * 1000),
        "dateChangedISO": changed.replace(microsecond=0),
    }
    return {"config": config | settings, "status": status}
