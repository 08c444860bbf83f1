"""What a name on the command line stands for, and who holds it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from rackwise import Allocation, Client, NotFoundError, RackwiseError
from rackwise.errors import missing
from rackwise.facts.names import NAME_PATTERN, nearest
from rackwise.v1.allocation_pb2 import SHARD_STATE_FREED
from rackwise.v1.inventory_pb2 import ListNodesRequest

_ALLOCATION_ID = re.compile(r"a[0-9a-f]{9}-[0-9a-f]{8}")
_NODES_FOR_A_GUESS = 100
TENANT_AND_JOB = re.compile(f"({NAME_PATTERN})/(.+)")


def find_job(client: Client, name: str, tenant: str, *, prefer_own: bool = False) -> Allocation:
    """A job's own id may look like either of the other forms, and then `--tenant` says that it is one."""
    if _ALLOCATION_ID.fullmatch(name):
        with suppress(NotFoundError):
            return client.get_allocation(name)
    try:
        return _by_id(client, name, tenant, prefer_own)
    except NotFoundError:
        if tenant or not (parts := TENANT_AND_JOB.fullmatch(name)):
            raise
    return _by_id(client, parts[2], parts[1], prefer_own)


def _by_id(client: Client, job_id: str, tenant: str, prefer_own: bool) -> Allocation:
    try:
        return client.find_allocation(job_id, tenant=tenant, prefer_own=prefer_own)
    except NotFoundError as error:
        raise missing("job", error.message) from None


def is_device(client: Client, name: str) -> bool:
    try:
        client.get_device(name)
    except NotFoundError:
        return False
    return True


def label_warnings(client: Client, preferred: Iterable[str] | None) -> Iterator[str]:
    """A preference never refuses a job, so a mistyped key would only cost it its closeness."""
    for key in preferred or ():
        with suppress(RackwiseError):  # The job's own call then says what is wrong.
            if not client.call(ListNodesRequest(selector=key, page_size=1)).nodes:
                known = {each for node in islice(client.list_nodes(), _NODES_FOR_A_GUESS) for each in node.labels}
                yield f"no node has the label {key}, so --prefer-within {key} does nothing{nearest(key, known)}"


def holders_by_device(client: Client, node: str = "") -> dict[str, list[str]]:
    holders = defaultdict(list)
    for allocation in client.list_allocations(node=node):
        for shard in allocation.shards:
            for device in shard.devices if shard.state != SHARD_STATE_FREED else ():
                holders[device.uuid].append(f"{allocation.job.tenant}/{allocation.job.id}")
    return holders
