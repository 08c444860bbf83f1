"""Holds an allocation for as long as its workload runs, and gives it back whatever happens."""

import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from rackwise import Allocation, AlreadyExistsError, Client, Grant, Job, RackwiseError
from rackwise._sdk.waiting import wait
from rackwise.facts.annotations import LAUNCH
from rackwise.units import format_duration
from rackwise.v1.allocation_pb2 import (
    ALLOCATION_STATE_ACTIVE,
    ALLOCATION_STATE_PENDING,
    ALLOCATION_STATE_RELEASING,
    END_REASON_FORGOTTEN,
)
from rackwise_cli.launch.signals import Aside, leaving_in_order
from rackwise_cli.output import printable, warn

LEASE_SECONDS = 60
RESET_SECONDS = 120.0

_POLL_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Wanted:
    job: Job
    allowed_nodes: Sequence[str] = ()
    waits: bool = False
    wait_seconds: float | None = None


def say(text: str) -> None:
    """The workload has standard output to itself. A full disk or a closed terminal is no reason to end it."""
    with suppress(OSError):
        print(printable(f"rackwise: {text}"), file=sys.stderr, flush=True)


def unasked_time_limit(asked: Job, given: Job) -> list[str]:
    """A warning, if its pool or its tenant has given the job one."""
    if asked.HasField("max_duration") or not given.HasField("max_duration"):
        return []
    limit = format_duration(given.max_duration.ToTimedelta().total_seconds())
    return [f"{given.id} is stopped after {limit}, which is the time limit that its pool or its tenant gives it"]


def acquire(client: Client, wanted: Wanted) -> Allocation:
    """A signal leaves nothing queued or booked, even one that comes while the request is on its way."""
    # The same job again would be given the same allocation, and the first to end would take it from the other.
    wanted.job.annotations[LAUNCH] = secrets.token_hex(8)
    with leaving_in_order():
        booking = Aside(partial(_book, client, wanted))
        try:
            allocation = booking.result()
            for warning in unasked_time_limit(wanted.job, allocation.job):
                say(warning)
            if allocation.state == ALLOCATION_STATE_PENDING:
                say(f"{wanted.job.id} waits in the queue")
            return Aside(partial(wait, client, allocation)).result()
        except SystemExit:
            with suppress(RackwiseError):
                give_back(client, booking.result())
            raise


def _book(client: Client, wanted: Wanted) -> Allocation:
    try:
        if wanted.waits:
            return client.enqueue(wanted.job, allowed_nodes=wanted.allowed_nodes, timeout=wanted.wait_seconds)
        return client.allocate(wanted.job, allowed_nodes=wanted.allowed_nodes).allocation
    except AlreadyExistsError:
        raise AlreadyExistsError(
            f"a job named {wanted.job.id!r} is live already: end it, or use another name"
        ) from None


def run_held(client: Client, wanted: Wanted, work: Callable[[Grant], int]) -> int:
    """Returns the work's exit status. A job that asked for `requeue` is run again after an eviction."""
    with leaving_in_order():
        allocation = acquire(client, wanted)
        while True:
            grant, final = Grant(client, allocation), True
            outcome: int | RackwiseError
            with kept(client, grant):
                try:
                    outcome = work(grant)
                    final = False  # Only a job that was evicted is then queued again, whatever its status.
                except RackwiseError as error:  # An eviction can come before the workload has started.
                    outcome, final = error, not (wanted.job.requeue and _is_evicted(client, allocation))
                finally:
                    ended = give_back(client, allocation, final=final)
            if final or not (ended and ended.successor_id):
                if isinstance(outcome, RackwiseError):
                    raise outcome
                return outcome
            with released_on_failure(client, [ended.successor_id]):
                say(f"{wanted.job.id} waits in the queue again")
                allocation = Aside(partial(wait, client, ended.successor_id)).result()


def _is_evicted(client: Client, allocation: Allocation) -> bool:
    with suppress(RackwiseError):
        return Aside(partial(client.get_allocation, allocation)).result().HasField("eviction_deadline")
    return False


@contextmanager
def released_on_failure(client: Client, allocations: Sequence[Allocation | str]) -> Iterator[None]:
    try:
        with leaving_in_order():
            yield
    except BaseException:
        for allocation in allocations:
            give_back(client, allocation)
        raise


def give_back(client: Client, allocation: Allocation | str, *, final: bool = True) -> Allocation | None:
    """Waits for the reset, so that the next command finds the devices free."""
    return Aside(partial(_release, client, allocation, final=final)).result()


def _release(client: Client, allocation: Allocation | str, *, final: bool) -> Allocation | None:
    deadline = time.monotonic() + RESET_SECONDS
    try:
        now = client.release(allocation, final=final)
        while now and now.state == ALLOCATION_STATE_RELEASING:
            error = next(filter(None, (shard.reset_error for shard in now.shards)), "")
            if error or time.monotonic() > deadline:
                warn(printable(f"{now.id} has ended, and stays booked until it is reset: {error or 'it is slow'}"))
                break
            time.sleep(_POLL_SECONDS)
            now = client.get_allocation(now)
    except RackwiseError as error:
        warn(printable(f"cannot see the release through: {error.message}"))
        return None
    return now


@contextmanager
def kept(client: Client, grant: Grant) -> Iterator[None]:
    """Renews the grant and prints its alerts while the block runs, and then releases it."""

    def watch() -> None:
        # Renewals tell of an eviction too, but only after a part of its grace has gone.
        with suppress(RackwiseError, ValueError):
            alerts: Sequence[str] = ()
            for update in client.watch_allocations(allocation_id=grant.id):
                if not update.changes:
                    continue
                now = update.changes[-1].allocation
                for alert in now.alerts:
                    if alert not in alerts:
                        say(alert)
                alerts = now.alerts
                if now.state > ALLOCATION_STATE_ACTIVE and now.end_reason != END_REASON_FORGOTTEN:
                    grant.allocation = now
                    grant.should_stop.set()
                    return

    threading.Thread(target=watch, name="watch", daemon=True).start()
    grant.__enter__()
    try:
        yield
    finally:
        with suppress(RackwiseError):  # `give_back` has already said so.
            Aside(grant.release).result()
