"""Resolves the names in requests against the nodes and the facts that facility knows."""

from dataclasses import dataclass

from rackwise.errors import NotFoundError, invalid_field, missing
from rackwise.facts.domain_names import DomainNames
from rackwise.facts.domains import LEVELS, is_pdu
from rackwise.facts.names import check_name, nearest, quoted
from rackwise.v1 import power_pb2 as pb
from rackwise_facility.facts import Facts
from rackwise_facility.membership import Membership


@dataclass(frozen=True, slots=True)
class Directory:
    membership: Membership
    facts: Facts

    def domains(self) -> set[str]:
        return self.facts.domains().union(self.membership.nodes_in)

    def names(self) -> DomainNames:
        return DomainNames(self.membership.nodes_in, without_nodes=self.facts.domains())

    def warnings_for(self, domain: str) -> list[str]:
        if domain in self.membership.nodes_in:
            return []
        return [f"no node is in {domain}{self.names().nearest(domain)}"]

    def warnings_of_limits(self, domain: str) -> list[str]:
        """For a budget or a curtailment that counts on its cards' limits being lowered."""
        membership = self.membership
        with_cards = [node for node in membership.nodes_in.get(domain, ()) if membership.devices_in[node]]
        if not (fixed := sorted(set(with_cards) - membership.cappable)):
            return []
        nodes = f"{len(fixed)} of the {len(with_cards)} GPU nodes in {domain}, such as {fixed[0]}"
        return [f"no power limit can be lowered on {nodes}, so their cards count in full; see allow_power_capping"]

    def subject(self, field: str, kind: "pb.MeterKind.ValueType", typed: str, names: DomainNames) -> str:
        """Only what exists can have a meter, so a misspelt name is not taken for a reading."""
        if kind == pb.METER_KIND_PDU:
            pdu = resolve_pdu(field, typed, names)
            if pdu not in self.membership.nodes_in:
                raise missing("domain", f"{field} is {pdu}, which no node is on{names.nearest(pdu)}")
            return pdu
        if kind not in (pb.METER_KIND_GPU, pb.METER_KIND_HOST):
            raise invalid_field(field.replace("subject", "kind"), "is required")
        check_name(field, typed)
        if kind == pb.METER_KIND_GPU and typed not in self.membership.node_of:
            raise missing("device", f"{field} is {typed}, and there is no such device")
        if kind == pb.METER_KIND_HOST:
            typed = self.membership.present_name(typed)
        if kind == pb.METER_KIND_HOST and typed not in self.membership.domains_of:
            raise NotFoundError(
                f"{field} is {typed}, and there is no such node{nearest(typed, self.membership.domains_of)}"
            )
        return typed


def resolve_pdu(field: str, typed: str, names: DomainNames, *, force: bool = False) -> str:
    """The level can be left out."""
    has_level = typed.partition(":")[0].strip().lower() in LEVELS
    domain = names.resolve(field, typed if has_level else f"pdu:{typed}", force=force)
    if not is_pdu(domain):
        raise invalid_field(field, f"is {quoted(typed)}, which is not a PDU")
    return domain
