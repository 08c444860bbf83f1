from random import Random

import pytest

from rackwise import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from rackwise.v1 import check_pb2 as checks
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED
from tests.inventory.inventory_double import card, faulty, registration


def failing(uuid, check_id="c1"):
    return card(uuid, last_check=checks.Check(id=check_id, outcome=checks.CHECK_OUTCOME_FAILED))


def repair(uuid, state=checks.REPAIR_STATE_WAITING, number=0, **fields):
    cards = {"repaired_uuids" if state == checks.REPAIR_STATE_DONE else "device_uuids": [uuid]}
    return checks.Repair(id=f"of-{uuid}-{number}", state=state, **cards, **fields)


async def test_a_repair_waits_for_room_and_is_then_asked_to_report(inventory):
    assert (await inventory.register("a", faulty("g1", "f1"), repair=repair("g1"))).repair.HasField("permit_time")
    claimed = repair("g2", permit_time={"seconds": 1})
    assert not (await inventory.register("b", faulty("g2", "f2"), repair=claimed)).repair.HasField("permit_time")
    await inventory.restart()
    limit = await inventory.call(pb.GetRepairLimitRequest())
    assert limit == pb.GetRepairLimitResponse(most_nodes=1, out_nodes=["a"], waiting_nodes=["b"])
    await inventory.register("b", faulty("g2", "f2"), repair=claimed)
    await inventory.pass_time(1)
    assert await inventory.beat("b")
    checking = await inventory.register("a", "g1", repair=repair("g1", checks.REPAIR_STATE_CHECKING))
    assert checking.devices[0].health == HEALTH_QUARANTINED
    done = await inventory.register("a", "g1", repair=repair("g1", checks.REPAIR_STATE_DONE))
    assert (done.devices[0].health, done.devices[0].fault_id) == (HEALTH_HEALTHY, "")
    await inventory.pass_time(1)
    assert not await inventory.beat("b")
    assert (await inventory.register("b", faulty("g2", "f2"), repair=claimed)).repair.HasField("permit_time")


async def test_a_repair_is_not_enforced_before_the_scheduler_has_heard(inventory):
    response = await inventory.call(registration("a", faulty("g1", "f1"), repair=repair("g1")))
    assert (response.node.repair.HasField("permit_time"), response.repair_enforced) == (True, False)


async def test_only_a_permitted_repair_ends_a_quarantine_and_only_once(inventory):
    done = repair("g1", checks.REPAIR_STATE_DONE)
    await inventory.register("a", faulty("g1", "f1"))
    assert (await inventory.register("a", "g1", repair=done)).devices[0].fault_id == "f1"
    await inventory.register("a", faulty("g1", "f1"), repair=repair("g1"))
    assert not (await inventory.register("a", "g1", repair=done)).devices[0].fault_id
    await inventory.register("a", faulty("g1", "f2"), repair=done)
    assert (await inventory.register("a", "g1", repair=done)).devices[0].fault_id == "f2"


async def test_a_spared_card_is_not_taken_out_later_for_the_same_check(inventory):
    taken = (await inventory.register("a", failing("g1"))).devices[0]
    assert (taken.fault_id, (await inventory.register("b", failing("g2"))).devices[0].last_check.spared) == (
        "check-c1",
        True,
    )
    await inventory.call(pb.RetireDeviceRequest(device_uuid="g1"))
    spared = (await inventory.register("b", failing("g2"))).devices[0]
    assert (spared.health, "too much of the fleet" in spared.health_reason) == (HEALTH_HEALTHY, True)
    assert (await inventory.register("b", failing("g2", "c2"))).devices[0].health == HEALTH_QUARANTINED


async def test_a_cleared_card_keeps_its_place_in_the_limit_until_it_is_back_in_service(inventory):
    await inventory.register("a", failing("g1"))
    await inventory.call(pb.ClearQuarantineRequest(device_uuid="g1"))
    assert (await inventory.register("b", failing("g2"))).devices[0].last_check.spared
    await inventory.register("a", card("g1", last_check=checks.Check(id="c2", outcome=checks.CHECK_OUTCOME_PASSED)))
    assert (await inventory.register("b", failing("g2", "c3"))).devices[0].health == HEALTH_QUARANTINED


@pytest.mark.parametrize("seed", range(3))
async def test_whatever_nodes_report_no_more_than_the_limit_are_taken_out(inventory, seed):
    chance, names, most_out = Random(seed), [f"n{number}" for number in range(20)], 0
    for name in names:
        await inventory.register(name, f"{name}-g")
    ended = dict.fromkeys(names, 0)  # A node never opens a repair again under its old id.
    for step in range(80):
        name = chance.choice(names)
        uuid = f"{name}-g"
        match chance.randrange(4):
            case 0:
                await inventory.register(name, failing(uuid, f"c{step}"))
            case 1:
                await inventory.register(name, faulty(uuid, f"f{step}"), repair=repair(uuid, number=ended[name]))
            case 2:
                await inventory.register(name, uuid, repair=repair(uuid, checks.REPAIR_STATE_DONE, ended[name]))
                ended[name] += 1
            case _:
                await inventory.call(pb.ClearQuarantineRequest(device_uuid=uuid))
        nodes = (await inventory.call(pb.ListNodesRequest())).nodes
        in_repair = [each.repair.HasField("permit_time") and bool(each.repair.device_uuids) for each in nodes]
        out = sum(busy or each.devices[0].fault_id.startswith("c") for each, busy in zip(nodes, in_repair, strict=True))
        most_out = max(most_out, out)
    assert most_out == 2


async def test_a_check_that_cannot_be_made_is_refused(inventory):
    await inventory.register("old", "g1")
    await inventory.register("watching", "g2", version="1", observe_only=True)
    await inventory.register("empty", version="1")
    for name, words in (("old", "makes no checks"), ("watching", "observe-only"), ("empty", "has no device")):
        await inventory.refused(pb.RequestCheckRequest(node=name), FailedPreconditionError, words)
    await inventory.refused(pb.RequestCheckRequest(), InvalidArgumentError, "is required")


async def test_a_clone_is_told_of_its_machine_id(inventory):
    await inventory.register("a", "derived", host_id="image", boot_id="1", instance_id="1")
    for name in "ab":
        clone = registration(name, "derived", host_id="image", boot_id="2", instance_id="2")
        await inventory.refused(clone, AlreadyExistsError, "the same /etc/machine-id as a")
