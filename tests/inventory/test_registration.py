from rackwise import AlreadyExistsError, InvalidArgumentError
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.device_pb2 import (
    DEVICE_STATE_MISSING,
    DEVICE_STATE_PRESENT,
    DEVICE_STATE_RETIRED,
    HEALTH_UNKNOWN,
    ForeignUse,
)
from rackwise_inventory.reports import MAX_ABSENT_BYTES
from tests.inventory.inventory_double import card, faulty, registration


async def test_a_node_is_stored_with_its_devices_and_told_how_often_to_beat(inventory):
    response = await inventory.call(registration("n1", "b", "a", simulated=True))
    assert response.heartbeat_interval.seconds == 5
    assert (response.node.state, response.node.revision) == (pb.NODE_STATE_READY, 1)
    assert [(each.uuid, each.node, each.simulated) for each in response.node.devices] == [
        ("a", "n1", True),
        ("b", "n1", True),
    ]
    await inventory.restart()
    assert await inventory.node("n1") == response.node
    assert await inventory.device("b") == response.node.devices[1]


async def test_the_same_report_in_another_order_writes_nothing(inventory):
    first = await inventory.register("n1", "a", "b", reported_labels={"rack": "r1"})
    await inventory.pass_time(1)
    assert await inventory.register("n1", "b", "a", reported_labels={"rack": "r1"}) == first
    assert await inventory.actions("n1") == ["node.registered"]


async def test_a_node_cannot_set_what_inventory_owns(inventory):
    device = card("a", node="other", state=DEVICE_STATE_RETIRED, revision=9, cleared_fault_id="f", fault_id="g")
    owned = {"labels": {"a": "b"}, "operator_labels": {"a": "b"}, "state": pb.NODE_STATE_RETIRED, "revision": 9}
    assert await inventory.register("n1", device, **owned) == await inventory.register("n1", "a")
    assert await inventory.actions("n1") == ["node.registered"]


async def test_a_bad_report_names_its_field_and_changes_nothing(inventory):
    await inventory.register("n1", "a")
    for request, words in [
        (pb.RegisterNodeRequest(), "node.name is required"),
        (registration("n 1"), "node.name"),
        (registration("n1", cpu_milli=-1), "cpu_milli is -1"),
        (registration("n1", reported_labels={"rack": "r1,r2"}), "in one rack"),
        (registration("n1", "a", "a"), "repeats a"),
        (registration("n1", *map(str, range(65))), "the limit is 64"),
        (registration("n1", card("a", memory_mib=0)), "memory_mib is 0"),
        (registration("n1", card("a", grantable_memory_mib=90_000)), "grantable_memory_mib"),
        (registration("n1", card("a", model="a\x1b[2J")), "control"),
        (registration("n1", card("a", health=0)), "health is required"),
        (registration("n1", card("a", links=[{"peer_uuid": "x" * 250_000}])), "links.peer_uuid has 250000"),
        (registration("n1", card("a", links=[{"peer_uuid": "b"}] * 65)), "links has 65"),
        (registration("n1", card("a", links=[{"peer_uuid": "b", "lanes": -1}])), "links.lanes"),
        (registration("n1", card("a", mig={"profiles": [{"name": "x" * 129}]})), "mig.profiles.name"),
        (registration("n1", card("a", mig={"profiles": [{"placement_starts": [0] * 65}]})), "placement_starts"),
        (registration("n1", card("a", mig={"instances": [{"device_uuids": ["x" * 129]}]})), "device_uuids"),
        (registration("n1", card("a", unmarked_use=[{}])), "unmarked_use.allocation_id"),
        (registration("n1", faulty("a", "")), "fault_id is required"),
    ]:
        await inventory.refused(request, InvalidArgumentError, words)


async def test_a_card_that_is_no_longer_reported_is_kept_as_missing(inventory):
    await inventory.register("n1", "a", card("b", foreign_use=ForeignUse(processes=1)))
    kept, missing = (await inventory.register("n1", "a")).devices
    assert (missing.state, missing.health, missing.HasField("foreign_use")) == (
        DEVICE_STATE_MISSING,
        HEALTH_UNKNOWN,
        False,
    )
    assert (kept.revision, missing.revision) == (1, 2)
    assert (await inventory.register("n1", "a", "b")).devices[1].state == DEVICE_STATE_PRESENT


async def test_two_hosts_cannot_have_one_name_while_the_first_is_alive(inventory):
    await inventory.register("n1", "a")
    await inventory.refused(registration("n1", "b", host_id="second"), AlreadyExistsError, "another live host")
    assert not await inventory.beat("n1", host_id="second")
    await inventory.pass_time(16)
    assert (await inventory.register("n1", "b", host_id="second")).host_id == "second"
    assert not await inventory.beat("n1")
    await inventory.refused(registration("n1", "a"), AlreadyExistsError, "another live host")


async def test_a_card_moves_once_its_old_node_has_let_go_of_it(inventory):
    await inventory.register("n1", "a", "b")
    await inventory.register("n1", "b")
    await inventory.refused(registration("n2", "a", "b"), AlreadyExistsError, "device b is in node n1")
    await inventory.register("n2", "a")
    await inventory.restart()
    assert (await inventory.device("a")).node == "n2"
    assert [device.uuid for device in (await inventory.node("n1")).devices] == ["b"]


async def test_cards_move_from_a_silent_node_with_their_quarantine_and_retirement(inventory):
    await inventory.register("n1", faulty("a", "f1"), "b", "stays")
    await inventory.call(pb.RetireDeviceRequest(device_uuid="b"))
    await inventory.pass_time(16)
    quarantined, retired = (await inventory.register("n2", "a", "b")).devices
    assert (quarantined.fault_id, retired.state) == ("f1", DEVICE_STATE_RETIRED)
    assert [device.uuid for device in (await inventory.node("n1")).devices] == ["stays"]
    assert (await inventory.actions("n1"))[-1] == "node.device_moved_away"


async def test_ever_new_cards_do_not_grow_a_node_and_a_quarantine_is_kept_longest(inventory):
    await inventory.register("n1", faulty("first", "f1"))
    bulk = dict.fromkeys(("vendor", "model", "architecture", "driver_version"), "x" * 512)
    for batch in range(4):
        cards = [card(f"{batch}-{index}", links=[{"peer_uuid": "p" * 128}] * 8, **bulk) for index in range(32)]
        await inventory.register("n1", *cards)
    absent = (await inventory.register("n1")).devices
    assert sum(device.ByteSize() for device in absent) <= MAX_ABSENT_BYTES
    assert not any(device.links for device in absent)
    assert (await inventory.device("first")).fault_id == "f1"


async def test_64_fully_linked_cards_with_mig_fit_and_can_all_go_missing(inventory):
    uuids = [f"GPU-d0000000-0000-4000-8000-{index:012x}" for index in range(64)]
    sizes = {"profile_id": 19, "compute_slices": 1, "memory_mib": 23_552, "max_instances": 7, "placement_size": 1}
    mig = {"profiles": [{"name": "1g.23gb+me", "placement_starts": range(7), **sizes}] * 14}
    texts = {"vendor": "nvidia", "architecture": "Blackwell", "pci_address": "0000:3b:00.0", "driver_version": "580.1"}

    def linked(uuid):
        links = [{"peer_uuid": peer, "kind": "LINK_KIND_DIRECT", "lanes": 18} for peer in uuids if peer != uuid]
        return card(uuid, links=links, mig=mig, **texts)

    assert [len(each.links) for each in (await inventory.register("n1", *map(linked, uuids))).devices] == [63] * 64
    assert [each.uuid for each in (await inventory.register("n1")).devices] == uuids
