"""Namespaces, and the tokens that open them."""

import hashlib
import secrets
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace

from roost.formats.apps.names import check_app_name
from roost.model.calls import DEFAULT_NAMESPACE
from roost.model.errors import InvalidInput, NotFound
from roost.model.settings.options import check_option
from roost.records.calls import Batch
from roost.records.entities import Namespace, Scope, Token
from roost.sdk.connection.home import TOKEN_PREFIX
from roost.store.sql import Store

MAX_NAMESPACES = 10_000
MAX_TOKENS_PER_NAMESPACE = 1000


class Access:
    def __init__(self, store: Store) -> None:
        self.namespaces = {DEFAULT_NAMESPACE: Namespace(DEFAULT_NAMESPACE, 0.0)}
        self._store = store
        self._by_digest: dict[str, Token] = {}

    async def restore(self) -> None:
        self.namespaces |= {each.name: each for each in await self._store.load_entities(Namespace)}
        self._by_digest = {each.sha256: each for each in await self._store.load_entities(Token)}

    def find(self, given: bytes) -> Token | None:
        return self._by_digest.get(hashlib.sha256(given).hexdigest())

    def tokens(self, namespace: str) -> list[Token]:
        return [token for token in self._by_digest.values() if token.namespace == namespace]

    async def create_namespace(self, name: str) -> tuple[Token, str]:
        """Create a namespace. Returns a token with full rights in it, and that token's text."""
        try:
            name = check_app_name(name)
        except InvalidInput:
            raise InvalidInput(
                f"{name!r:.80} cannot be a namespace's name: use up to 64 letters, digits, _ and -"
            ) from None
        if name == "_":
            raise InvalidInput("_ cannot be a namespace's name: OpenWhisk's API means yours by it")
        if name in self.namespaces:
            raise InvalidInput(
                f"the namespace {name} exists; `roost token create` makes it a token"
            )
        if len(self.namespaces) >= MAX_NAMESPACES:
            raise InvalidInput(f"the server has its limit of {MAX_NAMESPACES:,} namespaces")
        namespace = Namespace(name, time.time())
        token, text = _new_token(name, "full", "made with the namespace", None)
        await self._store.write(Batch(entities=[namespace, token]))
        self.namespaces[name], self._by_digest[token.sha256] = namespace, token
        return token, text

    async def change(self, name: str, weight: float | None, quota: Mapping[str, int]) -> None:
        check_option("weight", weight)
        if name not in self.namespaces:
            raise NotFound(f"no namespace {name!r:.80}; `roost namespace list` shows them")
        old = self.namespaces[name]
        namespace = replace(
            old, weight=weight or old.weight, openwhisk=replace(old.openwhisk, **quota)
        )
        await self._store.write(Batch(entities=[namespace]))
        self.namespaces[name] = namespace

    async def create_token(
        self, namespace: str, scope: Scope, note: str, app: str | None
    ) -> tuple[Token, str]:
        if app is not None and scope != "invoke":
            raise InvalidInput("only a token that can only invoke can be held to one app")
        if len(self.tokens(namespace)) >= MAX_TOKENS_PER_NAMESPACE:
            raise InvalidInput(f"{namespace} has its limit of {MAX_TOKENS_PER_NAMESPACE:,} tokens")
        token, text = _new_token(
            namespace, scope, note, None if app is None else check_app_name(app)
        )
        await self._store.write(Batch(entities=[token]))
        self._by_digest[token.sha256] = token
        return token, text

    async def revoke(self, namespace: str, token_id: str) -> Token:
        for token in self.tokens(namespace):
            if token.name == token_id:
                await self._store.delete_entity(token)
                self._by_digest.pop(token.sha256, None)
                return token
        raise NotFound(f"{namespace} has no token with that id; `roost token list` shows the ids")


def _new_token(namespace: str, scope: Scope, note: str, app: str | None) -> tuple[Token, str]:
    text = TOKEN_PREFIX + secrets.token_hex(32)
    digest = hashlib.sha256(text.encode()).hexdigest()
    return Token(namespace, str(uuid.uuid4()), digest, scope, time.time(), note, app), text
