"""Pure rules: the holds and outages that stand for racks and PDUs which a record of the building has as off."""

from rackwise.errors import invalid_field
from rackwise.facts.domain_names import DomainNames
from rackwise.facts.domains import is_pdu
from rackwise.facts.names import check_count, check_text
from rackwise.limits import MAX_BUDGETS
from rackwise.v1.facility_pb2 import ApplyBudgetsRequest, FacilityFact
from rackwise.v1.power_pb2 import FeedOutage, Hold, Supply
from rackwise_facility.holds import NO_SUPPLY


def read_supplies(request: ApplyBudgetsRequest, names: DomainNames) -> list[Supply]:
    check_count("supplies", request.supplies, MAX_BUDGETS)
    supplies: dict[str, Supply] = {}
    for index, given in enumerate(request.supplies):
        field = f"supplies[{index}].domain"
        domain = names.resolve(field, given.domain, exact=request.exact_names, force=request.force)
        check_text(f"supplies[{index}].reason", given.reason)
        if domain in supplies:
            raise invalid_field(field, f"is {domain}, which already has a supply in this call")
        if given.off and not (request.force or request.exact_names):
            names.require_nodes(field, domain)
        supplies[domain] = Supply(domain=domain, off=given.off, reason=given.reason)
    return list(supplies.values())


def fact_of(supply: Supply, actor: str) -> FacilityFact:
    """What is stored while the supply is off."""
    if is_pdu(supply.domain):
        return FacilityFact(outage=FeedOutage(domain=supply.domain, reason=supply.reason, actor=actor, imported=True))
    return FacilityFact(hold=Hold(domain=supply.domain, reason=supply.reason, actor=actor, id=NO_SUPPLY))


def is_news(supply: Supply, stored: FacilityFact | None) -> bool:
    """An operator's own mark on a PDU is neither replaced nor lifted."""
    if stored is None:
        return supply.off
    if stored.HasField("outage") and not stored.outage.imported:
        return False
    return not supply.off or supply.reason != (stored.hold.reason or stored.outage.reason)
