"""Which reports are a known host under a new name, and which are not."""

from rackwise import AlreadyExistsError, FailedPreconditionError, UnavailableError
from rackwise.v1 import inventory_pb2 as pb
from tests.inventory.inventory_double import registration


async def silent_and_labelled(inventory, name, *cards, **fields):
    await inventory.register(name, *cards, **fields)
    await inventory.call(pb.LabelNodeRequest(node=name, labels={"rack": name}))
    await inventory.pass_time(16)


async def acknowledge(inventory):
    latest = (await inventory.call(pb.AcknowledgeNodesRequest())).latest
    applied = {"revision": latest.revision, "store_id": latest.store_id}
    await inventory.call(pb.AcknowledgeNodesRequest(acknowledgement=applied))


async def test_a_host_that_lost_a_card_on_the_way_is_known_by_its_id_and_keeps_its_history(inventory):
    await silent_and_labelled(inventory, "n1", "a", "b")
    node = await inventory.register("n2", "a", host_id="n1")
    assert (node.labels, node.former_names, [each.node for each in node.devices]) == (
        {"rack": "n1"},
        ["n1"],
        ["n2"] * 2,
    )
    await inventory.restart()
    assert (await inventory.device("b")).node == "n2"
    assert (await inventory.actions("n1"))[-1] == "node.renamed_away"


async def test_a_host_whose_cards_are_found_after_it_has_joined_is_still_known(inventory):
    await silent_and_labelled(inventory, "n1", "a")
    assert not (await inventory.register("n2", host_id="n1")).labels
    assert (await inventory.register("n2", "a", host_id="n1")).labels == {"rack": "n1"}


async def test_a_dead_hosts_only_card_in_another_host_renames_nothing(inventory):
    await silent_and_labelled(inventory, "n1", "a")
    await inventory.register("n2", "b")
    assert not (await inventory.register("n2", "a", "b")).labels
    assert not (await inventory.node("n1")).devices


async def test_a_retired_host_does_not_get_back_in_under_another_name(inventory):
    await inventory.register("n1", "a")
    await inventory.call(pb.RetireNodeRequest(node="n1"))
    await inventory.refused(registration("n2", "a", host_id="n1"), FailedPreconditionError, "retired as node n1")


async def test_two_hosts_do_not_swap_their_names_at_once(inventory):
    await silent_and_labelled(inventory, "n1", "a")
    await silent_and_labelled(inventory, "n2", "b")
    await inventory.refused(registration("n2", "a", host_id="n1"), AlreadyExistsError, "this host is node n1")


async def test_a_former_name_is_free_once_the_scheduler_knows_of_the_rename(inventory):
    await silent_and_labelled(inventory, "n1", "a")
    assert (await inventory.call(registration("n2", "a", host_id="n1"))).rename_pending
    await acknowledge(inventory)
    assert not (await inventory.call(registration("n2", "a", host_id="n1"))).rename_pending
    await inventory.pass_time(16)
    await inventory.refused(registration("n1", "a"), UnavailableError, "scheduler")
    await acknowledge(inventory)
    back = await inventory.register("n1", "a")
    assert (back.labels, back.former_names) == ({"rack": "n1"}, ["n2"])
    await acknowledge(inventory)
    assert not (await inventory.register("n2", "b")).labels
    assert not (await inventory.node("n1")).former_names


async def test_a_node_service_keeps_its_name_through_a_restart_and_loses_it_only_by_silence(inventory):
    async def beat(instance_id):
        request = pb.HeartbeatRequest(beats=[{"node": "n1", "host_id": "n1", "instance_id": instance_id}])
        return not (await inventory.call(request)).unregistered_nodes

    await inventory.register("n1", "a")
    await inventory.register("n1", "a", instance_id="first")
    await inventory.restart()
    await inventory.refused(registration("n1", "a", instance_id="second"), AlreadyExistsError, "another live node")
    await inventory.register("n1", "a", instance_id="first")
    await inventory.pass_time(16)
    await inventory.register("n1", "a", instance_id="second")
    assert (await beat("first"), await beat("second")) == (False, True)
