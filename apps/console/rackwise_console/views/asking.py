"""Calls that a page can do without."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from google.protobuf.message import Message

from rackwise import NotFoundError, UnavailableError
from rackwise.v1.tenant_pb2 import CheckTenantRequest
from rackwise_console.sessions import Session


async def check_tenant(session: Session, query: Mapping[str, str]) -> None:
    """For a list that is empty, which would otherwise say that a mistyped tenant has nothing."""
    if session.sees_fleet and (name := query.get("tenant")):
        with suppress(UnavailableError):
            await session.client.call(CheckTenantRequest(tenant=name))


class Asker:
    """A page is still worth showing while another service is away, or has not yet heard of a node."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.missing: list[str] = []
        """The services that gave no answer."""

    async def ask(self, service: str, request: Message) -> Any:
        if service not in self.missing:
            try:
                with suppress(NotFoundError):
                    return await self.session.client.call(request)
            except UnavailableError:
                self.missing.append(service)
        return None

    async def ask_as_staff(self, service: str, request: Message) -> Any:
        """None for a tenant, who would be refused."""
        return await self.ask(service, request) if self.session.sees_fleet else None
