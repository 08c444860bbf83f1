"""The fleet that a replay runs on, with the budgets that the operator wants to try."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from rackwise import InvalidArgumentError, limits, units
from rackwise.facts.domain_names import DomainNames
from rackwise.facts.domains import LEVELS, domains_of
from rackwise.facts.names import quoted
from rackwise.facts.watts import DEFAULT_FLOOR_PERCENT, UNKNOWN_GPU_WATTS
from rackwise_cli.files.fleet import NodeGroup, read_fleet_file
from rackwise_cli.output import warn
from rackwise_node.backends.mig_catalogue import catalogue_profiles
from rackwise_node.backends.simulated import KNOWN_CARDS
from rackwise_scheduler.planner import DeviceFacts, Geometry, NodeFacts, Profile
from rackwise_scheduler.replay.packing import Setting
from rackwise_scheduler.spec.pool_terms import pool_facts, read_pool
from rackwise_server.files.trace import read_nodes
from rackwise_server.suite.simulation import plan_simulation


def read_setting(path: Path, *, is_fleet_file: bool) -> Setting:
    """A device's id is its index on its node, after the node's name."""
    if not is_fleet_file:
        return Setting(read_nodes(path))
    fleet = read_fleet_file(path)
    checked = plan_simulation(fleet)
    for warning in checked.warnings:
        warn(warning)
    if fleet.tenants:
        warn("replay does not apply the file's tenants, nor their quotas")
    pools = [pool_facts(read_pool("pool", pool)) for pool in fleet.pools]
    return Setting(
        [node for group in fleet.groups for node in _nodes(group)],
        {budget.domain: budget.limit_watts for budget in checked.budgets},
        tuple(replace(pool, uuids=frozenset(map(_replay_id, pool.uuids))) for pool in pools),
        {each.domain: each.floor_percent or DEFAULT_FLOOR_PERCENT for each in checked.budgets if each.share_power},
    )


def with_budgets(setting: Setting, what_ifs: Sequence[str]) -> Setting:
    """Each is DOMAIN=LIMIT, or LEVEL=LIMIT for all of that level. A later one wins."""
    limits_watts, most_watts = dict(setting.limits_watts), _most_watts(setting.nodes) if what_ifs else {}
    for what_if in what_ifs:
        where, equals, limit = (part.strip() for part in what_if.rpartition("="))
        if not (where and equals):
            raise InvalidArgumentError(f"--budget is {quoted(what_if)}, but must be like rack:r01=20kW or rack=60%")
        if where in LEVELS:
            domains = [domain for domain in most_watts if domain.startswith(f"{where}:")]
        else:
            domains = list({DomainNames(most_watts).resolve("--budget", where)} & most_watts.keys())
        if not domains:
            raise InvalidArgumentError(f"--budget names {where}, which no node is in; a fleet file's labels place them")
        for domain in domains:
            if limit.lower() == "none":
                limits_watts.pop(domain, None)
            else:
                limits_watts[domain] = _limit_watts(limit, most_watts[domain])
    unknown = (node for node in setting.nodes if any(card.power_limit_watts is None for card in node.devices))
    if node := next((node for node in unknown if limits_watts.keys() & domains_of(node.labels)), None):
        warn(f"the GPUs of node {node.name} have no power_limit_watts, so each counts for {UNKNOWN_GPU_WATTS} W")
    return replace(setting, limits_watts=limits_watts)


def catalogue_geometry(model: str, memory_mib: int) -> Geometry | None:
    fields = attrgetter("name", "compute_slices", "memory_mib", "max_instances", "placement_starts", "placement_size")
    profiles = tuple(Profile(*fields(each)) for each in catalogue_profiles(model, memory_mib))
    return Geometry(profiles) if profiles else None


def _limit_watts(text: str, most_watts: int) -> int:
    try:
        if text.endswith("%"):
            watts = int(most_watts * units.parse_amount(text, units.PERCENT) / 100)
        else:
            watts = units.parse_whole(text, units.WATTS)
    except ValueError as error:
        raise InvalidArgumentError(f"the limit of --budget {error}") from None
    if watts > limits.MAX_CAP_WATTS:
        raise InvalidArgumentError(f"the limit of --budget is {text}, but can be at most {limits.MAX_CAP_WATTS} W")
    return watts


def _most_watts(nodes: Sequence[NodeFacts]) -> dict[str, int]:
    """What each domain's nodes count for with every card in use."""
    watts: Counter[str] = Counter()
    for node in nodes:
        most = node.idle_watts + sum(card.power_limit_watts or UNKNOWN_GPU_WATTS for card in node.devices)
        watts.update(dict.fromkeys(domains_of(node.labels), most))
    return watts


def _replay_id(simulated_uuid: str) -> str:
    return "/".join(simulated_uuid.removeprefix("SIM-").rsplit("-", 1))


def _nodes(group: NodeGroup) -> list[NodeFacts]:
    _, known_mib, known_watts = KNOWN_CARDS.get(group.model, ("", 0, 0))
    memory_mib = (group.memory_mib or known_mib) - (group.reserved_memory_mib or 0)
    geometry = catalogue_geometry(group.model, memory_mib)
    card = DeviceFacts(
        "",
        group.model,
        memory_mib or None,
        group.power_limit_watts or known_watts or None,
        group.min_power_limit_watts,
        mig_geometry=geometry,
        mig_enabled=bool(geometry) and group.mig_mode == "on",
        mig_switch_obstacle="" if group.mig_mode == "switchable" else "its fleet file fixes the mode",
        simulated=True,
    )
    return [
        NodeFacts(
            name,
            group.cpu_cores * 1000,
            group.host_memory_mib,
            tuple(replace(card, uuid=f"{name}/{index}") for index in range(group.gpus)),
            group.labels,
            group.idle_watts,
            simulated=True,
        )
        for name in group.names()
    ]
