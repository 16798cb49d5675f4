"""Gathers the findings that a caller may see."""

from collections.abc import Collection

from roost.api.dashboard import findings
from roost.api.dashboard.findings import Finding
from roost.api.dashboard.recent import Recent
from roost.api.http.callers import Caller
from roost.api.views.records import Json
from roost.controller.facade import Facade
from roost.model.calls import DOCTOR_FUNCTION


async def gather_findings(
    controller: Facade, recent: Recent, caller: Caller, *, is_thorough: bool
) -> tuple[list[Json], int]:
    """The findings, and how many functions are yet to be read. A thorough look reads them all.

    The server's own token gets the findings of every namespace.
    """
    catalog = controller.catalog
    namespaces = controller.access.namespaces if caller.role == "admin" else [caller.namespace]
    keys = {
        (version.namespace, f"{version.app}.{name}")
        for version in catalog.versions.values()
        if version.namespace in namespaces and (version.ephemeral or catalog.is_current(version))
        for name in version.functions
    }
    wanted = sorted(key for key in keys if key[1] != DOCTOR_FUNCTION)
    kept = await recent.read(wanted, is_thorough=is_thorough)
    found = [each for own in kept.values() for each in own.findings]
    found += (each for key in wanted for each in findings.of_slos(controller, *key))
    found += (each for each in findings.of_components(controller) if each.namespace in namespaces)
    found += (each for name in namespaces for each in findings.of_namespace(controller, name))
    # Without the store no queue moves, whatever limit it has met.
    if controller.view.store_error is None:
        found += _waits(controller, namespaces, found)
    found = findings.in_turns([*findings.of_server(controller, caller), *found])
    return [each._asdict() for each in found], len(wanted) - len(kept)


def function_findings(
    controller: Facade, namespace: str, name: str, of_ended: list[Finding]
) -> list[Json]:
    found = [*of_ended, *findings.of_slos(controller, namespace, name)]
    found += (each for each in _waits(controller, [namespace], found) if each.function == name)
    return [each._asdict() for each in findings.in_turns(found)]


def _waits(controller: Facade, namespaces: Collection[str], others: list[Finding]) -> list[Finding]:
    """Calls whose workers cannot be set up queue behind those, whatever limit they meet."""
    broken = {(each.namespace, each.function) for each in others if each.cause == "setup"}
    return [
        each
        for each in findings.of_waiting_calls(controller)
        if each.namespace in namespaces and (each.namespace, each.function) not in broken
    ]
