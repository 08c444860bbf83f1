"""A small building on real channels, and hosts that the test reports for."""

from contextlib import asynccontextmanager
from itertools import count

from rackwise import RefusedError, job
from rackwise.v1.device_pb2 import HEALTH_HEALTHY, Device
from rackwise.v1.inventory_pb2 import Node, RegisterNodeRequest
from tests.secure import open_site, until

ELSEWHERE = {"nodes": [{"name": "spare", "gpus": 0}]}
R01 = {"site": "fra", "rack": "r01", "pdu": "p1,p2"}
R02 = {"site": "fra", "rack": "r02", "pdu": "p3,p4"}
_ids = count()


@asynccontextmanager
async def open_fleet(folder, fleet=ELSEWHERE, **settings):
    """The site, and an admin's client."""
    async with open_site(folder, insecure=True, silence_seconds=600, enforce_timeout_seconds=30, **settings) as site:
        yield site, (await site.up(fleet)).client(insecure=True)


def registration(name, labels=None, *, host="", gpus=8, watts=700, **fields):
    """Its devices and its host id are those of `host`, which is by default its name."""
    host = host or name
    card = {"model": "H100", "memory_mib": 81559, "power_limit_watts": watts, "health": HEALTH_HEALTHY}
    devices = [Device(uuid=f"{host}-{index}", **card) for index in range(gpus)]
    usual = {"host_id": host, "cpu_milli": 128_000, "simulated": True}
    return RegisterNodeRequest(node=Node(name=name, reported_labels=labels, devices=devices, **usual | fields))


async def join(client, *arguments, **fields):
    """Returns once the scheduler has the node."""

    async def has_it():
        return (await client.get_stats()).basis.inventory_revision >= node.revision

    node = (await client.call(registration(*arguments, **fields))).node
    await until(has_it)
    return node


async def silence(client, name):
    """Without a wait, since a restored node is silent until it reports."""
    await client.retire_node(name)
    await client.restore_node(name, force=True)


async def fill(client, **asked):
    """How many more one-GPU jobs are granted."""
    for granted in count():
        try:
            await client.allocate(job(f"j{next(_ids)}", **asked))
        except RefusedError:
            return granted
    raise AssertionError


async def domains(client):
    return {domain.name: domain async for domain in client.list_domains()}
