"""Runs a call's steps in slices, and answers once all that the answer rests on is durable."""

from typing import TypeVar

from rackwise.errors import UnavailableError
from rackwise.runtime.access.callers import caller_account
from rackwise.runtime.timing.slices import Steps
from rackwise_scheduler.state.state import State

T = TypeVar("T")


async def durably(state: State, steps: Steps[T], tenant: str = "") -> T:
    """`tenant` is the one that an operator's call is made for."""
    rollbacks = state.commits.rollbacks
    try:
        return await state.slices.run(caller_account(tenant), steps)
    finally:
        await settled_since(state, rollbacks)


async def settled_since(state: State, rollbacks: int) -> None:
    """A commit may have failed during a pause, and taken back what the call had done before that."""
    has_failed = state.commits.rollbacks != rollbacks
    await state.commits.settled()
    if has_failed:
        raise UnavailableError("a change could not be stored while the call ran: repeat it", reason="STORE_FAILED")
