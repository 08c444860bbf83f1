"""Turns a fleet file into simulated machines, and into budgets with full domain names."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rackwise.errors import InvalidArgumentError
from rackwise.facts.domain_twins import Twins
from rackwise.facts.domains import check_location, domains_of
from rackwise.facts.names import check_labels, check_name, nearest
from rackwise.v1.facility_pb2 import ApplyBudgetsRequest
from rackwise.v1.power_pb2 import Budget
from rackwise_cli.files.fleet import FleetFile, NodeGroup
from rackwise_facility.budgets import plan_budgets
from rackwise_inventory.moves import miscased_level
from rackwise_node.backends.facts import Sample
from rackwise_node.backends.simulated import KNOWN_CARDS, SimulatedBackend, SimulatedCards
from rackwise_node.machine import Machine
from rackwise_scheduler.planner import DEFAULT_POOL, DeviceFacts, NodeFacts, Planner
from rackwise_scheduler.spec.pool_changes import plan_pools
from rackwise_scheduler.spec.price_changes import Frozen, plan_prices
from rackwise_scheduler.spec.price_warnings import price_warnings
from rackwise_scheduler.spec.tenant_changes import absent_from_fleet, plan_tenants

_MAX_NAME_CHARS = 100  # Leaves room in a device's id.


@dataclass(frozen=True, slots=True)
class HostFlags:
    """What the command line says of simulated nodes, which wins over their fleet file."""

    node_name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    observe_only: bool = False
    force: bool = False


@dataclass(frozen=True, slots=True)
class Simulation:
    """A fleet file that has been checked, with its simulated machines and its budgets under full names."""

    machines: list[Machine]
    budgets: list[Budget]
    file: FleetFile
    warnings: list[str]

    def budgets_request(self) -> ApplyBudgetsRequest:
        """The file's own fields, under full names, since no node has joined yet that could complete them."""
        request = self.file.budgets_request()
        full_name = {given.domain: full.domain for given, full in zip(request.budgets, self.budgets, strict=True)}
        for budget in request.budgets:
            budget.domain = full_name[budget.domain]
        for reset in request.resets:
            reset.name = full_name[reset.name]
        request.exact_names = True
        return request


def simulated_machines(fleet: FleetFile, flags: HostFlags | None = None) -> list[Machine]:
    flags = flags or HostFlags()
    if not fleet.groups:
        raise fleet.document.error((), "has no nodes to simulate")
    for index, group in enumerate(fleet.groups):
        memory_mib = group.memory_mib or KNOWN_CARDS.get(group.model, ("", 0, 0))[1]
        if group.reserved_memory_mib and group.reserved_memory_mib >= memory_mib:
            raise fleet.document.error(
                ("nodes", index, "reserved_memory_mib"),
                f"nodes[{index}].reserved_memory_mib must be less than memory_mib",
            )
        limit_watts = group.power_limit_watts or KNOWN_CARDS.get(group.model, ("", 0, 0))[2]
        if (group.min_power_limit_watts or 0) > limit_watts:
            field = "min_power_limit_watts"
            raise fleet.document.error(
                ("nodes", index, field), f"nodes[{index}].{field} needs a power_limit_watts above it"
            )
    check_labels("--label", flags.labels)
    check_location("--label", flags.labels)
    machines = [
        replace(
            _machine(name, group),
            labels={**group.labels, **flags.labels},
            observe_only=flags.observe_only,
            forces_domains=flags.force,
        )
        for name, group in _named_nodes(fleet, flags.node_name).items()
    ]
    if not flags.force:
        _check_twins(fleet, machines)
    return machines


def plan_simulation(fleet: FleetFile, flags: HostFlags | None = None) -> Simulation:
    """Checks the rest against the file's own nodes, so that a wrong one is found before anything starts."""
    machines, request = simulated_machines(fleet, flags), ApplyBudgetsRequest(budgets=fleet.budgets)
    request.force = flags is not None and flags.force
    # The file's other nodes count too, since they may run in other processes.
    labels = [each.labels for each in machines] + [each.labels for each in fleet.groups if not (flags and flags.labels)]
    domains = {domain for each in labels for domain in domains_of(each)}
    try:
        differences, warnings = plan_budgets(request, {}, domains)
        planner = Planner()
        for machine in machines if fleet.pools else ():
            planner.update.set_node(_facts(machine))
        _, pool_warnings = plan_pools(fleet.pools, {}, planner.fleet, prune=False)
        models = {group.model for group in fleet.groups}
        plan_tenants(fleet.tenants_request(), {})
        of_prices = _price_warnings(fleet)
        tenant_warnings = absent_from_fleet(
            fleet.tenants, models, {each.labels.get("site", "") for each in fleet.groups}
        )
    except InvalidArgumentError as error:
        raise fleet.locate(error) from None
    budgets = [difference.after for difference in differences]
    return Simulation(machines, budgets, fleet, warnings + pool_warnings + tenant_warnings + of_prices)


def _price_warnings(fleet: FleetFile) -> list[str]:
    """Raises if a price is wrong. Where the file has pools, which models each has is not known before the start."""
    if (request := fleet.prices_request()) is None:
        return []
    plan = plan_prices(request, {}, "", now_ms := time.time_ns() // 10**6, Frozen())
    models = {DEFAULT_POOL: sorted({each.model for each in fleet.groups if each.gpus and not fleet.pools})}
    return price_warnings(request.prices, plan.prices, models | {each.name: [] for each in fleet.pools}, now_ms)


def _named_nodes(fleet: FleetFile, only: str | None) -> dict[str, NodeGroup]:
    """`only` picks one of the file's nodes, or names a new one where the file has one kind."""
    group_of = {name: group for group in fleet.groups for name in group.names()}
    if only is None:
        return group_of
    check_name("--node-name", only)
    if len(only) > _MAX_NAME_CHARS:
        raise InvalidArgumentError(
            f"--node-name has {len(only)} characters; a simulated node has at most {_MAX_NAME_CHARS}"
        )
    if only not in group_of and len(fleet.groups) > 1:
        hint = nearest(only, group_of) or "."
        problem = f"has several kinds of node, and none is named {only}{hint} A new name needs a file with one kind"
        raise fleet.document.error((), problem)
    return {only: group_of.get(only, fleet.groups[0])}


def _check_twins(fleet: FleetFile, machines: list[Machine]) -> None:
    """Inventory would refuse a miscased key, and whichever of two twins came second."""
    for each in machines:
        if miscased := miscased_level({}, each.labels):
            raise fleet.document.error((), f"node {each.name} would {miscased} Correct its labels, or use --force")
    twins = Twins()
    for domain, name in {domain: each.name for each in machines for domain in domains_of(each.labels)}.items():
        if twin := next(twins.of(domain), ""):
            problem = f"node {name} is in {domain}, apart from the budget and holds of {twin}; did you mean {twin}?"
            raise fleet.document.error((), f"{problem} Correct its labels, or use --force")
        twins.add(domain)


def _facts(machine: Machine) -> NodeFacts:
    devices = tuple(DeviceFacts(card.uuid, card.model) for card in machine.backends[0].probe().devices)
    return NodeFacts(machine.name, machine.cpu_milli, machine.host_memory_mib, devices, machine.labels)


def _machine(name: str, group: NodeGroup) -> Machine:
    sample = Sample(**group.readings.model_dump()) if group.readings else None
    cards = SimulatedCards(
        group.gpus,
        group.model,
        group.memory_mib,
        group.reserved_memory_mib,
        group.power_limit_watts,
        group.min_power_limit_watts,
        sample,
        group.mig_mode,
    )
    return Machine(
        name=name,
        backends=[SimulatedBackend(name, cards)],
        cpu_milli=group.cpu_cores * 1000,
        host_memory_mib=group.host_memory_mib,
        labels=group.labels,
        idle_watts=group.idle_watts,
        allows_capping=group.min_power_limit_watts is not None,
        attestation=group.attestation,
    )
