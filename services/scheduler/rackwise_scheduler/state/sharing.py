"""Keeps the fleet's pools, their last members and the fixed MIG layouts in step with the stored ones."""

from collections.abc import Iterable

from rackwise.errors import NotFoundError, missing
from rackwise.facts.names import nearest
from rackwise.v1.mig_pb2 import MigLayout
from rackwise.v1.pool_pb2 import Pool, PoolMembers
from rackwise_scheduler.planner import DEFAULT_POOL, PoolFacts, Pools, Updates
from rackwise_scheduler.spec.pool_terms import is_open_to, pool_facts, read_pool
from rackwise_scheduler.state.records import Records
from rackwise_scheduler.store.tables import Store

_UNSET_DEFAULT = read_pool("pool", Pool(name=DEFAULT_POOL))


class Sharing:
    """The pools, the devices that were last in restricted ones, and the fixed MIG layouts."""

    def __init__(self, planner: Updates, store: Store) -> None:
        self.pools = Records(store.journal, store.pools)
        self.layouts = Records(store.journal, store.layouts)
        self.members = Records(store.journal, store.members)
        self.members_key_of: dict[str, str] = {}
        """By device, the record that has it."""
        self._planner = planner
        self._facts: dict[str, PoolFacts] = {}
        self._pools_changed = False
        self.pools.observe(self._apply_pool)
        self.layouts.observe(self._apply_layout)
        self.members.observe(self._apply_members)

    def all_pools(self) -> dict[str, Pool]:
        return {DEFAULT_POOL: _UNSET_DEFAULT, **self.pools.latest}

    def pool(self, name: str) -> Pool:
        """Also brings the fleet up to date, which is put off so that a call that sets many pools does it once."""
        if self._pools_changed:
            self._pools_changed = False
            self._planner.set_pools(Pools(tuple(self._facts.values())))
        if name != DEFAULT_POOL and name not in self.pools.latest:
            raise _no_pool(name, self.all_pools())
        return self.pools.latest.get(name, _UNSET_DEFAULT)

    def visible_pools(self, tenant: str) -> dict[str, Pool]:
        """To a tenant's caller, another's private pool does not exist. With no tenant, all do."""
        return {name: pool for name, pool in self.all_pools().items() if not tenant or is_open_to(pool, tenant)}

    def require_visible(self, name: str, tenant: str) -> None:
        pool = self.pools.latest.get(name)
        if tenant and name != DEFAULT_POOL and (pool is None or not is_open_to(pool, tenant)):
            raise _no_pool(name, self.visible_pools(tenant))

    def _apply_pool(self, before: Pool | None, after: Pool | None) -> None:
        if after is not None:
            self._facts[after.name] = pool_facts(after)
        elif before is not None:
            del self._facts[before.name]
        self._pools_changed = True

    def _apply_members(self, before: PoolMembers | None, after: PoolMembers | None) -> None:
        for uuid in before.device_uuids if before else ():
            del self.members_key_of[uuid]
            self._planner.set_last_pool(uuid, None)
        if after is not None:
            for uuid in after.device_uuids:
                self.members_key_of[uuid] = self.members.key_of(after)
                self._planner.set_last_pool(uuid, after.pool)

    def _apply_layout(self, before: MigLayout | None, after: MigLayout | None) -> None:
        if layout := after or before:
            self._planner.set_fixed_profile(layout.device_uuid, after.profile if after else None)


def _no_pool(name: str, known: Iterable[str]) -> NotFoundError:
    return missing("pool", f"there is no pool {name}{nearest(name, known)}", field="job.pool")
