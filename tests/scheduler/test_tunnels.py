"""The relay's joint between a caller's stream and a node's."""

import asyncio
from dataclasses import replace

import pytest

from rackwise import InvalidArgumentError, NotFoundError, PermissionDeniedError, UnavailableError
from rackwise.facts.workloads import MAX_PORT_PIECE_BYTES
from rackwise.runtime.access.callers import ADMIN, current_caller
from rackwise.v1.execute_pb2 import PortData
from rackwise_scheduler.relay import tunnels


async def sending(*pieces):
    for piece in pieces:
        yield piece
    await asyncio.Event().wait()


async def test_only_the_node_that_was_asked_takes_a_tunnel_up_and_only_once():
    with (all_tunnels := tunnels.Tunnels()).offered("n1") as (tunnel_id, _):
        current_caller.set(replace(ADMIN, nodes=frozenset({"n2"})))
        with pytest.raises(PermissionDeniedError):
            all_tunnels.take(tunnel_id)
        current_caller.set(replace(ADMIN, nodes=frozenset({"n1"})))
        assert all_tunnels.take(tunnel_id)
        with pytest.raises(NotFoundError):
            all_tunnels.take(tunnel_id)


async def test_a_piece_that_is_too_large_is_refused_after_those_before_it_have_passed():
    with (all_tunnels := tunnels.Tunnels()).offered("n1") as (tunnel_id, callers):
        at_node = all_tunnels.take(tunnel_id).carry(sending())
        at_caller = callers.carry(sending(PortData(data=b"a"), PortData(data=bytes(MAX_PORT_PIECE_BYTES + 1))))
        first, refusal = await asyncio.gather(anext(at_node), anext(at_caller), return_exceptions=True)
        assert (first.data, type(refusal)) == (b"a", InvalidArgumentError)
        with pytest.raises(UnavailableError, match="reset it"):
            await anext(at_node)


async def test_a_caller_does_not_wait_for_ever_on_a_node_that_never_dials(monkeypatch):
    monkeypatch.setattr(tunnels, "DIAL_SECONDS", 0)
    with tunnels.Tunnels().offered("n1") as (_, callers), pytest.raises(UnavailableError, match="did not take"):
        await anext(callers.carry(sending()))
