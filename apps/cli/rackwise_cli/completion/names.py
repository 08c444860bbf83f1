"""The live names that complete a value, by the word that stands for it in the help."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

from rackwise import Client, RackwiseError
from rackwise._sdk.contexts import read_contexts
from rackwise.limits import MAX_PAGE_SIZE
from rackwise_cli.connection import ConnectionOptions, connect

T = TypeVar("T")
CALL_SECONDS = 0.7
_RECENT = timedelta(days=1)
_MOST = 2 * MAX_PAGE_SIZE


def names_for(metavar: str, typed: Mapping[str, Any]) -> list[str]:
    """`typed` has the options of the line so far. The first call that fails ends the search."""
    kinds, found = metavar.split("|"), set[str]()
    with suppress(RackwiseError):
        if "CONTEXT" in kinds:
            return sorted(read_contexts().by_name)
        if sources := [_SOURCES[kind] for kind in kinds if kind in _SOURCES]:
            server = ConnectionOptions.among(typed)
            with connect(server, typed.get("socket"), timeout_seconds=CALL_SECONDS, retry_seconds=0) as client:
                for source in sources:
                    found.update(source(client, typed.get("tenant") or ""))
    return sorted(found)


def _some(listing: Iterable[T]) -> Iterator[T]:
    return islice(listing, _MOST)


def _jobs(client: Client, tenant: str) -> Iterator[str]:
    own = tenant or client.who_am_i().tenant or "default"

    def named(owner: str, *names: str) -> list[str]:
        return [name if owner == own else f"{owner}/{name}" for name in names]

    for allocation in _some(client.list_allocations(tenant=tenant)):
        yield from named(allocation.job.tenant, allocation.job.id)
    for since in (None, datetime.now(UTC) - _RECENT):  # The live ones first, which many ended ones would crowd out.
        for job in _some(client.list_jobs(tenant=tenant, since=since)):
            yield from named(job.tenant, job.name, job.id)


def _models(client: Client, _tenant: str) -> Iterator[str]:
    """A job can name a model by one of its words."""
    for model in {device.model for device in _some(client.list_devices())}:
        yield next((word for word in model.split() if any(map(str.isdigit, word))), model)


def _domains(client: Client, _tenant: str) -> Iterator[str]:
    return (domain.name for domain in _some(client.list_domains()))


_SOURCES: dict[str, Callable[[Client, str], Iterable[str]]] = {
    "JOB": _jobs,
    "MODEL": _models,
    "DOMAIN": _domains,
    "PDU": lambda client, tenant: (name for name in _domains(client, tenant) if name.startswith("pdu:")),
    "NODE": lambda client, _: (node.name for node in _some(client.list_nodes())),
    "UUID": lambda client, _: (device.uuid for device in _some(client.list_devices())),
    "POOL": lambda client, _: (each.pool.name for each in _some(client.list_pools())),
    "TENANT": lambda client, _: (each.tenant.name for each in _some(client.list_tenants())),
    "RESERVATION": lambda client, tenant: (each.id for each in _some(client.list_reservations(tenant=tenant))),
    "ACCELERATOR": lambda client, _: (each.name for each in _some(client.list_accelerators())),
}
