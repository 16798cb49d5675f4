"""Which machines may be nodes: tickets, and the credentials and keys of those that have joined."""

import hmac
import itertools
import re
import secrets
import time
from dataclasses import replace

from roost.model.errors import InvalidInput, NotFound, Unauthorized
from roost.policy.clocks import was_ahead
from roost.records.calls import Batch
from roost.records.entities import Member, Ticket
from roost.store.sql import Store
from roost.wire.cluster.vouching import REQUEST, is_signed, secret_digest, sign

MAX_MEMBERS = 10_000
MAX_TICKETS = 1000
MAX_NAME_CHARS = 48

NO_MEMBER = "this node is not a member, or has been removed; it needs a ticket"
_NO_TICKET = "the ticket has been revoked, or is not this cluster's"


def derive(secret: bytes, *words: str) -> bytes:
    return hmac.digest(secret, " ".join(words).encode(), "sha256")


def servers_ticket(secret: bytes) -> str:
    """The ticket with which a server's own nodes join. It never expires, and is never shown."""
    return derive(secret, "own nodes").hex()


class Members:
    def __init__(self, store: Store, secret: bytes) -> None:
        self.by_name: dict[str, Member] = {}
        self.tickets: dict[str, Ticket] = {}
        self._store = store
        self._secret = secret

    async def restore(self) -> None:
        self.by_name = {each.name: each for each in await self._store.load_entities(Member)}
        self.tickets = {each.name: each for each in await self._store.load_entities(Ticket)}

    async def create_ticket(self, valid_s: float) -> tuple[Ticket, str]:
        """Create a ticket. Also returns its secret, of which only a digest is stored."""
        now = time.time()
        if len(self.tickets) >= MAX_TICKETS:
            for old in [each for each in self.tickets.values() if each.expires_at < now]:
                await self.revoke_ticket(old.name)
        if len(self.tickets) >= MAX_TICKETS:
            raise InvalidInput(f"there are {MAX_TICKETS:,} tickets, the limit; revoke one")
        ticket_id = secrets.token_hex(6)
        secret = f"{ticket_id}.{secrets.token_hex(20)}"
        ticket = Ticket(ticket_id, secret_digest(secret), now, now + valid_s)
        await self._store.write(Batch(entities=[ticket]))
        self.tickets[ticket.name] = ticket
        return ticket, secret

    async def revoke_ticket(self, ticket_id: str) -> Ticket:
        if (ticket := self.tickets.get(ticket_id)) is None:
            raise NotFound(f"no ticket {ticket_id!r:.40}; `roost nodes tickets` lists them")
        await self._store.delete_entity(ticket)
        self.tickets.pop(ticket_id, None)
        return ticket

    async def join(self, ticket_id: str | None, wanted_name: str) -> Member:
        if len(self.by_name) >= MAX_MEMBERS:
            raise InvalidInput(f"the cluster has its limit of {MAX_MEMBERS:,} nodes; remove some")
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", wanted_name).strip("-")[:MAX_NAME_CHARS] or "node"
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        name = next(name for name in names if name not in self.by_name)
        member = self.by_name[name] = Member(name, secrets.token_hex(8), time.time(), ticket_id)
        try:
            await self._store.write(Batch(entities=[member]))
        except BaseException:
            del self.by_name[name]
            raise
        return member

    async def set_draining(self, name: str, draining: bool) -> None:
        if (member := self.by_name.get(name)) is not None:
            await self._store.write(Batch(entities=[member := replace(member, draining=draining)]))
            self.by_name[name] = member

    async def remove(self, name: str) -> None:
        if (member := self.by_name.get(name)) is None:
            raise NotFound(f"no node {name!r:.80} has joined; `roost nodes` lists them")
        await self._store.delete_entity(member)
        self.by_name.pop(name, None)

    def credential(self, member: Member) -> str:
        return f"node.{member.name}.{derive(self._secret, 'node', member.name, member.nonce).hex()}"

    def member_of(self, credential: str) -> Member | None:
        member = self.by_name.get(credential.removeprefix("node.").partition(".")[0])
        genuine = member and hmac.compare_digest(
            credential.encode(), self.credential(member).encode()
        )
        return member if genuine else None

    def link_key(self, name: str) -> bytes | None:
        member = self.by_name.get(name)
        return derive(self._secret, "link", member.name, member.nonce) if member else None

    def check_ticket(self, secret: str) -> str | None:
        """Check a ticket's secret, and return its id. That is None for a server's own nodes."""
        digest = secret_digest(secret)
        if hmac.compare_digest(digest, secret_digest(servers_ticket(self._secret))):
            return None
        ticket = self.tickets.get(secret.partition(".")[0])
        if ticket is None or ticket.sha256 != digest:
            raise Unauthorized(_NO_TICKET)
        if ticket.expires_at < time.time():
            raise Unauthorized("the ticket has expired; `roost nodes ticket` makes a new one")
        if was_ahead(ticket.created_at, time.time()):
            # It would otherwise stay valid for longer than was asked.
            raise Unauthorized("the ticket was made while the clock was wrong; make a new one")
        return ticket.name

    def vouch(self, blinded: str, certificate: str) -> str:
        """Sign the certificate for the node or the ticket's holder who asks for it."""
        who, _, signature = blinded.rpartition(".")
        if who.startswith("node."):
            member = self.by_name.get(who.removeprefix("node."))
            digest, refusal = secret_digest(self.credential(member)) if member else "", NO_MEMBER
        else:
            ticket = self.tickets.get(who)
            digest, refusal = ticket.sha256 if ticket else "", _NO_TICKET
        if not digest or not is_signed(digest, REQUEST, signature):
            raise Unauthorized(refusal)
        return sign(digest, certificate)
