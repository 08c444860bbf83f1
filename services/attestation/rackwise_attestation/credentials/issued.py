"""Pure rule: which tokens end with the credentials that made them."""

from collections.abc import Collection, Iterable, Mapping

from rackwise.v1 import credential_pb2 as pb


def issued_by(
    makers: Collection[pb.Credential], credentials: Iterable[pb.Credential], spared_id: str, holder: str = ""
) -> list[pb.Credential]:
    """The tokens that the makers made, those that these made, and so on.

    A certificate is its host's own once it has joined, so revoking an operator takes no node out of the fleet. The
    caller's token is spared, so that a new admin can revoke the one that made it. A `holder` is revoked as a whole,
    so the tokens that it made with its earlier credentials end too.
    """
    made_by: dict[str, list[pb.Credential]] = {}
    seen, found = {each.id for each in makers}, []
    for each in credentials:
        if each.kind not in (pb.CREDENTIAL_KIND_CERTIFICATE, pb.CREDENTIAL_KIND_SIGN_IN) and each.id != spared_id:
            # Without its maker's id, a token may have come from any credential of that holder.
            made_by.setdefault(each.creator_id or f"holder {each.creator}", []).append(each)
            if holder and each.creator == holder and each.id not in seen:
                seen.add(each.id)
                found.append(each)
    left = [*makers, *found]
    while left:
        maker = left.pop()
        made_ns = maker.create_time.ToNanoseconds()
        by_holder = made_by.get(f"holder {maker.holder}", ())
        for each in (*made_by.get(maker.id, ()), *(t for t in by_holder if t.create_time.ToNanoseconds() >= made_ns)):
            if each.id not in seen:
                seen.add(each.id)
                found.append(each)
                left.append(each)
    return found


def rests_on_sign_in(credential: pb.Credential, by_id: Mapping[str, pb.Credential]) -> bool:
    """Whether it is a sign-in, or goes back to one through its makers."""
    while credential.kind == pb.CREDENTIAL_KIND_TOKEN and credential.creator_id in by_id:
        credential = by_id[credential.creator_id]
    return credential.kind == pb.CREDENTIAL_KIND_SIGN_IN
