"""The route by which a program reports on its components, and the JSON of their moves."""

from collections.abc import Sized
from dataclasses import fields, is_dataclass
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Caller, Routes
from roost.api.http.handling import json_response, read_json
from roost.api.schemas import explanations
from roost.api.views.records import Json, instant
from roost.model.calls import parse_id
from roost.model.components import CLIENT
from roost.model.errors import Busy, InvalidInput
from roost.model.split import abacus
from roost.model.split.abacus import MAX_TEXT_CHARS, Move, Pace, Report
from roost.scheduler.calls.call import LiveCall

# Far from what a machine can do, and from where products of a few of them would overflow.
MAX_FIGURE = 1e15
LEAST_DIVISOR = 1e-6
# The year 9999 ends soon after.
MAX_INSTANT = 2e11
_SIGNED = ("gain", "others_gain")
_DIVISORS = {abacus.SiteLoad: ("speed", "cpus", "cores"), abacus.LinkSpeed: ("bytes_per_s",)}


class _Told(Struct):
    # The calls of its hosts.
    hosts: Annotated[list[str], Meta(max_length=abacus.MAX_SITES)]
    report: Report | None = None
    moves: Annotated[list[Move], Meta(max_length=abacus.MAX_KEPT_MOVES)] = []
    # Classes, and the state outside them that keeps each from moving.
    staying: Annotated[list[tuple[str, str]], Meta(max_length=abacus.MAX_STAYING)] = []
    # From a worker: it has just started these hosts.
    is_new: bool = False
    # From a worker: its running call. At the call's end, also whether it still has components.
    call: str | None = None
    holds: bool | None = None


class ComponentRoutes(Routes):
    async def report(self, request: Request) -> Response:
        caller = self.owner_or_worker(request)
        told = await read_json(request, _Told)
        if told.call is not None:
            return json_response({"lost": await self._hear_worker(caller, told.call, told.holds)})
        _check_values(tuple(told.staying), "a class that stays")
        for move in told.moves:
            _check_move(move)
        if told.report is not None:
            _check_report(told.report)
        hosts: dict[str, LiveCall] = {}
        for call_id in told.hosts:
            # One that has ended is no fault of the program's.
            if (call := self.controller.view.calls.get(parse_id(call_id))) is not None:
                caller.check_call(call.record)
                if call.kind.node is None:
                    raise InvalidInput(f"the call {call_id} hosts no components")
                if call.node is not None:
                    hosts[call.kind.node] = call
        components, running = self.controller.components, list(hosts.values())
        if told.is_new:
            self.controller.holdings.note_hosts(running)
        if told.staying:
            components.keep_staying(running, told.staying)
        components.keep(running, told.moves)
        plans = await components.consult(running, told.report) if told.report else []
        return json_response({"plans": plans})

    async def _hear_worker(self, caller: Caller, call_id: str, holds: bool | None) -> str | None:
        controller, number = self.controller, parse_id(call_id)
        if (call := controller.view.calls.get(number)) is None:
            if controller.view.is_unreported(number):
                raise Busy("its node has yet to report this call")
            return None
        caller.check_call(call.record)
        if holds is None:
            return await controller.holdings.take_loss(call)
        await controller.holdings.note_holding(call, holds=holds)
        return None


def move_view(move: Move) -> explanations.Move:
    plan = move.plan
    benefit_s = (plan.gain + plan.others_gain) * plan.horizon_s
    return {
        "at": instant(move.at),
        "reason": plan.reason,
        "components": [
            {
                "name": step.name,
                "from": step.source,
                "to": step.target,
                "moved": n < move.steps_made,
            }
            for n, step in enumerate(plan.steps)
        ],
        "error": move.error,
        "predicted": {
            "gain": plan.gain,
            "others_gain": plan.others_gain,
            "horizon_s": plan.horizon_s,
            "benefit_s": benefit_s,
            "cost_s": plan.cost_s,
        },
        "measured": {
            "gain": _measured_gain(move.before, move.after),
            "cost_s": move.held_s if move.steps_made else None,
            "state_bytes": move.state_bytes if move.steps_made else None,
            "before": _pace_view(move.before),
            "after": move.after and _pace_view(move.after),
        },
    }


def _pace_view(pace: Pace) -> Json:
    return {
        "calls_per_s": pace.calls_per_s,
        "bytes_per_s": pace.bytes_per_s,
        "cpu_s_per_byte": pace.cpu_cores / pace.bytes_per_s if pace.bytes_per_s >= 1 else None,
        "stall": pace.stall,
    }


def _measured_gain(before: Pace, after: Pace | None) -> float | None:
    """As the prediction counts it: on the calls that the slower side makes in a second."""
    if after is None or (calls_per_s := min(before.calls_per_s, after.calls_per_s)) <= 0:
        return None
    before_s, after_s = (
        (p.cpu_cores + p.stall) * calls_per_s / p.calls_per_s for p in (before, after)
    )
    return before_s - after_s


def _check_move(move: Move) -> None:
    _check_length("steps", move.plan.steps, abacus.MAX_STEPS)
    _check_values(move, "a move")
    if move.at > MAX_INSTANT:
        raise InvalidInput("a move's time is out of range")


def _check_report(report: Report) -> None:
    _check_length("parts", report.parts, abacus.MAX_PARTS)
    _check_length("flows", report.flows, abacus.MAX_FLOWS)
    _check_length("sites", report.sites, abacus.MAX_SITES)
    _check_length("links", report.links, abacus.MAX_LINKS)
    _check_values(report, "the report")
    ids, sites = {part.id for part in report.parts}, {site.name for site in report.sites}
    if len(ids) < len(report.parts) or len(sites) < len(report.sites):
        raise InvalidInput("the report has a part or a site twice")
    if not sites >= {CLIENT, *(part.site for part in report.parts)}:
        raise InvalidInput("the report lacks the client, or the site of one of its parts")
    if not all(flow.caller in ids and flow.callee in ids for flow in report.flows):
        raise InvalidInput("the report has a flow from or to a part that it lacks")


def _check_length(what: str, items: Sized, most: int) -> None:
    if len(items) > most:
        raise InvalidInput(f"{len(items):,} {what} are more than the limit of {most:,}")


def _check_values(value: object, name: str, least: float = 0.0) -> None:
    if isinstance(value, str):
        if len(value) > MAX_TEXT_CHARS:
            raise InvalidInput(f"{name} is longer than {MAX_TEXT_CHARS} characters")
    elif isinstance(value, int | float):
        if not least <= value <= MAX_FIGURE:
            raise InvalidInput(f"{name} must be from {least:g} to {MAX_FIGURE:g}")
    elif isinstance(value, tuple):
        for each in value:
            _check_values(each, name)
    elif is_dataclass(value):
        floors = dict.fromkeys(_DIVISORS.get(type(value), ()), LEAST_DIVISOR)
        floors |= dict.fromkeys(_SIGNED, -MAX_FIGURE)
        for field in fields(value):
            _check_values(getattr(value, field.name), field.name, floors.get(field.name, 0.0))
