"""Keeps a command from sending part of a tenant, pool or budget to a server that would take it for the whole."""

from contextlib import suppress
from typing import Any

from google.protobuf.message import Message

from rackwise import Client, PermissionDeniedError, UnimplementedError

_OF_SCHEDULER = frozenset({"ApplyTenantsRequest", "SetTenantUserRequest", "ApplyPoolsRequest"})
_OF_FACILITY = "ApplyBudgetsRequest"


class CarefulClient(Client):
    """A command's client. Version 0.1.0 resets the fields that a change leaves out, and ignores some dry runs."""

    def call(self, request: Message) -> Any:
        if (probe := _newer_call_beside(request)) is not None:
            try:
                with suppress(PermissionDeniedError):  # A server that refuses the call has it.
                    super().call(probe)
            except UnimplementedError as error:
                raise UnimplementedError(
                    f"{error.message} Version 0.1.0 would reset what this command leaves out, so nothing was sent"
                ) from None
        return super().call(request)


def _newer_call_beside(request: Message) -> Message | None:
    """A cheap read that the same service has had for as long as it has kept the fields that are left out."""
    if request.DESCRIPTOR.name in _OF_SCHEDULER:
        from rackwise.v1.submission_pb2 import ListJobsRequest

        return ListJobsRequest(page_size=1)
    if request.DESCRIPTOR.name == _OF_FACILITY:
        from rackwise.v1.facility_pb2 import ListCurtailmentsRequest

        return ListCurtailmentsRequest(page_size=1)
    return None
