"""Functions with their latest calls, what holds them up now, and their forecasts."""

from roost.api.dashboard.call_rows import call_row_view
from roost.api.dashboard.findings import of_ended_calls
from roost.api.dashboard.paging import page_of
from roost.api.dashboard.recent import Recent, summarize
from roost.api.dashboard.status import function_findings
from roost.api.views.functions import function_states, function_views, is_host
from roost.api.views.records import Json, instant
from roost.controller.facade import Facade
from roost.model.errors import NotFound
from roost.policy.warmth.choice import Forecast

FUNCTIONS_A_PAGE = 200


async def functions_view(
    controller: Facade, recent: Recent, namespace: str, name: str, page: int
) -> Json:
    """Those with calls now are on the first pages, and then those with the most calls."""
    found = function_states(controller, namespace)
    views: list[Json] = [dict(each) for each in found if not is_host(each["name"])]
    # Their calls have the moves of components.
    hosts: list[Json] = [{"name": each["name"]} for each in found if is_host(each["name"])]
    del hosts[FUNCTIONS_A_PAGE:]
    matching = [view for view in views if name.casefold() in view["name"].casefold()]
    matching.sort(key=lambda view: (not view["queued"] + view["running"], -_calls(view)))
    shown, place = page_of(matching, page, FUNCTIONS_A_PAGE)
    shown.sort(key=lambda view: view["name"])
    fused = _fused(controller, namespace)
    lent = {pair["callee"] for pair in fused}
    kept = await recent.read([(namespace, view["name"]) for view in shown + hosts])
    for view in shown + hosts:
        view["recent"] = own.summary if (own := kept.get((namespace, view["name"]))) else None
        view["fused"] = view["name"] in lent
    return {
        "functions": shown,
        "hosts": hosts,
        "count": len(views),
        "page": place,
        "ended_calls": _ended_calls(controller, namespace),
        "warmth": controller.settings.warmth.name,
        "fused": fused,
    }


async def function_view(controller: Facade, recent: Recent, namespace: str, name: str) -> Json:
    views = await function_views(controller, namespace, only=name)
    calls = await recent.current_calls(namespace, name)
    if not views and not calls:
        raise NotFound(f"no function {name!r:.200} in the namespace {namespace}")
    return {
        # None if only its records are left, or if it is no function but an OpenWhisk sequence.
        "function": views[0] if views else None,
        "recent": summarize(calls),
        "findings": function_findings(
            controller, namespace, name, of_ended_calls(controller, namespace, calls)
        ),
        "calls": [call_row_view(call) for call in calls],
        "warmth": controller.settings.warmth.name,
        "minute_s": controller.settings.minute_s,
        "minutes": _minutes(controller, namespace, name),
    }


def _calls(view: Json) -> int:
    return int(view["profile"]["calls"]) if view["profile"] else 0


def _ended_calls(controller: Facade, namespace: str) -> int:
    """As /metrics counts them, since this controller began to lead."""
    counts = controller.metrics.functions.items()
    return sum(sum(own.calls.values()) for key, own in counts if key[0] == namespace)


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
