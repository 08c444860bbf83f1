"""What keeps new work off a node, or out of a whole domain. It tells nothing of whose jobs are there."""

from collections.abc import Collection

from rackwise.facts.domains import is_pdu
from rackwise.repairs import is_under_way
from rackwise.v1.maintenance_pb2 import GetObstaclesRequest, GetObstaclesResponse, Obstacles, OfflineMark
from rackwise_scheduler.state.state import State
from rackwise_scheduler.store.tables import mark_key


def obstacles_to(state: State, request: GetObstaclesRequest) -> GetObstaclesResponse:
    fleet = state.fleet
    rows = {name: fleet.row_of[name] for name in request.nodes if name in fleet.row_of}
    return GetObstaclesResponse(
        nodes={name: _of_node(state, row) for name, row in rows.items() if not fleet.nodes[row].retired},
        domains={domain: _of_domain(state, domain) for domain in set(request.domains)},
    )


def _of_node(state: State, row: int) -> Obstacles:
    fleet, node = state.fleet, state.fleet.nodes[row]
    found = _common_to(state, [row], fleet.power.domains_of[row])
    found.offline_reason = fleet.offline_nodes.get(node.name, "")
    found.offline_device_uuids.extend(each.uuid for each in node.devices if each.uuid in fleet.offline_devices)
    return found


def _of_domain(state: State, domain: str) -> Obstacles:
    fleet = state.fleet
    rows = [row for row in fleet.power.rows_in.get(domain, ()) if not fleet.nodes[row].retired]
    around = fleet.power.domains_of[rows[0]] if rows else (domain,)
    # A row's hold covers its racks, but a rack's hold says nothing of a row that happens to have no other.
    outer = around[: around.index(domain) + 1] if not is_pdu(domain) else [*filter(_is_site, around), domain]
    feeds = (each for each in around if is_pdu(each) and not is_pdu(domain))
    found = _common_to(state, rows, [*outer, *(pdu for pdu in feeds if fleet.power.rows_in[pdu].issuperset(rows))])
    found.unpowered |= domain in fleet.power.feeds.down
    return found


def _is_site(domain: str) -> bool:
    return domain.startswith("site:")


def _common_to(state: State, rows: Collection[int], domains: Collection[str]) -> Obstacles:
    fleet, building, reports = state.fleet, state.views.building, state.views.nodes.items
    names = [fleet.nodes[row].name for row in rows]
    found = Obstacles(
        held_domains={domain: fleet.holds[domain] for domain in domains if domain in fleet.holds},
        over_limit_domains=[domain for domain in domains if domain in state.alarms.latest],
        curtailed=any(domain in building.curtailed for domain in domains),
        drain=any(domain in building.drains for domain in domains),
    )
    if rows:
        found.offline = all(name in fleet.offline_nodes for name in names)
        found.drain |= found.offline and all(state.marks.latest[mark_key(OfflineMark(node=n))].drain for n in names)
        found.occupied = found.drain and any(name in fleet.usage.hosts for name in names)
        found.unpowered = all(group and not fleet.power.feeds.live(group) for group in map(fleet.power.group_of, rows))
        found.silent = all(fleet.nodes[row].silent for row in rows)
        found.in_repair = all(name in reports and is_under_way(reports[name].repair) for name in names)
    return found
