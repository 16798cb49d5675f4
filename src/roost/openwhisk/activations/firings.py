"""Firing a trigger: one invocation for each active rule, and a record of what came of them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from roost.controller.calls.calls import Calls
from roost.model.actions.code import activation_id
from roost.model.calls import Payload
from roost.model.errors import RoostError, TooLarge, Unavailable
from roost.model.limits import over_limit
from roost.openwhisk.activations.invocations import (
    MAX_PAYLOAD_BYTES,
    Invocation,
    Invocations,
    Origin,
)
from roost.openwhisk.activations.throttle import Throttle
from roost.openwhisk.entities.registry import Registry
from roost.openwhisk.names import Name, parse_name
from roost.records.whisk import Activation, Rule, Trigger
from roost.scheduler.calls.call import LiveCall

TRIGGER = "trigger"


class Firing(NamedTuple):
    """A trigger's firing that has been checked, and can start without waiting for anything."""

    trigger: Trigger
    payload: Payload
    rules: list[tuple[Rule, Invocation | RoostError]]


class Firings:
    def __init__(
        self, registry: Registry, invocations: Invocations, throttle: Throttle, calls: Calls
    ) -> None:
        self._registry = registry
        self._invocations = invocations
        self._throttle = throttle
        self._calls = calls

    async def prepare(self, name: Name, given: Mapping[str, Any], transaction: str) -> Firing:
        trigger = self._registry.get(Trigger, name)
        self._throttle.check_firing(name.namespace)
        arguments = {pair.key: pair.value for pair in trigger.parameters} | dict(given)
        data = msgspec.json.encode(arguments)
        if len(data) > MAX_PAYLOAD_BYTES:
            what = "the payload, with the trigger's parameters, takes"
            raise TooLarge(over_limit(what, len(data), MAX_PAYLOAD_BYTES))
        rules: list[tuple[Rule, Invocation | RoostError]] = []
        origin = Origin(name.namespace, transaction)
        for rule in self._registry.rules_of(name):
            if rule.active:
                try:
                    target = self._registry.resolve(parse_name(rule.action, name.namespace))
                    rules.append((rule, await self._invocations.prepare(target, arguments, origin)))
                except RoostError as error:
                    rules.append((rule, error))
        return Firing(trigger, Payload("json", len(data), data), rules)

    def start(self, firing: Firing, scheduled_at: float | None = None) -> LiveCall | None:
        """Start a firing in one commit, before which nothing runs. None if no rule is active."""
        trigger = firing.trigger
        name = Name(trigger.namespace, trigger.name)
        self._throttle.admit_firing(name.namespace)
        if not firing.rules:
            return None
        call = self._calls.open(name.namespace, f"{name.app}.{TRIGGER}", None)
        outcomes = tuple(self._apply(*each, call.record.id) for each in firing.rules)
        path = f"{name.namespace}/{name.path}"
        activation = Activation(path, trigger.version, TRIGGER, logs=outcomes)
        self._calls.annotate(call, activation=activation, scheduled_at=scheduled_at)
        self._calls.close(call, firing.payload)
        return call

    def _apply(self, rule: Rule, prepared: Invocation | RoostError, cause: int) -> str:
        outcome: dict[str, object]
        try:
            if isinstance(prepared, RoostError):
                raise prepared
            origin = prepared.origin._replace(cause=cause, stored_first=True)
            call = self._invocations.start(prepared._replace(origin=origin))
            outcome = {
                "statusCode": 0,
                "success": True,
                "activationId": activation_id(call.record.id),
            }
        except RoostError as error:
            status = 3 if isinstance(error, Unavailable) else 1
            outcome = {"statusCode": status, "success": False, "error": str(error)}
        outcome |= {"rule": f"{rule.namespace}/{rule.name}", "action": rule.action[1:]}
        return msgspec.json.encode(outcome).decode()
