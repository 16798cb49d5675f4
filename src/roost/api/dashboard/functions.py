"""Functions with their latest calls, what holds them up now, and their forecasts."""

import time
from typing import NamedTuple

from roost.api.dashboard.briefs import brief_view
from roost.api.dashboard.recent import Recent, summarize
from roost.api.views.functions import function_states, function_views
from roost.api.views.records import Json, instant
from roost.controller.facade import Facade
from roost.model.calls import format_id
from roost.model.errors import NotFound
from roost.policy.warmth.choice import Forecast

# Of more, those with calls now and then those with the most calls are shown.
MAX_FUNCTIONS = 200


class _Head(NamedTuple):
    """The call that has waited longest of a function's, and the limits that hold it back."""

    call: int
    waited_s: float
    limits: list[str]


async def functions_view(controller: Facade, recent: Recent, namespace: str, name: str) -> Json:
    views = function_states(controller, namespace)
    matching = [view for view in views if name.casefold() in view["name"].casefold()]
    matching.sort(key=lambda view: (not view["queued"] + view["running"], -_calls(view)))
    shown = sorted(matching[:MAX_FUNCTIONS], key=lambda view: view["name"])
    stamps = {view["name"]: (_calls(view), view["queued"], view["running"]) for view in shown}
    heads, fused = _heads(controller, namespace), _fused(controller, namespace)
    lent = {pair["callee"] for pair in fused}
    first_queued = {name: head.call for name, head in heads.items()}
    summaries = await recent.summaries(namespace, stamps, first_queued)
    for view in shown:
        view["recent"] = summaries.get(view["name"])
        view["waiting"] = _head_view(heads.get(view["name"]))
        view["fused"] = view["name"] in lent
    return {
        "functions": shown,
        "count": len(views),
        "matching": len(matching),
        "calls": sum(map(_calls, views)),
        "warmth": controller.settings.warmth.name,
        "fused": fused,
    }


async def function_view(controller: Facade, recent: Recent, namespace: str, name: str) -> Json:
    views = await function_views(controller, namespace, only=name)
    head = _heads(controller, namespace).get(name)
    calls = await recent.calls(namespace, name, head.call if head else None)
    if not views and not calls:
        raise NotFound(f"no function {name!r:.200} in the namespace {namespace}")
    return {
        # None if only its records are left, or if it is no function but an OpenWhisk sequence.
        "function": views[0] if views else None,
        "recent": summarize(calls),
        "waiting": _head_view(head),
        "calls": [brief_view(call) for call in calls],
        "warmth": controller.settings.warmth.name,
        "minute_s": controller.settings.minute_s,
        "minutes": _minutes(controller, namespace, name),
    }


def _calls(view: Json) -> int:
    return int(view["profile"]["calls"]) if view["profile"] else 0


def _heads(controller: Facade, namespace: str) -> dict[str, _Head]:
    """By function. One function can have several queues."""
    heads: dict[str, _Head] = {}
    now_s = time.monotonic()
    for lane in controller.view.lanes:
        if lane.calls and (record := lane.calls[0].record).namespace == namespace:
            waited_s = now_s - lane.calls[0].enqueued_s
            if record.function not in heads or waited_s > heads[record.function].waited_s:
                candidates = lane.held.candidates if lane.held else []
                limits = sorted({each.limit for each in candidates if each.limit})
                heads[record.function] = _Head(record.id, waited_s, limits)
    return heads


def _head_view(head: _Head | None) -> Json | None:
    return head._asdict() | {"call": format_id(head.call)} if head else None


def _fused(controller: Facade, namespace: str) -> list[Json]:
    versions = controller.catalog.versions
    pairs = {
        (caller.function, callee.function)
        for caller, callee in controller.view.fused_pairs()
        if callee.version in versions and versions[callee.version].namespace == namespace
    }
    return [{"caller": caller, "callee": callee} for caller, callee in sorted(pairs)]


def _minutes(controller: Facade, namespace: str, name: str) -> list[Json]:
    key, settings = (namespace, name), controller.settings
    if (profile := controller.view.profiles.get(key)) is None:
        return []
    # The other policies rank workers by a stand-in, which is no forecast.
    forecasts = isinstance(settings.warmth, Forecast)
    return [
        minute._asdict()
        | {"at": instant(minute.number * settings.minute_s)}
        | ({} if forecasts else {"chance": None})
        for minute in controller.warmth.history.minutes(key, profile)
    ]
