"""Puts the node service together, for this host or for any number of simulated ones."""

import asyncio
import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress

from rackwise.errors import FailedPreconditionError
from rackwise.facts.annotations import IMAGES
from rackwise.runtime.identity.shared_key import read_shared_key
from rackwise.runtime.server.host import Service
from rackwise.runtime.server.surroundings import Surroundings
from rackwise.runtime.startup import StartupError
from rackwise.v1 import accelerator_pb2, node_pb2, workload_pb2
from rackwise.v1.assignment_pb2 import Assignment
from rackwise.v1.power_sharing_pb2 import PowerOrder
from rackwise_node.agent.agent import Agent
from rackwise_node.agent.migration import migrate
from rackwise_node.agent.records import Records
from rackwise_node.agent.renaming import carry_records_over
from rackwise_node.api.accelerators import AcceleratorServicer
from rackwise_node.api.device_operations import DeviceOperations
from rackwise_node.api.node import NodeServicer
from rackwise_node.api.workloads import WorkloadServicer
from rackwise_node.assignment.scheduler_link import SchedulerLink
from rackwise_node.backends.driver_calls import DriverCalls
from rackwise_node.backends.interface import BackendError
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.drivers.accelerators import Accelerators
from rackwise_node.drivers.attempts.attempts import Attempts
from rackwise_node.drivers.execution.executions import Executions
from rackwise_node.drivers.execution.policy import OWN_ACCOUNT, user_named
from rackwise_node.drivers.kubelet.plugin import plugin_socket, serve_kubelet
from rackwise_node.drivers.kubelet.resource_claims import ResourceClaims
from rackwise_node.drivers.local import LocalDriver
from rackwise_node.machine import Machine
from rackwise_node.monitor.messages import detection_notes
from rackwise_node.runner.driver import Driver
from rackwise_node.runner.marked_jobs import MarkedJobs
from rackwise_node.runner.secrets import JobSecrets, fetch_through, own_sealing_key
from rackwise_node.settings import NodeSettings
from rackwise_node.uplink.attestation import AttestationLink
from rackwise_node.uplink.inventory import InventoryLink
from rackwise_node.uplink.power import PowerLink
from rackwise_node.uplink.relay import RelayLink

log = logging.getLogger(__name__)

_CLOSE_SECONDS = 2.0
_SWEEP_SECONDS = 1.0
_HOLDERS_SECONDS = 2.0
_FIRST_CHECKS_SECONDS = 30.0


def build(settings: NodeSettings, surroundings: Surroundings, machines: Sequence[Machine]) -> Service:
    if settings.shared_key_file:
        read_shared_key(settings.shared_key_file)
    if settings.execute:
        _check_users(settings)
    _check_programs(settings)
    if settings.allow_repair and os.geteuid() and not all(each.simulated or each.observe_only for each in machines):
        raise StartupError("allow_repair needs root, without which the node would drain a card that it cannot reset")
    migrate(surroundings.state)
    for machine in machines:
        if not machine.simulated:
            carry_records_over(surroundings.state, machine.name)
    peers, clock = surroundings.peers, surroundings.clock
    records = Records(surroundings.state, settings.mps_folder, settings.shim_folder)
    agents: dict[str, Agent] = {}
    scheduler, inventory = SchedulerLink(peers), InventoryLink(peers, agents)
    power = PowerLink(scheduler)
    sealing_key = own_sealing_key(surroundings.state)
    secrets, marked = JobSecrets(sealing_key, fetch_through(peers)), MarkedJobs()
    groups, drivers = GroupTree.of_service(settings, surroundings.state), list[Driver]()
    for machine in machines:
        agents[machine.name] = Agent(
            machine, settings, records, scheduler, clock, inventory.report_soon, secrets, marked, groups, drivers
        )
    attestation = AttestationLink(peers, agents, inventory, settings, sealing_key.public, clock)
    operations = DeviceOperations(agents, clock, inventory.report_soon)

    accelerators = Accelerators(agents, settings, surroundings.state, scheduler, clock)
    executions = Executions(agents, settings, surroundings.state, accelerators)
    relay = RelayLink(peers, list(agents), executions, executions.images if IMAGES in settings.execute else None)
    kubelet_socket = plugin_socket(settings.kubelet_folder) if settings.kubelet_folder else None
    claims, local = ResourceClaims(agents, settings), LocalDriver()
    attempts = Attempts(agents, executions, scheduler)
    drivers += [local, executions, attempts, accelerators, *[claims] * bool(kubelet_socket)]

    def assign(assignment: Assignment, after_break: bool) -> None:
        agents[assignment.node].assign(assignment, after_break=after_break)
        accelerators.look_again()

    def order_power(order: PowerOrder) -> None:
        agents[order.node].power_orders.receive(order)

    async def register() -> None:
        for agent in agents.values():
            await agent.holdings.pulse.until(agent.knows_foreign_use, _HOLDERS_SECONDS)
        await inventory.keep_registered()

    async def scheduler_satisfied() -> None:
        """After a restore, the scheduler grants nothing here before then. It may be down, so this is not required."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HOLDERS_SECONDS) as waiting:
                for agent in agents.values():
                    await agent.holdings.pulse.until(agent.is_settled)
                    waiting.reschedule(asyncio.get_running_loop().time() + _HOLDERS_SECONDS)

    async def first_checks_reported() -> None:
        """So that a job which is sent as soon as the node is ready finds its cards in service."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_CHECKS_SECONDS):
                for agent in agents.values():
                    await agent.holdings.pulse.until(agent.checks.is_up_to_date)
                await inventory.all_reported()

    async def run() -> None:
        for agent in agents.values():
            await _detect(agent)
        async with asyncio.TaskGroup() as group:
            group.create_task(register())
            group.create_task(inventory.keep_beating())
            group.create_task(attestation.keep_answering())
            group.create_task(scheduler.follow(list(agents), assign, order_power))
            group.create_task(power.run())
            group.create_task(accelerators.run())
            group.create_task(executions.run(relay.report))
            if kubelet_socket:
                group.create_task(serve_kubelet(kubelet_socket, claims))
            if settings.execute:
                group.create_task(relay.run())
            for index, agent in enumerate(agents.values()):
                group.create_task(agent.monitor.run(delay_seconds=settings.monitor_seconds * index / len(agents)))
                group.create_task(agent.reconciler.run())
                group.create_task(agent.modes.run())
                group.create_task(agent.power_orders.run(power.send))
                group.create_task(agent.runners.run())
                group.create_task(agent.leases.run())
                if settings.execute:
                    group.create_task(attempts.run(agent.machine.name))
                group.create_task(agent.recovery.run())
                group.create_task(agent.checks.run())
                if agent.repairs.is_allowed:
                    group.create_task(agent.repairs.run())
                if not agent.machine.simulated:  # A simulated card has no processes.
                    group.create_task(agent.holdings.keep_finding_adoptions(agent.monitor.cards))
                    group.create_task(agent.arbiter.run())
                    group.create_task(agent.checks.keep_probing_host())
                    group.create_task(agent.rdma.run(settings.monitor_seconds, agent.monitor.report_soon))
                    group.create_task(agent.power_orders.keep_watching_lenders())
                    group.create_task(agent.scrubs.run())
                    group.create_task(agent.shares.run())
                    if not agent.machine.observe_only:
                        group.create_task(agent.shim_trials.run())
                    group.create_task(agent.passthrough.run())
                    group.create_task(agent.monitor.keep_checking_leftovers())
                    group.create_task(agent.modes.keep_watching_daemons(settings.monitor_seconds))
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                await operations.free_forgotten()

    async def close_backends() -> None:
        driver = DriverCalls(_CLOSE_SECONDS)
        for backend in (backend for machine in machines for backend in machine.backends_and_plugins()):
            with suppress(BackendError):
                await driver.run(backend, "close", backend.vendor, backend.close)

    return Service(
        servicers=[
            (node_pb2.DESCRIPTOR.services_by_name["NodeService"], NodeServicer(agents, operations, local, groups)),
            (workload_pb2.DESCRIPTOR.services_by_name["WorkloadService"], WorkloadServicer(agents)),
            (
                accelerator_pb2.DESCRIPTOR.services_by_name["AcceleratorService"],
                AcceleratorServicer(agents, accelerators, settings),
            ),
        ],
        background=[run],
        ready=[inventory.all_answered, attestation.first_round_done, scheduler_satisfied, first_checks_reported],
        on_stop=[close_backends],
    )


def _check_programs(settings: NodeSettings) -> None:
    """A mistyped name would otherwise show only as a failed check, or when a reboot is needed."""
    commands = [("check_programs", each) for each in settings.check_programs]
    for setting, command in (*commands, ("reboot_command", settings.reboot_command)):
        if command and not shutil.which(command[0]):
            raise StartupError(f"{setting} names {command[0]}, which is not there or may not be run")
    if settings.reboot_command and not settings.allow_repair:
        raise StartupError("reboot_command is only used with allow_repair")


def _check_users(settings: NodeSettings) -> None:
    if not (names := list(filter(None, (settings.execute_user, *settings.execute_users.values())))):
        raise StartupError("execute needs execute_user or execute_users: the host's users that workloads run as")
    if settings.execute_user == OWN_ACCOUNT:  # Any tenant's admin could then name any person of this host.
        raise StartupError(f"execute_user cannot be {OWN_ACCOUNT}: give that in execute_users, to a tenant you trust")
    try:
        for name in names:
            if name != OWN_ACCOUNT:
                user_named(name)
    except FailedPreconditionError as error:
        raise StartupError(error.message) from None


async def _detect(agent: Agent) -> None:
    await agent.monitor.start()
    await agent.limits.correct()  # A reboot has given the cards their own limits back.
    if agent.machine.simulated:
        return
    await asyncio.gather(agent.checks.probe_host(), agent.rdma.read())
    extra = {"node": agent.machine.name, "notes": detection_notes(agent.monitor.probes)}
    if agent.monitor.cards:
        log.info("found %d GPUs", len(agent.monitor.cards), extra=extra)
    else:
        log.warning("no GPU was found on this host, so it offers only CPU and memory", extra=extra)
