"""Sets the budgets, pools, tenants, prices and sign-in of the file that `up --simulate` runs."""

import hashlib
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import Message

from rackwise import AsyncClient, FailedPreconditionError
from rackwise.runtime.messages import copy_of
from rackwise.runtime.store.copying import lineage
from rackwise.v1.facility_pb2 import AcknowledgeFacilityRequest
from rackwise.v1.journal_pb2 import GetJournalRequest
from rackwise.v1.sign_in_pb2 import ApplySignInSettingsRequest
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest
from rackwise_cli.files.fleet_sign_in import locating
from rackwise_cli.output import warn
from rackwise_server.suite.settings import SuiteSettings
from rackwise_server.suite.simulation import Simulation

RECORD_FILES = {
    part: f"simulated-{part}.sha256" for part in ("budgets", "pools", "tenants", "prices", "provider", "groups")
}
"""A backup holds them, or the first start after a restore would set the file again."""


class _Record(NamedTuple):
    """The digest of one part of the file, and where it is kept once that part is set."""

    path: Path
    digest: str


class SimulatedTerms:
    """Sets each part only if it or its service's store is new, so that a restart does not undo `rackwise apply`."""

    def __init__(self, client: AsyncClient, simulation: Simulation, settings: SuiteSettings) -> None:
        self._client, self._simulation, self._settings, self._file = client, simulation, settings, simulation.file
        self._postponed: _Record | None = None

    async def set_changed(self) -> None:
        client, simulation, file = self._client, self._simulation, self._file
        warn(*simulation.warnings)
        facility_id = (await client.call(AcknowledgeFacilityRequest())).latest.store_id
        if budgets := self._changed("budgets", simulation.budgets, facility_id):
            await client.call(simulation.budgets_request())
            _keep(budgets)
        prices = file.prices_request()
        if file.pools or file.tenants or prices is not None:
            async with aclosing(client.watch_allocations(job_id="-")) as updates:
                scheduler_id = (await anext(updates)).position.store_id
            with file.locating():
                await self._set_tenancy(scheduler_id)
                if prices is not None and (record := self._changed("prices", [prices], scheduler_id)):
                    await client.call(prices)
                    _keep(record)
        if (sign_in := file.sign_in_request()) is not None:
            await self._set_sign_in(sign_in)

    async def set_postponed(self) -> None:
        """Sets the guarantees for which the pools had no cards until the nodes joined."""
        if self._postponed:
            await self._client.call(self._file.tenants_request())
            _keep(self._postponed)

    async def _set_tenancy(self, store_id: str) -> None:
        """In one call, since a pool can name a new tenant and a tenant a new pool."""
        file = self._file
        tenants = self._changed("tenants", file.tenants, store_id) if file.tenants else None
        pools = self._changed("pools", file.pools, store_id) if file.pools else None
        if not (tenants or pools):
            return
        request = file.tenants_request() if tenants else ApplyTenantsRequest()
        if pools:
            request.pools.CopyFrom(file.pools_request())
        try:
            await self._client.call(request)
        except FailedPreconditionError as error:
            if error.reason != "GUARANTEES_EXCEED_POOL" or tenants is None:
                raise
            tenants.path.unlink(missing_ok=True)  # If this start fails, the next sets them, even from the earlier file.
            await self._client.call(_without_guarantees(request))
            self._postponed, tenants = tenants, None
        _keep(tenants, pools)

    async def _set_sign_in(self, request: ApplySignInSettingsRequest) -> None:
        if self._settings.insecure:
            warn("with --insecure nobody signs in, so the file's sign_in is not set")
            return
        store_id = (await self._client.call(GetJournalRequest(journal="credentials"))).latest.store_id
        # Apart, so that neither a new tenant nor a new secret brings back a group that an admin has unmapped.
        of_provider = copy_of(request)
        of_provider.ClearField("mappings")
        of_provider.ClearField("planned_tenants")
        provider = self._changed("provider", [of_provider], store_id)
        groups = self._changed("groups", request.mappings, store_id)
        if provider or groups:
            changed = of_provider if provider else ApplySignInSettingsRequest()
            if groups:
                changed.MergeFrom(
                    ApplySignInSettingsRequest(mappings=request.mappings, planned_tenants=request.planned_tenants)
                )
            with locating(changed, self._file.document):
                warn(*(await self._client.call(changed)).warnings)
            _keep(provider, groups)

    def _changed(self, part: str, messages: Sequence[Message], store_id: str) -> _Record | None:
        parts = [lineage(store_id).encode(), *(message.SerializeToString(deterministic=True) for message in messages)]
        path, digest = self._settings.state / RECORD_FILES[part], hashlib.sha256(b"\n".join(parts)).hexdigest()
        return None if path.exists() and path.read_text() == digest else _Record(path, digest)


def _keep(*records: _Record | None) -> None:
    for record in filter(None, records):
        record.path.write_text(record.digest)


def _without_guarantees(request: ApplyTenantsRequest) -> ApplyTenantsRequest:
    """It also lifts the stored ones that they replace, which may not fit the pools as the file now has them."""
    bare = copy_of(request)
    for tenant in bare.tenants:
        for guarantee in tenant.guarantees:
            bare.resets.add(name=tenant.name, path=["guarantees", guarantee.name])
        tenant.ClearField("guarantees")
    return bare
