"""Prepares the shard that was booked for a ResourceClaim, and keeps its CDI spec for as long as it is booked.

A kubelet restarts a container without asking again. So the spec goes before the job's processes are killed,
and the container then fails to start instead of reaching cards that are no longer its own.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import psutil

from rackwise.errors import FailedPreconditionError, NotFoundError, invalid_field
from rackwise.facts.kubernetes import CLAIM, device_name
from rackwise.facts.names import quoted
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise_node.agent.agent import Agent
from rackwise_node.backends.handover import Needs
from rackwise_node.containers import cdi
from rackwise_node.drivers.kubelet.wire.dra_pb2 import Device
from rackwise_node.runner.driver import Driver
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.shard import Shard, Workload
from rackwise_node.settings import NodeSettings

KIND = "rackwise.io/claim"

_UID = re.compile(r"[A-Za-z0-9-]{1,63}")
_SPEC_PREFIX = "rackwise.io-claim"
_ASSIGNMENT_SECONDS = 2.0


class ResourceClaims(Driver):
    """Prepares Kubernetes' resource claims for the kubelet."""

    def __init__(self, agents: Mapping[str, Agent], settings: NodeSettings) -> None:
        self._agents, self._settings = agents, settings
        names = (path.stem.split("_") for path in settings.cdi_folder.glob(f"{_SPEC_PREFIX}_*_*.json"))
        # The specs are the only record: by allocation, the claim that it has one for.
        self._prepared = {allocation_id: uid for _, uid, allocation_id, *_ in names}

    async def prepare(self, uid: str) -> list[Device]:
        _check_uid(uid)
        agent, assigned = await self._booked_for(uid)
        allocation_id = assigned.allocation_id
        # Asked again, it needs no control plane, and is not refused to a pod that is being evicted.
        if not _is_of_this_boot(self._spec_path(uid, allocation_id)):
            async with agent.runners.starting(allocation_id, Workload(Kind.CDI)) as (_, prepared):
                needs = self._seen_from_host(cdi.needs_of([prepared], self._settings.driver_root))
                cdi.write_spec(self._spec_path(uid, allocation_id), cdi.plain_spec(KIND, allocation_id, needs))
                self._prepared[allocation_id] = uid
        devices = [
            Device(pool_name=agent.machine.name, device_name=device_name(each.uuid)) for each in assigned.shard.devices
        ]
        # The variables list all the cards, so one CDI device holds them all.
        devices[0].cdi_device_ids.append(f"{KIND}={allocation_id}")
        return devices

    def unprepare(self, uid: str) -> None:
        """Releases nothing: the pod's status shows its end only later, and until then it would pass for evicted."""
        _check_uid(uid)
        for allocation_id in [key for key, each in self._prepared.items() if each == uid]:
            try:
                self._remove_spec(allocation_id)
            except OSError as error:
                raise FailedPreconditionError(f"cannot remove {error.filename}: {error.strerror}") from None

    def recover(self, node: str) -> Iterable[str]:
        """A spec does not name its node, so those of simulated nodes are known from the journal alone."""
        return list(self._prepared) if len(self._agents) == 1 else ()

    def withdraw(self, shard: Shard, reason: str) -> None:
        if shard.id in self._prepared:
            self._remove_spec(shard.id)

    async def _booked_for(self, uid: str) -> tuple[Agent, AssignedShard]:
        if len(self._agents) == 1:  # The kubelet can hear of a pod before this service hears of its shard.
            (only,) = self._agents.values()
            await only.holdings.pulse.until(lambda: self._shards_naming(uid), _ASSIGNMENT_SECONDS)
        naming = self._shards_naming(uid)
        if known := next((each for each in naming if each[1].allocation_id in self._prepared), None):
            return known
        # Any tenant's user can write the annotation, and would get its devices and variables into another's pod.
        booked = [
            (agent, assigned)
            for agent, assigned in naming
            if not (await agent.runners.allocation(assigned.allocation_id)).asked_by_tenant
        ]
        if not booked:
            raise NotFoundError("Rackwise has booked nothing on this node for the claim, or its allocation has ended")
        if len(booked) > 1:  # A kubelet does not name the pod. It asks again, and the unbound pod's booking times out.
            ids = " and ".join(sorted(assigned.allocation_id for _, assigned in booked))
            raise FailedPreconditionError(f"the claim has the allocations {ids}, and must wait until one is left")
        return booked[0]

    def _shards_naming(self, uid: str) -> list[tuple[Agent, AssignedShard]]:
        return [
            (agent, each)
            for agent in self._agents.values()
            for each in agent.holdings.assignment.shards
            if each.job.annotations.get(CLAIM) == uid
            and each.shard.devices
            and agent.holdings.is_running(each.allocation_id)
        ]

    def _seen_from_host(self, needs: Needs) -> Needs:
        own, hosts = self._settings.driver_root, self._settings.kubelet_driver_root

        def moved(path: str) -> str:
            return str(hosts / Path(path).relative_to(own)) if hosts and Path(path).is_relative_to(own) else path

        return Needs(
            needs.environment,
            tuple(replace(each, host_path=moved(each.host_path)) for each in needs.device_nodes),
            tuple(replace(each, host_path=moved(each.host_path)) for each in needs.mounts),
        )

    def _remove_spec(self, allocation_id: str) -> None:
        self._spec_path(self._prepared[allocation_id], allocation_id).unlink(missing_ok=True)
        del self._prepared[allocation_id]

    def _spec_path(self, uid: str, allocation_id: str) -> Path:
        return self._settings.cdi_folder / f"{_SPEC_PREFIX}_{uid}_{allocation_id}.json"


def _is_of_this_boot(spec: Path) -> bool:
    """A reboot undoes MIG instances and MPS daemons, and a folder of specs can outlast one."""
    try:
        return spec.stat().st_mtime >= psutil.boot_time()
    except OSError:
        return False


def _check_uid(uid: str) -> None:
    if not _UID.fullmatch(uid):
        raise invalid_field("the claim's uid", f"is {quoted(uid)}, but must have 1 to 63 letters, digits and -")
