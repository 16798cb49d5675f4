"""The JSON that the API shows of SLOs, budgets and grants."""

from roost.api.views.records import Json
from roost.controller.facade import Facade
from roost.model.shares import Share
from roost.policy.shares.measured import Attainment
from roost.records.calls import Record


def function_slos(controller: Facade, namespace: str, name: str) -> list[Json]:
    """Those that its jobs have had since this controller started, the latest first."""
    found = controller.view.attainments((namespace, name))
    return [_attainment_view(each) | {"grant": _share_view(each.last)} for each in reversed(found)]


def call_shares(controller: Facade, record: Record) -> Json:
    slo = record.share and record.share.slo
    found = controller.view.attainments((record.namespace, record.function))
    return {
        "grant": _share_view(record.share),
        "cpu_weight": record.cpu_weight,
        "attained": next((_attainment_view(each) for each in found if str(each.slo) == slo), None),
    }


def _share_view(share: Share | None) -> Json | None:
    return share and share._asdict()


def _attainment_view(attainment: Attainment) -> Json:
    return {
        "slo": str(attainment.slo),
        "jobs": attainment.jobs,
        "refused": attainment.refused,
        "latency_s": attainment.latency_s,
        "percent_in_time": attainment.percent_in_time,
    }
