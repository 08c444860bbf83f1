"""The variables that confine a process to its shard."""

from collections.abc import Mapping

from rackwise.launchers import ALLOCATION_VARIABLE
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.job_pb2 import OPTIMIZATION_PERFORMANCE, SHARING_MODE_MPS
from rackwise_node.backends.amd.visibility import runtime_name
from rackwise_node.hardware.card_modes import Access
from rackwise_node.processes.marks import DEVICES_VARIABLE


def environment_of(
    assigned: AssignedShard, vendor_of: Mapping[str, str], access: Access | None = None
) -> dict[str, str]:
    """Devices go by stable id, since indexes change. An empty list hides all of that vendor's cards."""
    grants, access = list(assigned.shard.devices), access or Access()
    if access.mps:  # In its daemon's order, so that a memory limit's index means the same card to both.
        grants.sort(key=lambda grant: grant.uuid)
    ids = [access.mig_devices.get((grant.uuid, (grant.mig_profile, grant.mig_start)), grant.uuid) for grant in grants]
    nvidia = [grant for grant in grants if vendor_of[grant.uuid] == "nvidia"]
    amd = [runtime_name(grant.uuid) for grant in grants if vendor_of[grant.uuid] == "amd"]
    environment = {
        ALLOCATION_VARIABLE: assigned.allocation_id,
        DEVICES_VARIABLE: ",".join(ids),
        "SPT_NOENV": "1",  # Keeps setproctitle, which Ray and vLLM call, from overwriting the mark.
    }
    if not amd:  # HIP reads CUDA's list too, and would find none of its cards there.
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(
            name for name, grant in zip(ids, grants, strict=True) if grant in nvidia
        )
    if "amd" in vendor_of.values() and all(amd):
        environment["ROCR_VISIBLE_DEVICES"] = ",".join(amd)
    if shares := [(index, grant) for index, grant in enumerate(nvidia) if grant.mode == SHARING_MODE_MPS]:
        if access.mps:
            environment["CUDA_MPS_PIPE_DIRECTORY"] = str(access.mps.pipe)
        # A virtual GPU bursts into whatever compute is idle.
        if millis := [grant.compute_milli for _, grant in shares if grant.optimization != OPTIMIZATION_PERFORMANCE]:
            environment["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = f"{min(millis) / 10:g}"
        if limits := [f"{index}={grant.memory_mib}M" for index, grant in shares if grant.memory_mib]:
            environment["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = ",".join(limits)
    return environment
