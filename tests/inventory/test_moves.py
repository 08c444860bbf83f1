"""The rules for a node's change of domains, over random labels, and their order against a new restriction."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackwise import FailedPreconditionError
from rackwise.facts.domain_twins import are_twins
from rackwise.facts.domains import domains_of
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.facility_pb2 import DomainRestrictions, FindRestrictionsResponse
from rackwise_inventory.moves import Move, MoveCheck
from rackwise_inventory.occupancy import Occupancy

LABELS = st.fixed_dictionaries(
    {"rack": st.sampled_from(["r1", "R01", "r2"])},
    optional={"site": st.sampled_from(["fra", "ams"]), "row": st.sampled_from(["1", "2"])},
)


@pytest.mark.parametrize(
    ("one", "other", "twins"),
    [
        ("rack:r02", "rack:fra/a/r02", True),
        ("rack:fra/R-2", "rack:FRA/1/r02", True),
        ("pdu:P1", "pdu:fra/p1", True),
        ("rack:fra/a/r02", "rack:fra/b/r02", False),
        ("rack:fra/r1-1", "rack:fra/r11", False),
        ("rack:fra/r0", "rack:fra/r", False),
        ("rack:fra/r10", "rack:fra/r1", False),
        ("row:fra/1", "room:fra/1", False),
    ],
)
def test_twins_differ_only_in_spelling_or_in_levels_left_out(one, other, twins):
    assert are_twins(one, other) == are_twins(other, one) == twins


@settings(max_examples=200)
@given(st.lists(LABELS, min_size=1, max_size=4), LABELS, st.sets(st.integers(0, 3)))
def test_a_capped_racks_node_only_ever_goes_to_a_rack_that_was_there_and_is_capped_or_has_another_name(
    fleet, wanted, capped
):
    occupancy, racks = Occupancy(), [domains_of(labels)[-1] for labels in fleet]
    for index, labels in enumerate(fleet):
        occupancy.apply(None, pb.Node(name=f"n{index}", labels=labels))
    restrictions = {rack: ("a budget",) for index, rack in enumerate(racks) if index == 0 or index in capped}
    check = MoveCheck(Move("n0", domains_of(fleet[0]), domains_of(wanted)), occupancy, restrictions)
    if (rack := domains_of(wanted)[-1]) != racks[0] and not check.escape():
        assert check.move.depends_on_restrictions(occupancy)
        assert rack in racks[1:]
        assert rack in restrictions or (wanted["rack"] == "r2") != (fleet[0]["rack"] == "r2")


async def test_an_answer_that_facility_has_voided_is_not_acted_on(inventory):
    async def find(_request):
        if not inventory.restrictions:
            inventory.restrictions = [DomainRestrictions(domain="rack:r1", held=True)]
            await inventory.call(pb.AcknowledgeNodesRequest(restricting=True))
            return FindRestrictionsResponse()
        return FindRestrictionsResponse(domains=inventory.restrictions)

    await inventory.register("n1", reported_labels={"rack": "r1"})
    inventory.servicer.facility.find = find
    await inventory.refused(pb.LabelNodeRequest(node="n1", labels={"row": "1"}), FailedPreconditionError, "a hold")
