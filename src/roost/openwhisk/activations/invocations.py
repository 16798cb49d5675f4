"""Invoking actions. One with code becomes a call; sequences and feeds are carried out here.

An action is an app with one function, so it is placed and kept warm like any other. Running
sequences and feeds here means that a waiting sequence holds no worker, and no worker gets a feed's
key.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from roost.bus.supervision import report
from roost.controller.facade import Facade
from roost.model import events
from roost.model.actions.code import ACTION_FUNCTION, APPLICATION_ERROR, activation_id
from roost.model.apps import Version
from roost.model.calls import Failure, Payload, Timing
from roost.model.errors import Busy, InvalidInput, RoostError, TooLarge, Unavailable
from roost.model.limits import MB, over_limit
from roost.model.usage import total_usage
from roost.openwhisk.activations.throttle import Throttle
from roost.openwhisk.entities.actions import MAX_SEQUENCE_LENGTH, SEQUENCE
from roost.openwhisk.entities.registry import Registry, Target
from roost.openwhisk.entities.system import is_feed
from roost.openwhisk.entities.versions import Versions, variables
from roost.openwhisk.errors import Unsupported
from roost.openwhisk.names import parse_name
from roost.records.whisk import Activation
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.submission import Submission
from roost.store.blobs.encrypted_arguments import encrypted_payload

MAX_PAYLOAD_BYTES = MB

# Values may be left unparsed. Only a step of a sequence can be given an array.
Arguments = Mapping[str, Any] | Raw
# Given the feed's name, the caller's namespace and the arguments.
Feeds = Callable[[str, str, dict[str, Any]], Awaitable[object]]

_encode = msgspec.json.Encoder().encode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Origin(NamedTuple):
    namespace: str
    transaction: str
    # The arguments are not to be stored.
    secret: bool = False
    # The sequence or firing that it is a part of.
    cause: int | None = None
    in_sequence: bool = False
    # A restart would fire it again, so it is stored before anything of it runs.
    stored_first: bool = False


class Invocation(NamedTuple):
    """An action's invocation that has been checked, and can start without waiting for anything."""

    target: Target
    origin: Origin
    arguments: Payload
    # None if no worker runs it.
    version: Version | None = None


@dataclass(slots=True)
class _Budget:
    """The steps that a sequence has left. It may have grown, even into a ring, since its check."""

    actions: int = MAX_SEQUENCE_LENGTH
    sequences: int = MAX_SEQUENCE_LENGTH**2


class Invocations:
    def __init__(
        self,
        registry: Registry,
        versions: Versions,
        throttle: Throttle,
        feeds: Feeds,
        controller: Facade,
    ) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self._registry = registry
        self._versions = versions
        self._throttle = throttle
        self._feeds = feeds
        self._calls = controller.calls
        self._queries = controller.queries
        self._controller = controller
        self._blobs = controller.blobs

    async def prepare(
        self, target: Target, given: Arguments, origin: Origin, limit_bytes: int = MAX_PAYLOAD_BYTES
    ) -> Invocation:
        action = target.action
        if action.annotation("conductor"):
            raise Unsupported(f"{target.name} is a conductor, and Roost does not run those")
        if not origin.in_sequence:
            self._throttle.check_call(origin.namespace)
        if not isinstance(given, Raw):
            if not origin.in_sequence:
                _check_final(target, given)
            given = {pair.key: pair.value for pair in target.parameters} | dict(given)
            if action.exec.kind != SEQUENCE:
                for pair in target.parameters:
                    if pair.init:
                        del given[pair.key]
            # A client sends its own key to whatever it takes for a feed.
            origin = origin._replace(secret=origin.secret or "authKey" in given)
        value = _encode(given)
        if len(value) > limit_bytes:
            what = "the payload, with the bound parameters, takes"
            raise TooLarge(over_limit(what, len(value), limit_bytes))
        if action.exec.kind == SEQUENCE or is_feed(action):
            return Invocation(target, origin, Payload("json", len(value), value))
        version = await self._versions.running(action, origin.namespace)
        self._check_sandbox(target, version)
        call: dict[str, object] = {
            "value": Raw(value),
            "namespace": origin.namespace,
            "action_name": str(target.name),
            "action_version": action.version,
            "transaction_id": origin.transaction,
        }
        if target.name.package and (inherited := variables(target.parameters)):
            call["variables"] = inherited
        arguments = await encrypted_payload(self._blobs, "json", _encode(call))
        return Invocation(target, origin, arguments, version)

    def start(self, invocation: Invocation) -> LiveCall:
        """Start an invocation. The caller must commit before it tells anyone the call's id."""
        self._throttle.admit_call(invocation.origin.namespace)
        call = self._begin(invocation, _Budget())
        self._throttle.track(call)
        return call

    async def result(self, value: Payload) -> bytes:
        if value.blob is None:
            return value.data
        return await asyncio.to_thread((await self._blobs.fetch(value.blob)).read_bytes)

    def _begin(self, invocation: Invocation, budget: _Budget) -> LiveCall:
        target, origin, arguments, version = invocation
        action = target.action
        activation = Activation(
            f"{action.namespace}/{action.name}", action.version, action.exec.kind, action.limits,
            target.binding, origin.in_sequence,
        )  # fmt: skip
        if version is not None:
            what = Submission(
                version, version.functions[ACTION_FUNCTION], "json", parent=origin.cause,
                past_queue_limit=origin.in_sequence, stored_first=origin.stored_first,
                activation=activation, secret_arguments=origin.secret,
            )  # fmt: skip
            return self._calls.submit(what, [arguments])[0]
        if is_feed(action):
            call = self._calls.open(origin.namespace, f"{target.name.app}.feed", origin.cause)
            self._carry_out(call, self._feed(call, invocation))
        else:
            call = self._calls.open(origin.namespace, f"{target.name.app}.{SEQUENCE}", origin.cause)
            self._carry_out(call, self._sequence(call, invocation, budget))
        self._calls.annotate(call, activation=activation)
        return call

    def _carry_out(self, call: LiveCall, run: Coroutine[None, None, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self.tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) is not None:
                self._give_up(call, error)

        self.tasks.add(task := asyncio.create_task(run))
        task.add_done_callback(ended)

    def _give_up(self, call: LiveCall, error: BaseException) -> None:
        if isinstance(error, RoostError) and not isinstance(error, Busy | Unavailable):
            value = _encode({"error": str(error)})
            failure = Failure("exception", str(error), APPLICATION_ERROR)
            self._calls.close(call, Payload("json", len(value), value), failure)
            return
        if isinstance(error, RoostError):
            self._calls.close(call, None, Failure("node_lost", str(error)))
            return
        events.error("invocation_failed", repr(error), function=call.record.function)
        self._calls.close(call, None, report("controller", error))

    async def _feed(self, call: LiveCall, invocation: Invocation) -> None:
        try:
            arguments = msgspec.json.decode(invocation.arguments.data, type=dict[str, Any])
        except (msgspec.MsgspecError, RecursionError) as error:
            raise InvalidInput(f"the feed's arguments cannot be read: {error}") from None
        name, namespace = invocation.target.name.last, invocation.origin.namespace
        value = _encode(await self._feeds(name, namespace, arguments))
        self._calls.close(call, Payload("json", len(value), value))

    async def _sequence(self, call: LiveCall, invocation: Invocation, budget: _Budget) -> None:
        record, value = call.record, invocation.arguments
        assert record.activation is not None
        origin = invocation.origin._replace(cause=record.id, in_sequence=True, stored_first=False)
        if invocation.origin.stored_first:
            await self._controller.commit()
        run_s, usages = 0.0, []
        for component in invocation.target.action.exec.components:
            target = self._registry.resolve(parse_name(component, origin.namespace))
            budget.sequences -= (nested := target.action.exec.kind == SEQUENCE)
            budget.actions -= not nested
            if min(budget.actions, budget.sequences) < 0:
                raise InvalidInput(f"the sequence has more than {MAX_SEQUENCE_LENGTH} actions")
            data = await self.result(value)
            given = _decode_object(data) if data.lstrip().startswith(b"{") else Raw(data)
            prepared = await self.prepare(target, given, origin, max(len(data), MAX_PAYLOAD_BYTES))
            if record.cancelling:
                self._calls.close(call, None)
                return
            step = self._begin(prepared, budget)
            steps = (*record.activation.logs, activation_id(step.record.id))
            self._calls.annotate(call, activation=replace(record.activation, logs=steps))
            await self._queries.wait_for_any([step], None)
            if not step.record.is_final:
                raise Unavailable("the server stopped while it was running")
            timing = step.record.timing or Timing()
            run_s += (timing.run_s or 0.0) + (timing.start_s or 0.0)
            usages += [step.record.usage] if step.record.usage else []
            self._calls.annotate(call, timing=Timing(0.0, None, run_s), usage=total_usage(usages))
            if step.record.status != "succeeded" or step.stored.value is None:
                self._calls.close(call, step.stored.value, step.record.failure)
                return
            value = step.stored.value
        self._calls.close(call, value)

    def _check_sandbox(self, target: Target, version: Version) -> None:
        nodes, image = self._controller.view.nodes, version.functions[ACTION_FUNCTION].image
        if image and nodes and all(node.info.sandbox != "docker" for node in nodes):
            raise Unavailable(
                f"{target.name} runs in the image {image}, and no node has the Docker sandbox; "
                "start one with --sandbox docker"
            )


def _check_final(target: Target, given: Mapping[str, Any]) -> None:
    if target.action.annotation("final") in (True, "true"):
        for pair in target.parameters:
            if pair.value is not None and pair.key in given:
                raise InvalidInput(f"the parameter {pair.key!r:.80} is final, and cannot be given")
