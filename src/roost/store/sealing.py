"""Which rows of a store are sealed, and what of them stays readable.

A sealed row is a JSON object with the fields that are no secret, and with the whole encrypted under
`sealed`. Without its key, the row falls back on those fields.
"""

from dataclasses import replace

import msgspec

from roost.model.apps import Version
from roost.records.entities import KINDS, Identity, Secret, VersionVariables
from roost.records.whisk import Action, Alarm, Package, Rule, Trigger
from roost.store.key import StoreKey

# OpenWhisk's users keep credentials in parameters, annotations and alarms' payloads.
SEALED_KINDS = tuple(
    KINDS[kind] for kind in (Secret, VersionVariables, Action, Package, Trigger, Rule, Alarm)
)


class _Envelope(msgspec.Struct):
    sealed: str | None = None


class Sealing:
    """Turns JSON into rows, encrypting what is secret, and back."""

    def __init__(self) -> None:
        # None until the store is unlocked.
        self.key: StoreKey | None = None

    def entity_row(self, kind: str, namespace: str, name: str, text: str) -> str:
        if kind not in SEALED_KINDS:
            return text
        return self._seal({}, text, f"{kind} {namespace}/{name}")

    def entity_text(self, kind: str, namespace: str, name: str, row: str) -> str:
        return self._open(row, f"{kind} {namespace}/{name}") if kind in SEALED_KINDS else row

    def version_row(self, version: Version) -> str:
        text, public = msgspec.json.encode(version).decode(), _without_credentials(version)
        if public == version:
            return text
        # A version whose variables are missing does not run, and neither may what is left of this.
        return self._seal(replace(public, has_variables=True), text, f"version {version.id}")

    def version(self, version_id: str, row: str) -> Version:
        return msgspec.json.decode(self._open(row, f"version {version_id}"), type=Version)

    def identity_row(self, identity: Identity) -> str:
        # The id stays readable, since it names the cluster's blobs in JetStream.
        return self._seal({"id": identity.id}, msgspec.json.encode(identity).decode(), "identity")

    def identity(self, row: str) -> Identity:
        return msgspec.json.decode(self._open(row, "identity"), type=Identity)

    def arguments_column(self, call_id: int, arguments: bytes) -> bytes:
        return self._key.seal(arguments, f"call {call_id}").encode()

    def arguments(self, call_id: int, column: bytes) -> bytes:
        if not has_sealed_arguments(column):
            return column
        return self._key.open(column.decode(), f"call {call_id}")

    @property
    def _key(self) -> StoreKey:
        assert self.key is not None, "the store has not been unlocked"
        return self.key

    def _seal(self, public: object, text: str, place: str) -> str:
        fields = msgspec.to_builtins(public) | {"sealed": self._key.seal(text.encode(), place)}
        return msgspec.json.encode(fields).decode()

    def _open(self, row: str, place: str) -> str:
        if (sealed := msgspec.json.decode(row, type=_Envelope).sealed) is None:
            return row
        return self._key.open(sealed, place).decode()


def is_sealed(row: str) -> bool:
    return msgspec.json.decode(row, type=_Envelope).sealed is not None


def has_sealed_arguments(column: bytes) -> bool:
    """Whether arguments are encrypted: those start with a digit, and MessagePack does not."""
    return column[:1].isdigit()


def readable_part(row: str) -> str:
    fields = msgspec.json.decode(row, type=dict[str, msgspec.Raw])
    fields.pop("sealed", None)
    return msgspec.json.encode(fields).decode()


def _without_credentials(version: Version) -> Version:
    code = version.code
    if (needs := code.requirements) is not None:
        # Any part of a URL can be a credential: its password, its path or its query.
        lines, constraints = (
            tuple(line for line in each if "://" not in line)
            for each in (needs.lines, needs.constraints)
        )
        needs = replace(needs, lines=lines, constraints=constraints, index={}, uv_config=None)
    action = code.action and replace(code.action, variables={})
    return replace(version, code=replace(code, requirements=needs, action=action))
