"""Variables to which the import gives another value on a node, as in `STARTED = time.time()`."""

from __future__ import annotations

from contextlib import suppress

from roost.components.objects.copying import ledger
from roost.components.outside import variables
from roost.components.outside.readings import portable_digest
from roost.components.outside.variables import Key, Variable
from roost.components.sites import sites
from roost.model.components import CLIENT

_DIGEST_BYTES = 6


def prefer_the_clients(node: str) -> None:
    """Count each of them as changed at the client, so that its value follows the calls."""
    with ledger.lock:
        own = {each.key: each for each in variables.known() if _is_data(each)}
        digests = {key: _digest(each) for key, each in own.items()}
    for key in sites.run_at(node, _differing, digests):
        own[key].versions = own[key].versions or {CLIENT: 1}


def _is_data(variable: Variable) -> bool:
    reading = variable.reading
    is_sendable = not reading.blind_spot and (bool(variable.parts) or not reading.code)
    return bool(variable.key) and variable.has_baseline and is_sendable


def _digest(variable: Variable | None) -> bytes | None:
    with suppress(Exception):
        return portable_digest(variable.get())[:_DIGEST_BYTES] if variable else None
    return None


def _differing(digests: dict[Key, bytes | None]) -> list[Key]:
    with ledger.lock:
        return [key for key, each in digests.items() if _digest(variables.find(key)) != each]
