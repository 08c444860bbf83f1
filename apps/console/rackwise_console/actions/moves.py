"""What giving a node another location would do to it and to its jobs."""

import time

from rackwise import AsyncClient
from rackwise.facts.domains import domains_of, is_pdu
from rackwise.v1.facility_pb2 import Domain, ListDomainsRequest
from rackwise.v1.inventory_pb2 import GetNodeRequest, LabelNodeRequest
from rackwise.v1.maintenance_pb2 import PreviewDrainRequest
from rackwise_console.plain import Json, filled, plain


async def preview(client: AsyncClient, content: Json) -> Json:
    """Takes the request of LabelNode, and changes nothing."""
    request = filled(LabelNodeRequest(), content)
    node = (await client.call(GetNodeRequest(node=request.node))).node
    labels = {
        **node.labels,
        **{key: node.reported_labels.get(key, "") for key in request.remove_keys},
        **request.labels,
    }
    present, wanted = domains_of(node.labels), domains_of(labels)
    if not (names := set(present).union(wanted)):
        return {"left": [], "entered": [], "evicts": False}
    known: dict[str, Domain] = {
        each.name: each for each in (await client.call(ListDomainsRequest(names=names, page_size=len(names)))).domains
    }
    left, entered = (
        [known.get(name, Domain(name=name)) for name in some if name not in others]
        for some, others in ((present, wanted), (wanted, present))
    )
    feeds = [known.get(name, Domain()) for name in wanted if is_pdu(name)]
    loses_power = present != wanted and bool(feeds) and all(each.HasField("outage") for each in feeds)
    drains = any(hold.drain and hold.start_time.seconds <= time.time() for each in entered for hold in each.holds)
    return {
        "left": list(map(plain, left)),
        "entered": list(map(plain, entered)),
        "evicts": drains or loses_power,
        "work": plain(await client.call(PreviewDrainRequest(node=node.name))),
    }
