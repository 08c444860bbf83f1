"""What the random fleets found, as examples: a free card's reading is not paid for twice."""

import pytest

from rackwise import RefusedError, job
from rackwise.v1.power_pb2 import METER_KIND_GPU, METER_KIND_HOST, METER_KIND_PDU, Budget, Meter
from tests.scheduler.rig import node


def meter(rig, kind, subject, watts):
    reading = Meter(kind=kind, subject=subject, watts=watts)
    reading.read_time.FromNanoseconds(rig.clock.now_ns())
    return reading


def budget(domain, watts):
    return Budget(domain=domain, cap_watts=watts, limit_watts=watts)


@pytest.fixture
def rig(rig):
    """Two 700 W cards that idle at 70 W, in a rack that has exactly their limits."""
    rig.publish(node("n", labels={"rack": "r"}), budget("rack:r", 1400))
    rig.publish(*(meter(rig, METER_KIND_GPU, uuid, 70) for uuid in ("n-0", "n-1")))
    return rig


async def test_idle_cards_can_fill_a_budget_exactly(rig):
    assert (await rig.allocate(job("j", gpus=2))).shards[0].power_watts == 1400


async def test_under_a_hosts_meter_a_grant_counts_in_full_on_top_of_the_reading(rig):
    rig.publish(meter(rig, METER_KIND_HOST, "n", 140))
    with pytest.raises(RefusedError, match=r"has 140 W in use against a limit of 1\.4 kW, and the shard needs 1\.4 kW"):
        await rig.allocate(job("j", gpus=2))


async def test_a_meter_on_a_pdu_of_two_racks_is_charged_to_neither(rig):
    rig.publish(node("a", 1, labels={"rack": "a", "pdu": "p"}), node("b", 1, labels={"rack": "b", "pdu": "p"}))
    rig.publish(budget("rack:a", 700), meter(rig, METER_KIND_GPU, "a-0", 70), meter(rig, METER_KIND_PDU, "pdu:p", 500))
    assert len((await rig.allocate(job("j", nodes=2), allowed_nodes=["a", "b"])).shards) == 2
