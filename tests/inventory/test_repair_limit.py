from random import Random

import pytest

from rackwise import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from rackwise.repairs import is_under_way
from rackwise.v1 import check_pb2 as checks
from rackwise.v1 import inventory_pb2 as pb
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_QUARANTINED, HEALTH_UNKNOWN
from tests.inventory.inventory_double import card, faulty, registration


def failing(uuid, check_id="c1"):
    return card(uuid, last_check=checks.Check(id=check_id, outcome=checks.CHECK_OUTCOME_FAILED))


def awaiting(uuid):
    return card(uuid, health=HEALTH_UNKNOWN, health_reason="it is to be checked", awaits_check=True)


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


async def limit_of(inventory):
    return await inventory.call(pb.GetRepairLimitRequest())


async def test_cards_in_service_are_checked_in_turn_and_the_rest_work_on(inventory, caplog):
    for name in "abc":
        await inventory.register(name, name)
    first, *others = [(await inventory.register(name, awaiting(name))).devices[0] for name in "abc"]
    assert (first.health, first.check_turn) == (HEALTH_UNKNOWN, checks.CHECK_TURN_GRANTED)
    assert {(each.health, each.check_turn) for each in others} == {(HEALTH_HEALTHY, checks.CHECK_TURN_DEFERRED)}
    await inventory.restart()
    assert await limit_of(inventory) == pb.GetRepairLimitResponse(
        most_nodes=1, checking_nodes=["a"], deferred_nodes=["b", "c"]
    )
    for name in "cba":
        await inventory.register(name, awaiting(name))
    await inventory.pass_time(2)
    assert caplog.text.count("awaits checks than the limit has room for") == 1
    beats = pb.HeartbeatRequest(beats=[pb.NodeBeat(node=name, host_id=name) for name in "abc"])
    assert not (await inventory.call(beats)).unregistered_nodes
    await inventory.register("a", "a")
    assert (await inventory.call(beats)).unregistered_nodes == ["b"]
    assert (await inventory.register("b", awaiting("b"))).devices[0].health == HEALTH_UNKNOWN


async def test_new_cards_wait_for_no_turn_and_take_no_work_but_raise_the_alarm(inventory, caplog):
    for name in "abab":
        device = (await inventory.register(name, awaiting(name))).devices[0]
        assert (device.health, device.check_turn) == (HEALTH_UNKNOWN, checks.CHECK_TURN_NOT_NEEDED)
    await inventory.pass_time(1)
    assert ((await limit_of(inventory)).checking_nodes, "awaits checks" in caplog.text) == (["a", "b"], True)


async def test_a_silent_node_gives_up_its_turn(inventory):
    for cards in (str, awaiting):
        for name in "ab":
            await inventory.register(name, cards(name))
    await inventory.pass_time(60)
    assert (await inventory.register("b", awaiting("b"))).devices[0].check_turn == checks.CHECK_TURN_GRANTED


@pytest.mark.parametrize("cards_after", [[faulty("g1", "f2")], []], ids=["quarantined", "missing"])
async def test_a_failed_repair_keeps_its_place_until_its_card_is_retired(inventory, cards_after):
    async def is_permitted():
        return (await inventory.register("b", faulty("g2", "f1"), repair=repair("g2"))).repair.HasField("permit_time")

    await inventory.register("a", faulty("g1", "f1"), "other", repair=repair("g1"))
    await inventory.register("a", *cards_after, "other", repair=repair("g1", checks.REPAIR_STATE_FAILED))
    assert not await is_permitted()
    await inventory.register("a", *cards_after, "other", repair=repair("other", checks.REPAIR_STATE_DONE))
    await inventory.restart()
    assert not await is_permitted()
    await inventory.call(pb.RetireDeviceRequest(device_uuid="g1"))
    assert await is_permitted()


@pytest.mark.parametrize("relapse", [True, False])
async def test_a_card_that_fails_again_has_a_place_until_it_works_but_one_never_tried_has_none(inventory, relapse):
    failed = repair("g1", checks.REPAIR_STATE_FAILED, relapse=relapse)
    await inventory.register("a", faulty("g1", "f1"), repair=failed)
    await inventory.call(pb.ClearQuarantineRequest(device_uuid="g1"))
    assert (await limit_of(inventory)).out_nodes == ["a"] * relapse
    await inventory.register("a", "g1", repair=failed)
    await inventory.register("a", faulty("g1", "f2"), repair=failed)
    assert not (await limit_of(inventory)).out_nodes


@pytest.mark.parametrize("seed", range(3))
async def test_running_checks_and_repairs_together_take_at_most_one_node_more_than_the_limit(inventory, seed):
    chance, names, most_held = Random(seed), [f"n{number}" for number in range(30)], 0
    nodes = {name: await inventory.register(name, name) for name in names}
    for step in range(150):
        name = chance.choice(names[:8])
        is_waiting, is_in_repair = nodes[name].devices[0].fault_id, nodes[name].repair.HasField("permit_time")
        if is_waiting:
            reported = nodes[name].repair
            if is_in_repair:
                reported = checks.Repair(id=reported.id, state=checks.REPAIR_STATE_DONE, repaired_uuids=[name])
            cards = name if is_in_repair else faulty(name, is_waiting)
            nodes[name] = await inventory.register(name, cards, repair=reported)
        elif chance.random() < 0.2:
            nodes[name] = await inventory.register(name, faulty(name, f"f{step}"), repair=repair(name, number=step))
        else:
            nodes[name] = await inventory.register(name, chance.choice([name, awaiting(name), awaiting(name)]))
        held = [
            each.devices[0].check_turn == checks.CHECK_TURN_GRANTED or is_under_way(each.repair)
            for each in nodes.values()
        ]
        most_held = max(most_held, sum(held))
    assert most_held == 4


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
