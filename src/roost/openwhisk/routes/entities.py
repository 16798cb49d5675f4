"""The routes that create, read, list and delete OpenWhisk's entities."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from msgspec import Struct
from starlette.responses import Response

from roost.api.http.handling import json_response
from roost.controller.facade import Facade
from roost.openwhisk.entities.drafts import ActionDraft, Draft, PackageDraft, RuleDraft, merged
from roost.openwhisk.names import SYSTEM_NAMESPACE, Name, readable, writable
from roost.openwhisk.routes import views
from roost.openwhisk.routes.requests import MAX_ACTION_BODY_BYTES, ApiRequest
from roost.openwhisk.whisk import Whisk
from roost.records.entities import KINDS
from roost.records.whisk import Action, Named, Package, Rule, Trigger


class _Switch(Struct):
    status: Literal["active", "inactive"]


class Entities:
    def __init__(self, controller: Facade, whisk: Whisk) -> None:
        self._access = controller.access
        self._whisk = whisk
        self._registry = whisk.registry

    async def limits(self, asked: ApiRequest) -> Response:
        namespace = self._access.namespaces[writable(asked.namespace, asked.own)]
        return json_response(views.quota_view(namespace.openwhisk))

    async def latest(self, kind: type[Named], asked: ApiRequest) -> Response:
        namespace = readable(asked.namespace, asked.own)
        if kind is Package and asked.flag("public"):
            namespace = SYSTEM_NAMESPACE
        return _listing(asked, kind, self._registry.latest(kind, namespace))

    async def get_action(self, asked: ApiRequest) -> Response:
        if asked.request.scope["path"].endswith("/") and len(asked.rest) == 1:
            package = self._registry.bound(self._registry.get(Package, asked.name_to_read()))
            return _listing(asked, Action, self._registry.contents(package))
        target = self._registry.resolve(asked.name_to_read())
        wanted = asked.flag("code", default=True)
        code = await self._whisk.versions.read_code(target.action) if wanted else None
        return json_response(
            views.action_view(replace(target.action, parameters=target.parameters), code)
        )

    async def put_action(self, asked: ApiRequest) -> Response:
        name, overwrite = asked.name_to_write(in_package=True), asked.flag("overwrite")
        draft = await asked.body(ActionDraft, MAX_ACTION_BODY_BYTES)
        return await self._with_code(
            await self._whisk.actions.put(name, draft, overwrite=overwrite)
        )

    async def delete_action(self, asked: ApiRequest) -> Response:
        name = asked.name_to_write(in_package=True)
        return await self._with_code(await self._whisk.actions.delete(name))

    async def get_package(self, asked: ApiRequest) -> Response:
        package = self._registry.get(Package, asked.name_to_read())
        real = self._registry.bound(package)
        package = replace(package, parameters=merged(real.parameters, package.parameters))
        return json_response(views.package_view(package, self._registry.contents(real)))

    async def put_package(self, asked: ApiRequest) -> Response:
        name, draft = asked.name_to_write(), await asked.body(PackageDraft)
        package = await self._whisk.packages.put(name, draft, overwrite=asked.flag("overwrite"))
        return json_response(views.package_view(package))

    async def delete_package(self, asked: ApiRequest) -> Response:
        package = await self._whisk.packages.delete(
            asked.name_to_write(), force=asked.flag("force")
        )
        return json_response(views.package_view(package))

    async def get_trigger(self, asked: ApiRequest) -> Response:
        return self._trigger(self._registry.get(Trigger, asked.name_to_read()))

    async def put_trigger(self, asked: ApiRequest) -> Response:
        name, draft, rules = asked.name_to_write(), await asked.body(Draft), self._whisk.rules
        return self._trigger(
            await rules.put_trigger(name, draft, overwrite=asked.flag("overwrite"))
        )

    async def delete_trigger(self, asked: ApiRequest) -> Response:
        trigger = await self._whisk.rules.delete_trigger(name := asked.name_to_write())
        await self._whisk.alarms.delete(name)
        return self._trigger(trigger)

    async def get_rule(self, asked: ApiRequest) -> Response:
        return json_response(views.rule_view(self._registry.get(Rule, asked.name_to_read())))

    async def put_rule(self, asked: ApiRequest) -> Response:
        name, draft = asked.name_to_write(), await asked.body(RuleDraft)
        rule = await self._whisk.rules.put(name, draft, overwrite=asked.flag("overwrite"))
        return json_response(views.rule_view(rule))

    async def switch_rule(self, asked: ApiRequest) -> Response:
        name, status = asked.name_to_write(), (await asked.body(_Switch)).status
        rule = await self._whisk.rules.switch(name, active=status == "active")
        return json_response(views.rule_view(rule))

    async def delete_rule(self, asked: ApiRequest) -> Response:
        return json_response(views.rule_view(await self._whisk.rules.delete(asked.name_to_write())))

    async def _with_code(self, action: Action) -> Response:
        return json_response(
            views.action_view(action, await self._whisk.versions.read_code(action))
        )

    def _trigger(self, trigger: Trigger) -> Response:
        rules = self._registry.rules_of(Name(trigger.namespace, trigger.name))
        return json_response(views.trigger_view(trigger, rules))


def _listing(asked: ApiRequest, kind: type[Named], entities: Sequence[Named]) -> Response:
    skip, limit = asked.page()
    if asked.flag("count"):
        return json_response({f"{KINDS[kind]}s": max(0, len(entities) - skip)})
    return json_response([views.summary(entity) for entity in entities[skip : skip + limit]])
