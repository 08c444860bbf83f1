"""Turns a watch into its RPC's responses, each of which has a position and changes."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeVar

from rackwise.runtime.access.callers import caller_tenant
from rackwise.v1.event_pb2 import Event, WatchPosition

R = TypeVar("R")


async def responses(
    response: Callable[..., R], field: str, watch: AsyncGenerator[tuple[WatchPosition, list[tuple[Event | None, Any]]]]
) -> AsyncGenerator[R]:
    """`field` holds a change's resource. A tenant's caller learns who acted only if that was one of its own."""
    tenant = caller_tenant()
    async for position, changes in watch:
        for event, _ in changes if tenant else ():
            if event is not None and not event.actor.startswith(f"{tenant}/"):
                event.actor = event.traceparent = ""
        yield response(position=position, changes=[{"event": event, field: each} for event, each in changes])
