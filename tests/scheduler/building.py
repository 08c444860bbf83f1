"""Short ways to give the rig a building: located nodes, budgets and readings."""

from rackwise import Budget, Meter
from rackwise.runtime.timing.clock import timestamp
from rackwise.v1 import power_pb2
from rackwise.v1.scheduler_pb2 import GetDomainUseRequest
from rackwise_scheduler.state.lifecycle import state_name
from tests.scheduler.rig import node

RACK = "rack:r1"


def racked(name, gpus=8, *, rack="r1", pdu=None, least_watts=None, **fields):
    host = node(name, gpus, labels={"rack": rack} | ({"pdu": pdu} if pdu else {}), **fields)
    for device in host.devices if least_watts else ():
        device.power_cappable, device.min_power_limit_watts = True, least_watts
    return host


def budget(watts, domain=RACK, when_over="STOP"):
    return Budget(domain=domain, cap_watts=watts, limit_watts=watts, when_over=f"OVER_BUDGET_ACTION_{when_over}")


def read(rig, kind, subject, watts, *, silent=False, age_seconds=0):
    read_time = timestamp(rig.clock.now_ns() - age_seconds * 10**9)
    kind = power_pb2.MeterKind.Value(f"METER_KIND_{kind}")
    rig.publish(Meter(kind=kind, subject=subject, watts=watts, read_time=read_time, silent=silent))


async def use_of(rig, domain=RACK):
    return (await rig.call(GetDomainUseRequest(domains=[domain]))).domains[domain]


def states_of(rig):
    """Each job that is not released, with its state in a word."""
    return {each.job.id: state_name(each) for each in rig.scheduler.state.allocations.latest.values()}
