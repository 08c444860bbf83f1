"""The operations on verdicts, chips and proofs of pools."""

from collections.abc import Iterable

from rackwise._sdk.shapes import Call, Listing, as_list, whole_response
from rackwise.v1 import attestation_pb2 as pb


def renew_verdicts(
    *, nodes: str | Iterable[str] = (), uuids: str | Iterable[str] = (), discard: bool = False
) -> Call[pb.RenewVerdictsResponse]:
    """Asks for new proofs now. With `discard`, the old results stop counting at once."""
    request = pb.RenewVerdictsRequest(nodes=as_list(nodes), device_uuids=as_list(uuids), discard=discard)
    return Call(request, whole_response)


def list_chips() -> Listing[pb.Chip]:
    """The chips that have given hardware evidence."""
    return Listing(pb.ListChipsRequest(), lambda response: response.chips)


def forget_chip(chip_or_device: str) -> Call[pb.ForgetChipResponse]:
    """Lets a chip answer for another device, or its device have another chip."""
    return Call(pb.ForgetChipRequest(id=chip_or_device), whole_response)


def prove_pool(pool: str = "", *, challenge: str = "") -> Call[pb.PoolProof]:
    """A snapshot of the pool's reserved, used and available capacity, proved with the shared key."""
    return Call(pb.ProvePoolRequest(pool=pool, challenge=challenge), lambda response: response.proof)


def verify_pool_proof(proof: pb.PoolProof) -> Call[pb.VerifyPoolProofResponse]:
    return Call(pb.VerifyPoolProofRequest(proof=proof), whole_response)
