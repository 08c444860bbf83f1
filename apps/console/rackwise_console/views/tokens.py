"""The tokens and sign-ins that are in force."""

from collections.abc import Mapping

from rackwise.v1 import credential_pb2 as pb
from rackwise_console.pages import full_page
from rackwise_console.plain import Json, plain
from rackwise_console.sessions import Session

_SHOWN = ("id", "kind", "holder", "role", "tenant", "create_time", "expire_time", "creator", "held")


async def tokens(session: Session, query: Mapping[str, str]) -> Json:
    kind = pb.CREDENTIAL_KIND_SIGN_IN if query.get("kind") == "sign_in" else pb.CREDENTIAL_KIND_TOKEN
    request = pb.ListCredentialsRequest(tenant=query.get("tenant", ""), kind=kind)
    found, token = await full_page(session.client, request, "credentials", query)
    rows = [plain(each, *_SHOWN) | {"is_own": each.id == session.credential.id} for each in found]
    return {"tokens": rows, "next": token}
