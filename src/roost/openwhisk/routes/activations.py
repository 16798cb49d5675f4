"""The routes that invoke actions, fire triggers and read what came of that."""

from dataclasses import replace

from starlette.responses import Response

from roost.api.http.handling import json_response
from roost.api.http.streaming import paged_json
from roost.api.views.records import Json
from roost.controller.facade import Facade
from roost.model.actions.code import APP_PREFIX, activation_id
from roost.model.calls import parse_id
from roost.model.errors import InvalidInput, NotFound, Unavailable
from roost.openwhisk.activations.invocations import Invocation, Origin
from roost.openwhisk.names import SYSTEM_NAMESPACE, Name, check_path, writable
from roost.openwhisk.routes.records import (
    APPLICATION,
    DEVELOPER,
    INTERNAL,
    SUCCESS,
    activation_summary,
    activation_view,
    log_lines,
    own_part,
    response_view,
    result_view,
    start_ms,
    status_code,
)
from roost.openwhisk.routes.requests import ApiRequest
from roost.openwhisk.whisk import Whisk
from roost.records.calls import Record, StoredCall
from roost.records.whisk import Action, Package
from roost.store.filters import ActivationFilter, LogFilter

MAX_WAIT_MS = 60_000
# The 202 must reach a proxy before its own timeout of a minute, or the activation's id is lost.
_REPLY_WITHIN_MS = 59_000
MAX_LOG_CHUNKS = 1_000_000
ID_HEADER = "x-openwhisk-activation-id"

_HTTP_STATUS = {SUCCESS: 200, APPLICATION: 502, DEVELOPER: 502, INTERNAL: 500}
# The store knows when a call was made, and not when it started. Few wait longer than this.
_LONGEST_WAIT_MS = 3_600_000
_SCANNED_AT_ONCE = 500


class Activations:
    def __init__(self, controller: Facade, whisk: Whisk) -> None:
        self._controller = controller
        self._whisk = whisk

    async def invoke(self, asked: ApiRequest) -> Response:
        name = asked.name_to_read()
        blocking, only_result = asked.flag("blocking"), asked.flag("result")
        wait_ms = min(asked.number("timeout") or MAX_WAIT_MS, MAX_WAIT_MS) if blocking else 0
        payload, origin = await asked.payload(), Origin(asked.own, asked.transaction)
        target = self._whisk.registry.resolve(name)
        call = await self.run(
            await self._whisk.invocations.prepare(target, payload, origin), wait_ms
        )
        record = call.record
        if not (blocking and record.is_final):
            return accepted(record)
        value = await self.value(call)
        if only_result or (record.status == "succeeded" and value and value.startswith(b"[")):
            view: object = result_view(record, value)
        else:
            view = activation_view(record, value, own_part(record).logs)
        response = json_response(view, _HTTP_STATUS[status_code(record)])
        response.headers[ID_HEADER] = activation_id(record.id)
        return response

    async def run(self, invocation: Invocation, wait_ms: int) -> StoredCall:
        """Start an invocation, and return its stored call once it ends or the wait is over."""
        call, queries = self._whisk.invocations.start(invocation), self._controller.queries
        await queries.wait_for_any([call], min(wait_ms, _REPLY_WITHIN_MS) / 1000)
        try:
            return await queries.acknowledge(call)
        except Unavailable:
            self._controller.calls.cancel(call)
            raise

    async def value(self, call: StoredCall) -> bytes | None:
        if call.value is None or call.value.encoding != "json":
            return None
        return await self._whisk.invocations.result(call.value)

    async def fire(self, asked: ApiRequest) -> Response:
        name = asked.name_to_write()
        firings, payload = self._whisk.firings, await asked.payload()
        call = firings.start(await firings.prepare(name, payload, asked.transaction))
        if call is None:
            return Response(status_code=204)
        try:
            return accepted((await self._controller.queries.acknowledge(call)).record)
        except Unavailable:
            for invoked in list(call.children or ()):
                self._controller.calls.cancel(invoked)
            raise

    async def get(self, asked: ApiRequest) -> Response:
        namespace, (text, *part) = writable(asked.namespace, asked.own), asked.rest
        if len(text) != 32 or text.strip("0123456789abcdefABCDEF"):
            raise InvalidInput(f"an activation's id is 32 hexadecimal digits, not {text!r:.60}")
        missing = NotFound(f"the activation {text} does not exist, or has not finished yet")
        try:
            call = await self._controller.queries.get(parse_id(text))
        except NotFound:
            raise missing from None
        record = call.record
        if record.namespace != namespace or not record.function.startswith(APP_PREFIX):
            raise missing
        if not record.is_final or part not in ([], ["logs"], ["result"]):
            raise missing
        if part != ["logs"]:
            self._controller.calls.note_read(record)
        if part == ["logs"]:
            return json_response({"logs": await self._logs(record)})
        value = await self.value(call)
        if part == ["result"]:
            return json_response(response_view(record, value))
        return json_response(activation_view(record, value, await self._logs(record)))

    async def latest(self, asked: ApiRequest) -> Response:
        namespace, store = writable(asked.namespace, asked.own), self._controller.store
        name = asked.request.query_params.get("name")
        # wsk sends zeros for those that were not given.
        since_ms, upto_ms = asked.number("since") or None, asked.number("upto") or None
        which = ActivationFilter(
            namespace,
            self._app(namespace, check_path(name)) if name else None,
            since_ms and (since_ms - _LONGEST_WAIT_MS) * 1_000_000,
            upto_ms and upto_ms * 1_000_000 + 999_999,
            since_ms and since_ms / 1000,
        )
        skip, limit = asked.page()
        if asked.flag("count"):
            if asked.flag("docs"):
                raise InvalidInput("count and docs cannot be asked for together")
            return json_response(
                {"activations": max(0, await store.count_activations(which) - skip)}
            )
        if since_ms is None and upto_ms is None:
            records = await store.list_activations(which, skip, limit)
        else:
            records = await self._started_between(which, since_ms, upto_ms, skip, limit)
        if not asked.flag("docs"):
            return json_response([activation_summary(record) for record in records])
        return await paged_json([record.id for record in records], self._in_full)

    async def _in_full(self, call_id: int) -> list[Json]:
        try:
            call = await self._controller.queries.get(call_id)
        except NotFound:
            # It has just passed the retention.
            return []
        return [activation_view(call.record, await self.value(call), await self._logs(call.record))]

    async def _started_between(
        self,
        which: ActivationFilter,
        since_ms: int | None,
        upto_ms: int | None,
        skip: int,
        count: int,
    ) -> list[Record]:
        found: list[Record] = []
        while len(found) < count:
            batch = await self._controller.store.list_activations(which, 0, _SCANNED_AT_ONCE)
            for record in batch:
                if (since_ms or 0) <= start_ms(record) <= (upto_ms or start_ms(record)):
                    found.append(record)
            # Those that are skipped are let go at once, since they may be millions.
            found, skip = found[skip:], max(0, skip - len(found))
            if len(batch) < _SCANNED_AT_ONCE:
                break
            which = replace(which, last_id=batch[-1].id - 1)
        return found[:count]

    def _app(self, namespace: str, path: str) -> str:
        """The app whose calls are an action's activations. A binding's are those of its package."""
        registry, name = self._whisk.registry, Name(namespace, path)
        package = registry.find(Package, Name(namespace, name.package))
        if package is not None and package.binding is not None:
            return Name(package.binding[0], f"{package.binding[1]}/{name.last}").app
        system = Name(SYSTEM_NAMESPACE, path)
        return system.app if package is None and registry.find(Action, system) else name.app

    async def _logs(self, record: Record) -> list[str]:
        if not record.version:
            return list(own_part(record).logs)
        which = LogFilter(record.namespace, call=record.id)
        read = self._controller.logs.read
        # One read gives less than an action may log.
        chunks = more = await read(which, 0, MAX_LOG_CHUNKS, 0.0)
        while more := more and await read(which, chunks[-1].id, MAX_LOG_CHUNKS, 0.0):
            chunks += more
        return log_lines(chunks)


def accepted(record: Record) -> Response:
    response = json_response({"activationId": activation_id(record.id)}, 202)
    response.headers[ID_HEADER] = activation_id(record.id)
    return response
