"""Binds a store to its key, encrypts what an earlier release left plain, and gives a key up.

Every step can be repeated, and by several controllers at once. None of them reads or writes
anything else before it has seen all the steps done, so a crash between two needs no undoing.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from roost.model.actions.code import APP_PREFIX
from roost.records.entities import KINDS, Identity, Member
from roost.store.key import StoreKey
from roost.store.rows import DROP_ARGUMENTS, to_text
from roost.store.sealing import (
    SEALED_KINDS,
    Sealing,
    has_sealed_arguments,
    is_sealed,
    readable_part,
)

# The range of the names of actions' functions: ";" follows ":" in ASCII.
_ACTIONS = (APP_PREFIX, APP_PREFIX.replace(":", ";"))
_OF_ACTIONS = "function > ? AND function < ? AND arguments IS NOT NULL"
_DROP_ARGUMENTS = f"{DROP_ARGUMENTS} {_OF_ACTIONS}"


class _Named(msgspec.Struct):
    id: str


class EncryptedStore(ABC):
    """The part of both SQL stores that concerns the key. Queries mark parameters with `?`."""

    _sealing: Sealing

    @abstractmethod
    async def _scan(self, query: str, *values: object) -> list[Any]:
        """Run a read that may take long."""

    @abstractmethod
    async def _prepare(self, statement: str, *values: object) -> None:
        """Run a write that any controller may make as it starts, without having taken over."""

    @abstractmethod
    async def _erase_replaced_rows(self) -> None:
        """Erase the replaced plain text from the database's files, where that is possible."""

    async def key_id(self) -> str | None:
        """The id of the key that the store is encrypted with. None until it is first unlocked."""
        ((key_id,),) = await self._scan("SELECT key_id FROM cluster")
        return None if key_id is None else to_text(key_id)

    async def unlock(self, key: StoreKey) -> bool:
        """Use this key from now on. Returns False and changes nothing if the store has another.

        Call it first. What an earlier release stored in plain text is sealed before it returns.
        """
        if await self.key_id() is None:
            await self._prepare("UPDATE cluster SET key_id = ? WHERE key_id IS NULL", key.id)
        ((key_id, all_sealed),) = await self._scan("SELECT key_id, all_sealed FROM cluster")
        if to_text(key_id) != key.id:
            return False
        self._sealing.key = key
        if not all_sealed:
            await self._seal_plain_rows()
            await self._seal_activations()
            await self._erase_replaced_rows()
            await self._prepare("UPDATE cluster SET all_sealed = 1")
        return True

    async def forget_key(self) -> None:
        """Delete everything encrypted, so that a new key can be used. No server may be running."""
        # The credentials of members come from the identity's secret.
        for kind in (*SEALED_KINDS, KINDS[Member]):
            await self._prepare("DELETE FROM entities WHERE kind = ?", kind)
        for version_id, row in await self._texts("SELECT id, version FROM versions"):
            await self._replace_version(version_id, row, readable_part(row))
        if (identity := await self._identity_row()) is not None:
            await self._replace_identity(identity, readable_part(identity))
        await self._prepare(_DROP_ARGUMENTS, *_ACTIONS)
        query = "SELECT id, arguments FROM calls WHERE finished_at IS NULL"
        for call_id, column in await self._scan(query):
            if column and has_sealed_arguments(column):
                await self._prepare(f"{DROP_ARGUMENTS} id = ?", call_id)
        for call_id, column in await self._scan("SELECT id, arguments FROM delayed_calls"):
            if column and has_sealed_arguments(column):
                statement = "UPDATE delayed_calls SET arguments = NULL WHERE id = ?"
                await self._prepare(statement, call_id)
        await self._prepare("UPDATE cluster SET key_id = NULL")

    async def identity(self, new: Identity) -> Identity:
        """The cluster's identity, which becomes `new` if it had none. Any controller may ask."""
        offer = "UPDATE cluster SET identity = ? WHERE identity IS NULL"
        if (row := await self._identity_row()) is None:
            await self._prepare(offer, self._sealing.identity_row(new))
        elif not is_sealed(row):
            # Its key was given up, which left only the id.
            new = replace(new, id=msgspec.json.decode(row, type=_Named).id)
            await self._replace_identity(row, self._sealing.identity_row(new))
        row = await self._identity_row()
        assert row is not None
        return self._sealing.identity(row)

    async def _seal_plain_rows(self) -> None:
        sealing = self._sealing
        for kind in SEALED_KINDS:
            query = "SELECT namespace, name, entity FROM entities WHERE kind = ?"
            for namespace, name, row in await self._texts(query, kind):
                if not is_sealed(row):
                    await self._prepare(
                        "UPDATE entities SET entity = ? "
                        "WHERE kind = ? AND namespace = ? AND name = ? AND entity = ?",
                        *(sealing.entity_row(kind, namespace, name, row), kind, namespace, name),
                        row,
                    )
        for version_id, row in await self._texts("SELECT id, version FROM versions"):
            if is_sealed(sealed := sealing.version_row(sealing.version(version_id, row))):
                await self._replace_version(version_id, row, sealed)
        if (identity := await self._identity_row()) is not None and not is_sealed(identity):
            # The identity has only its id if the key was given up.
            with suppress(msgspec.ValidationError):
                sealed = sealing.identity_row(sealing.identity(identity))
                await self._replace_identity(identity, sealed)

    async def _seal_activations(self) -> None:
        """Encrypt the arguments of OpenWhisk's activations, which include bound parameters."""
        await self._prepare(f"{_DROP_ARGUMENTS} AND finished_at IS NOT NULL", *_ACTIONS)
        query = f"SELECT id, arguments FROM calls WHERE {_OF_ACTIONS}"
        for call_id, column in await self._scan(query, *_ACTIONS):
            if not has_sealed_arguments(column):
                await self._prepare(
                    "UPDATE calls SET arguments = ? WHERE id = ? AND arguments = ?",
                    *(self._sealing.arguments_column(call_id, column), call_id, column),
                )

    async def _replace_version(self, version_id: str, old: str, new: str) -> None:
        if new != old:
            statement = "UPDATE versions SET version = ? WHERE id = ? AND version = ?"
            await self._prepare(statement, new, version_id, old)

    async def _replace_identity(self, old: str, new: str) -> None:
        await self._prepare("UPDATE cluster SET identity = ? WHERE identity = ?", new, old)

    async def _identity_row(self) -> str | None:
        ((row,),) = await self._scan("SELECT identity FROM cluster")
        return None if row is None else to_text(row)

    async def _texts(self, query: str, *values: object) -> list[tuple[str, ...]]:
        return [tuple(map(to_text, row)) for row in await self._scan(query, *values)]
