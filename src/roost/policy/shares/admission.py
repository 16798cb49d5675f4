"""A live job's admission: what is reserved for it, what its calls claim, or why it will be late.

A job with a refusal is still served, with nothing reserved, unless its function has `refuse_late`.
Refusals and reservations go by the function's usual task, so that one stall shuts nobody out.
Claims go by its whole tail and the correction, since others get what a call does not use.

The correction raises claims and not reservations, so one late job makes no other late.
"""

from collections.abc import Mapping
from typing import NamedTuple

from roost.model.settings.slo import MAX_LATENCY_S, Slo
from roost.policy.nodes.profile import Profile
from roost.policy.shares.budget import NOTHING, RESERVABLE, Budget, Rates, Refusal, Task, admit
from roost.policy.shares.measured import OVERHEAD_S, TaskLog, alone_s
from roost.policy.store_parts import fair_parts

# A target that the usual task only just meets would often be missed, so a looser one is offered.
OFFER_MARGIN = 1.25
# Parts are whole numbers, so rates are divided in millionths.
_UNITS = 10**6


class Headroom(NamedTuple):
    """The capacity, reservations and workers against which a new job is admitted."""

    capacity: Rates
    reserved: Rates
    # How many of the function's calls can have a worker at once, and how many are before this job.
    slots: float
    calls_ahead: int


class Verdict(NamedTuple):
    task: Task
    refusal: Refusal | None
    # The rates reserved for each running task, and the number of tasks that run at once.
    reserved: Rates = NOTHING
    at_once: int = 0
    # None if its calls are to get all that they can use.
    budget: Budget | None = None


def reserved_against(
    tenant: str, reserved: Mapping[str, Rates], weights: Mapping[str, float], capacity: Rates
) -> Rates:
    """The rates that a tenant's new job finds taken: its own, and others' up to their parts.

    CPUs have no spare to set aside, so a tenant that has reserved more than its part only borrows.
    Until those jobs end, nodes scale all minimums down to fit.
    """

    def taken(resource: int) -> float:
        limit = int(RESERVABLE * capacity[resource] * _UNITS)
        wanted = {name: int(rates[resource] * _UNITS) for name, rates in reserved.items()}
        parts = fair_parts(wanted | {tenant: limit}, weights, limit)
        others = sum(part for name, part in parts.items() if name != tenant)
        return reserved.get(tenant, NOTHING)[resource] + others / _UNITS

    return Rates(taken(0), taken(1))


def judge(
    slo: Slo,
    fanout: int,
    minimum: Rates,
    headroom: Headroom,
    log: TaskLog,
    profile: Profile | None,
    correction: float,
    now_s: float,
) -> Verdict:
    """Decide whether a job can meet its SLO. `minimum` is the function's own minimum rates."""
    measured = log.task(profile)
    task = measured or Task(0.0, OVERHEAD_S)
    usual = log.usual(task)
    # Unless the cores run out before the workers do.
    is_limit = usual.cpu_s * headroom.slots <= headroom.capacity.cores * alone_s(usual)
    slots = int(headroom.slots) if is_limit else None
    least = admit(slo, fanout, usual, headroom.capacity, headroom.reserved, slots=slots)
    if isinstance(least, Refusal):
        crowded = isinstance(admit(slo, fanout, usual, headroom.capacity, slots=slots), Budget)
        is_sure = log.justifies_refusal(slo, now_s, for_lack_of_room=crowded)
        if is_sure and not crowded:
            # The usual task lags behind a function that has become fast again.
            latest = admit(slo, fanout, log.latest(usual), headroom.capacity, slots=slots)
            is_sure = isinstance(latest, Refusal)
        return Verdict(task, _with_margin(least) if is_sure else None)
    tail_s = least.unloaded_tail_s + headroom.calls_ahead // headroom.slots * alone_s(usual)
    if tail_s > slo.latency_s and log.justifies_refusal(slo, now_s, for_lack_of_room=True):
        reason = (
            f"{slo} cannot be met behind the {headroom.calls_ahead:,} calls that need its workers"
        )
        return Verdict(task, _with_margin(Refusal(reason, slo._replace(latency_s=tail_s))))
    for name, each, all_, used in zip(
        ("min_cores", "min_mb_per_s"), minimum, *headroom[:2], strict=True
    ):
        if each and each * least.at_once > RESERVABLE * all_ - used:
            return Verdict(task, Refusal(f"its {name} does not fit in what is not reserved", None))
    given = admit(
        slo, fanout, task, headroom.capacity, headroom.reserved,
        samples=log.samples(), correction=correction, slots=slots,
    )  # fmt: skip
    reserved = Rates(*map(max, least.task_rates, minimum))
    budget = given if measured and isinstance(given, Budget) else None
    return Verdict(task, None, reserved, least.at_once, budget)


def _with_margin(refusal: Refusal) -> Refusal:
    if (slo := refusal.would_fit) is None:
        return refusal
    latency_s = min(MAX_LATENCY_S, float(f"{slo.latency_s * OFFER_MARGIN:.2g}"))
    return refusal._replace(would_fit=slo._replace(latency_s=latency_s))
