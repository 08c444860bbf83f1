"""Writes histories for the checker's own tests."""

from rackwise.v1 import allocation_pb2 as pb
from rackwise.v1 import attestation_pb2, device_pb2, inventory_pb2
from rackwise.v1.capacity_pb2 import OwnerLoadChange
from rackwise.v1.device_pb2 import Device
from rackwise.v1.facility_pb2 import FacilityChange
from rackwise.v1.job_pb2 import SHARING_MODE_EXCLUSIVE, SHARING_MODE_MPS, Job
from rackwise.v1.maintenance_pb2 import OfflineMarkChange
from rackwise.v1.mig_pb2 import MigLayoutChange
from rackwise.v1.pool_pb2 import PoolChange
from rackwise.v1.reservation_pb2 import ReservationChange
from rackwise.v1.scheduler_pb2 import PowerAlarmChange
from rackwise.v1.tenant_pb2 import TenantChange
from tests.checker import History, check

NOW = {"seconds": 1000}
RACK = {"site": "fra", "rack": "r1", "pdu": "p1,p2"}


class Story:
    """Writes a history. It begins with the node n, whose cards a and b have 1000 MiB and draw 300 W."""

    def __init__(self):
        self.history = History()
        self.report()

    def report(self, card=None, **node):
        sound = {
            "model": "NVIDIA A100-40GB",
            "grantable_memory_mib": 1000,
            "power_limit_watts": 300,
            "supports_mps": True,
            "supports_time_slicing": True,
            "health": device_pb2.HEALTH_HEALTHY,
            "state": device_pb2.DEVICE_STATE_PRESENT,
        }
        host = {"name": "n", "cpu_milli": 4000, "host_memory_mib": 64, "idle_watts": 100, "labels": RACK}
        host |= {"state": inventory_pb2.NODE_STATE_READY}
        host |= {"devices": [Device(uuid="a", **sound | (card or {})), Device(uuid="b", **sound)]}
        self.history.nodes.append(inventory_pb2.NodeChange(event=_next(self.history.nodes), node=host | node))

    def budget(self, domain, cap_watts, margin_percent=0, removed=False):
        self.fact(removed, budget={"domain": domain, "cap_watts": cap_watts, "margin_percent": margin_percent})

    def fact(self, removed=False, **fact):
        self.history.facility.append(FacilityChange(event=_next(self.history.facility, removed), fact=fact))

    def alarm(self, domain, used_watts, limit_watts, removed=False):
        alarm = {"domain": domain, "used_watts": used_watts, "limit_watts": limit_watts}
        self.history.alarms.append(PowerAlarmChange(event=self._scheduler_event(removed), alarm=alarm))

    def verdict(self, verdict, expires):
        fields = {"device_uuid": "a", "verdict": verdict, "expire_time": {"seconds": expires}}
        self.history.verdicts.append(attestation_pb2.VerdictChange(event=_next(self.history.verdicts), verdict=fields))

    def mark(self, removed=False, **target):
        event = self._scheduler_event(removed)
        self.history.marks.append(OfflineMarkChange(event=event, mark=target))

    def pool(self, name="default", removed=False, **terms):
        self.history.pools.append(PoolChange(event=self._scheduler_event(removed), pool={"name": name, **terms}))

    def tenant(self, **terms):
        self.history.tenants.append(TenantChange(event=self._scheduler_event(), tenant={"name": "t", **terms}))

    def reservation(self, tenant, start, end, **fields):
        times = {"start_time": {"seconds": start}, "end_time": {"seconds": end}}
        reservation = {"id": "r", "tenant": tenant, "device_uuids": ["a"], **times, **fields}
        self.history.reservations.append(ReservationChange(event=self._scheduler_event(), reservation=reservation))

    def owner_load(self, load):
        owner_load = {"pool": "default", "load": load}
        self.history.owner_loads.append(OwnerLoadChange(event=self._scheduler_event(), owner_load=owner_load))

    def layout(self, profile, starts, removed=False):
        layout = {"device_uuid": "a", "profile": profile, "starts": starts}
        self.history.layouts.append(MigLayoutChange(event=self._scheduler_event(removed), layout=layout))

    def grant(self, name, uuids="a", *, share=None, adopted=False, power=None, host_watts=0, **asked):
        """Returns the recorded allocation, which can still be doctored."""
        compute, memory = share or (1000, 1000)
        mode = SHARING_MODE_MPS if share else SHARING_MODE_EXCLUSIVE
        sharing = {"mode": mode, "compute_milli": compute, "memory_mib": memory}
        job = Job(**{"id": name, "tenant": "t", "gpus": len(uuids), "sharing": sharing if share else None} | asked)
        shard = pb.Shard(node="n", cpu_milli=job.cpu_milli, host_memory_mib=job.host_memory_mib)
        shard.state = pb.SHARD_STATE_BOOKED
        power = {"power_watts": 300, "power_basis": pb.POWER_BASIS_DERIVED} if power is None else power
        shard.devices.extend(
            pb.DeviceGrant(uuid=uuid, request="gpu", counted_milli=memory, **sharing, **power) for uuid in uuids
        )
        shard.host_watts, shard.power_watts = host_watts, host_watts + sum(each.power_watts for each in shard.devices)
        basis = pb.DecisionBasis(
            inventory_revision=len(self.history.nodes),
            facility_revision=len(self.history.facility),
            attestation_revision=len(self.history.verdicts),
        )
        allocation = pb.Allocation(job=job, shards=[shard], basis=basis, adopted=adopted, grant_time=NOW)
        allocation.id, allocation.state = f"id{len(self.history.allocations)}", pb.ALLOCATION_STATE_ACTIVE
        return self._record(allocation)

    def move(self, allocation, state, shard_state, reason=pb.END_REASON_RELEASED):
        moved = self._record(allocation)
        moved.state = pb.AllocationState.Value(f"ALLOCATION_STATE_{state}")
        moved.shards[0].state = pb.ShardState.Value(f"SHARD_STATE_{shard_state}")
        moved.end_reason = pb.END_REASON_UNSPECIFIED if state == "ACTIVE" else reason
        return moved

    def is_sound(self):
        return check(self.history) == []

    def violation(self):
        (only,) = check(self.history)
        return only

    def _scheduler_event(self, removed=False):
        return _next(self.history.of_scheduler(), removed)

    def _record(self, allocation):
        event = self._scheduler_event()
        self.history.allocations.append(pb.AllocationChange(event=event, allocation=allocation))
        return self.history.allocations[-1].allocation


def _next(changes, removed=False):
    return {"revision": len(changes) + 1, "removed": removed}
