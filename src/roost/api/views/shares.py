"""The JSON that the API shows of SLOs, budgets and grants."""

from roost.api.schemas import apps
from roost.api.schemas.explanations import Shares
from roost.api.views.records import Json
from roost.controller.facade import Facade
from roost.model.shares import Share
from roost.policy.shares.measured import Attainment
from roost.records.calls import Record


def current_attainments(controller: Facade, namespace: str, name: str) -> list[Attainment]:
    """Without those of the versions that a deploy has replaced."""
    deployed = controller.catalog.current_function(namespace, name)
    found = controller.view.attainments((namespace, name))
    return [each for each in found if not deployed or each.version in (None, deployed[0].id)]


def function_slos(controller: Facade, namespace: str, name: str) -> list[apps.Attainment | None]:
    """Those that its jobs have had, the latest first."""
    found = current_attainments(controller, namespace, name)
    return [_attainment_view(each) | {"grant": _share_view(each.last)} for each in reversed(found)]


def call_shares(controller: Facade, record: Record) -> Shares:
    slo = record.share and record.share.slo
    found = controller.view.attainments((record.namespace, record.function))
    return {
        "grant": _share_view(record.share),
        # That of a call which is queued again was an earlier attempt's.
        "cpu_weight": None if record.status == "queued" else record.cpu_weight,
        "attained": next((_attainment_view(each) for each in found if str(each.slo) == slo), None),
    }


def _share_view(share: Share | None) -> Json | None:
    return share and share._asdict()


def _attainment_view(attainment: Attainment) -> apps.Attainment:
    return {
        "slo": str(attainment.slo),
        "jobs": attainment.jobs,
        "refused": attainment.refused,
        "latency_s": attainment.latency_s,
        "percent_in_time": attainment.percent_in_time,
        "met": attainment.is_met,
        "target_s": attainment.slo.latency_s,
    }
