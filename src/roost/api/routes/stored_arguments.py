"""The routes from which `roost rerun` reads a call's arguments. They are passed on unopened."""

from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Routes
from roost.api.http.handling import json_response
from roost.api.http.streaming import BlobResponse
from roost.model.calls import Payload, format_id, parse_id
from roost.model.errors import InvalidInput, NotFound
from roost.records.calls import Record


class ArgumentRoutes(Routes):
    async def arguments(self, request: Request) -> Response:
        record, arguments = await self._find(request)
        return json_response(
            {
                "function": record.function,
                "job": record.job,
                "job_index": record.job_index,
                "encoding": arguments.encoding,
                "inline": arguments.data.hex(),
                "blobs": [part.blob for part in arguments.blobs],
            }
        )

    async def blob(self, request: Request) -> Response:
        _, arguments = await self._find(request)
        digest = request.path_params["digest"]
        if digest not in (part.blob for part in arguments.blobs):
            raise NotFound(f"the call's arguments have no part {digest!r:.80}")
        path = await self.controller.blobs.fetch(digest)
        return BlobResponse(path, media_type="application/octet-stream")

    async def _find(self, request: Request) -> tuple[Record, Payload]:
        caller, controller = self.owner(request), self.controller
        record = (await controller.queries.get(parse_id(request.path_params["id"]))).record
        caller.check_call(record)
        name = f"call {format_id(record.id)}"
        version = controller.catalog.versions.get(record.version)
        spec = version and version.functions.get(record.function.partition(".")[2])
        if record.http or record.activation or not record.version:
            raise InvalidInput(f"{name} is no call of a Python function, so it cannot be rerun")
        if spec and spec.by_value:
            raise InvalidInput(
                f"{name} brought its code from a script or a notebook; debug it there, "
                "under `with roost.inline():`"
            )
        if not record.keep_payloads:
            raise InvalidInput(
                f"{record.function} has keep_payloads=False, so no arguments are kept"
            )
        if (arguments := await controller.store.get_arguments(record.id)) is None:
            raise NotFound(f"the store does not have the arguments of {name}")
        # An input that was provisional when the call ran is stored apart from its arguments.
        (arguments,) = await controller.references.take(
            [arguments], caller.check_call, to_store=False
        )
        if arguments.refs:
            producer = format_id(arguments.refs[0])
            raise NotFound(f"{name} needs the result of call {producer}, which has not succeeded")
        return record, arguments
