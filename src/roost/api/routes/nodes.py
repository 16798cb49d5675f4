"""The routes for nodes: listing and draining them, tickets, and joining."""

from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.callers import Routes, bearer
from roost.api.http.handling import json_response, read_json
from roost.api.schemas import nodes as shown
from roost.api.views.records import instant, node_view
from roost.bus.releases import FIRST_RELEASE, mismatch
from roost.controller.members.members import NO_MEMBER
from roost.controller.settings import Meeting
from roost.model import events
from roost.model.errors import InvalidInput, Unauthorized
from roost.records.entities import Ticket
from roost.wire.cluster.tickets import LINK_VERSION, Invitation, write_ticket

MAX_TICKET_S = 365 * 86400


class TicketRequest(Struct, forbid_unknown_fields=True):
    valid_s: Annotated[float, Meta(gt=0, le=MAX_TICKET_S)] = 3600


class _Join(Struct):
    name: Annotated[str, Meta(max_length=255)]
    link_version: int
    release: Annotated[str, Meta(max_length=64)] = FIRST_RELEASE


class NodeRoutes(Routes):
    async def nodes(self, request: Request) -> Response:
        self.admin(request)
        controller = self.controller
        view: shown.Nodes = {
            "policy": controller.settings.policy.name,
            "nodes": [node_view(node) for node in controller.view.nodes],
            "absent": sorted(controller.roster.absent),
            "controllers": controller.roster.urls,
        }
        return json_response(view)

    async def drain(self, request: Request) -> Response:
        self.admin(request)
        name, draining = request.path_params["name"], request.method == "PUT"
        await self.controller.roster.drain(name, draining)
        return json_response({"name": name, "draining": draining})

    async def remove(self, request: Request) -> Response:
        self.admin(request)
        await self.controller.roster.remove(name := request.path_params["name"])
        return json_response({"name": name})

    async def create_ticket(self, request: Request) -> Response:
        self.admin(request)
        meeting, roster = self._meeting(), self.controller.roster
        asked = await read_json(request, TicketRequest)
        ticket, secret = await roster.members.create_ticket(asked.valid_s)
        text = write_ticket(Invitation(roster.urls, secret, meeting.ca, meeting.certificate))
        return json_response({**_ticket_view(ticket), "ticket": text}, 201)

    async def tickets(self, request: Request) -> Response:
        self.admin(request)
        tickets = self.controller.roster.members.tickets.values()
        return json_response({"tickets": [_ticket_view(ticket) for ticket in tickets]})

    async def revoke_ticket(self, request: Request) -> Response:
        self.admin(request)
        ticket = await self.controller.roster.members.revoke_ticket(request.path_params["id"])
        return json_response(_ticket_view(ticket))

    async def join(self, request: Request) -> Response:
        """With a ticket's secret; or with a node's credential, to learn the settings afresh."""
        members, given = self.controller.roster.members, bearer(request)
        member = members.member_of(given)
        if member is None and given.startswith("node."):
            raise Unauthorized(NO_MEMBER)
        ticket_id = None if member else members.check_ticket(given)
        meeting, asked = self._meeting(), await read_json(request, _Join)
        if asked.link_version != LINK_VERSION:
            name = member.name if member else asked.name
            why = mismatch("the controller", f"the node {name}", asked.release)
            events.error("release_mismatch", why, release=asked.release)
            raise InvalidInput(why)
        member = member or await members.join(ticket_id, asked.name)
        return json_response(
            {
                "name": member.name,
                "credential": members.credential(member),
                "link_key": members.link_key(member.name),
                "cluster": meeting.cluster_id,
                "bus": meeting.bus,
                "urls": self.controller.roster.urls,
                "ca": meeting.ca,
                "certificate": meeting.certificate,
            }
        )

    async def certificate(self, request: Request) -> Response:
        """For a node whose seat or ticket lacks it. `wire.cluster.vouching` has the exchange."""
        certificate = self._meeting().certificate
        signature = self.controller.roster.members.vouch(bearer(request), certificate)
        return json_response({"certificate": certificate, "signature": signature})

    def _meeting(self) -> Meeting:
        if (meeting := self.controller.settings.meeting) is None:
            raise InvalidInput("other machines can join only a server that was started with --bus")
        return meeting


def _ticket_view(ticket: Ticket) -> shown.Ticket:
    return {
        "id": ticket.name,
        "created_at": instant(ticket.created_at),
        "expires_at": instant(ticket.expires_at),
    }
