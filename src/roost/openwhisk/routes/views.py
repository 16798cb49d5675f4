"""OpenWhisk's entities as its API shows them."""

from collections.abc import Iterable

from roost.api.views.records import Json
from roost.model.limits import MB
from roost.openwhisk.activations.invocations import MAX_PAYLOAD_BYTES
from roost.openwhisk.entities.actions import SEQUENCE, limit_ranges
from roost.openwhisk.entities.drafts import MAX_PARAMETER_BYTES
from roost.records.whisk import Action, ActionLimits, Named, Package, Pair, Quota, Rule, Trigger


def summary(entity: Named) -> Json:
    """An entity as it is shown in a list."""
    if isinstance(entity, Rule):
        return rule_view(entity)
    view = _named(entity)
    if isinstance(entity, Action):
        view |= {"exec": {"binary": _is_binary(entity)}, "limits": limits_view(entity.limits)}
    elif isinstance(entity, Package):
        view["binding"] = _binding(entity) or False
    return view


def action_view(action: Action, code: str | None) -> Json:
    spec = action.exec
    shown: Json = {"kind": spec.kind}
    if spec.kind == SEQUENCE:
        shown["components"] = spec.components
    else:
        known = {"code": code, "main": spec.main, "image": spec.image}
        shown |= {key: value for key, value in known.items() if value is not None}
        shown["binary"] = _is_binary(action)
    return summary(action) | {"parameters": pairs_view(action.parameters), "exec": shown}


def package_view(package: Package, actions: list[Action] | None = None) -> Json:
    view = _named(package)
    view |= {"parameters": pairs_view(package.parameters), "binding": _binding(package)}
    if actions is not None:
        view |= {"actions": [], "feeds": []}
        for action in actions:
            brief = {k: v for k, v in _named(action).items() if k in _IN_PACKAGE}
            view["feeds" if action.annotation("feed") else "actions"].append(brief)
    return view


def trigger_view(trigger: Trigger, rules: list[Rule]) -> Json:
    view = _named(trigger) | {"parameters": pairs_view(trigger.parameters), "limits": {}}
    if rules:
        view["rules"] = {
            f"{rule.namespace}/{rule.name}": {
                "action": _reference(rule.action),
                "status": _status(rule),
            }
            for rule in rules
        }
    return view


def rule_view(rule: Rule) -> Json:
    trigger = {"path": rule.namespace, "name": rule.trigger}
    return _named(rule) | {
        "status": _status(rule),
        "trigger": trigger,
        "action": _reference(rule.action),
    }


def limits_view(limits: ActionLimits) -> Json:
    return {
        "timeout": limits.timeout_ms,
        "memory": limits.memory_mb,
        "logs": limits.logs_mb,
        "concurrency": limits.concurrency,
    }


def quota_view(quota: Quota) -> Json:
    view: Json = {
        "invocationsPerMinute": quota.calls_per_minute,
        "concurrentInvocations": quota.calls_in_flight,
        "firesPerMinute": quota.fires_per_minute,
        "maxParameterSize": f"{MAX_PARAMETER_BYTES // MB} MB",
        "maxPayloadSize": f"{MAX_PAYLOAD_BYTES // MB} MB",
    }
    for name, (least, most) in limit_ranges(quota).items():
        view |= {f"minAction{name.title()}": least, f"maxAction{name.title()}": most}
    return view


def pairs_view(pairs: Iterable[Pair]) -> list[Json]:
    return [
        {"key": pair.key, "value": pair.value} | ({"init": True} if pair.init else {})
        for pair in pairs
    ]


_IN_PACKAGE = ("name", "version", "annotations")


def _named(entity: Named) -> Json:
    namespace, _, name = f"{entity.namespace}/{entity.name}".rpartition("/")
    return {
        "namespace": namespace,
        "name": name,
        "version": entity.version,
        "publish": entity.publish,
        "annotations": pairs_view(entity.annotations),
        "updated": entity.updated_ms,
    }


def _is_binary(action: Action) -> bool:
    return action.exec.packing in ("zip", "bytes")


def _binding(package: Package) -> Json:
    return dict(zip(("namespace", "name"), package.binding or (), strict=False))


def _reference(qualified: str) -> Json:
    path, _, name = qualified.removeprefix("/").rpartition("/")
    return {"path": path, "name": name}


def _status(rule: Rule) -> str:
    return "active" if rule.active else "inactive"
