"""The operations on pools and fixed MIG layouts."""

import secrets
from collections.abc import Iterable

from rackwise._sdk.shapes import Call, Listing, as_list, whole_response
from rackwise.v1 import mig_pb2, pool_pb2
from rackwise.v1.patch_pb2 import FieldReset


def apply_pools(
    pools: Iterable[pool_pb2.Pool],
    *,
    remove: str | Iterable[str] = (),
    prune: bool = False,
    validate_only: bool = False,
    resets: Iterable[FieldReset] = (),
    release: str | Iterable[str] = (),
) -> Call[pool_pb2.ApplyPoolsResponse]:
    """Sets the fields that the pools give, all or nothing. `resets` puts others back to their defaults.

    `remove` names pools to remove. `prune` removes all the others, and resets every field that is not given
    but `tenant`, `users` and `max_duration`.
    `release` names the restricted pools, or their nodes or devices, whose cards may go to a more open pool.
    """
    request = pool_pb2.ApplyPoolsRequest(
        pools=pools,
        removed_names=as_list(remove),
        prune=prune,
        validate_only=validate_only,
        resets=resets,
        released=as_list(release),
    )
    return Call(request, whole_response)


def list_pools() -> Listing[pool_pb2.PoolStatus]:
    """By name, with their counts."""
    return Listing(pool_pb2.ListPoolsRequest(), lambda response: response.pools)


def partition_device(uuid: str, profile: str) -> Call[mig_pb2.MigLayout]:
    """Fixes an idle card's layout at as many instances of one profile, or tier, as fit."""
    request = mig_pb2.PartitionDeviceRequest(device_uuid=uuid, profile=profile, request_id=secrets.token_hex(12))
    return Call(request, lambda response: response.layout)


def reset_partition(uuid: str) -> Call[mig_pb2.ResetPartitionResponse]:
    """Returns a card to being laid out on demand."""
    return Call(mig_pb2.ResetPartitionRequest(device_uuid=uuid), whole_response)


def list_mig_cards(*, node: str = "") -> Listing[mig_pb2.MigCard]:
    """The cards that have MIG, with their slots."""
    return Listing(mig_pb2.ListMigCardsRequest(node=node), lambda response: response.cards)
