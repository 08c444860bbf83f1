"""Gathers from the backends which of the host's device nodes a shard's processes may open."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from rackwise.v1.allocation_pb2 import Shard
from rackwise_node.backends.handover import DeviceNode, Share
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.mig_positions import instance_at
from rackwise_node.cgroups import device_numbers
from rackwise_node.cgroups.device_numbers import DeviceNumber
from rackwise_node.cgroups.device_rules import ORDINARY_PATHS, DeviceRule, rules_for
from rackwise_node.monitor.card import Card
from rackwise_node.settings import NodeSettings

log = logging.getLogger(__name__)


def device_rules(
    shard: Shard, handed_over: Iterable[DeviceNode], cards: Mapping[str, Card], settings: NodeSettings
) -> list[DeviceRule]:
    """`handed_over` are the nodes that the backends named as they prepared it. It is for a thread."""
    root = settings.driver_root
    granted = set(device_numbers.of_files(Path(node.host_path) for node in handed_over))
    shared = set(device_numbers.matching(root, (*ORDINARY_PATHS, *settings.shared_devices)))
    for grant in shard.devices:
        if (card := cards.get(grant.uuid)) is None:
            raise BackendError(f"{grant.uuid} is missing")
        instance = instance_at(card.facts.mig, grant.mig_profile, grant.mig_start)
        share = Share(card.facts, gpu_instance_id=instance.gpu_instance_id if instance else None)
        nodes = card.backend.host_nodes(share, root)
        granted |= nodes.own
        shared |= nodes.shared
        if not (granted or nodes.shared or card.facts.simulated):
            log.warning("no node of a granted device is known: see shared_devices", extra={"device": grant.uuid})
    withheld = set[DeviceNumber]()
    for card in cards.values():
        with suppress(BackendError):  # Another job's trouble. The rule refuses an unknown node anyway.
            withheld |= card.backend.host_nodes(Share(card.facts), root).own
    return rules_for(granted=frozenset(granted), withheld=frozenset(withheld), shared=frozenset(shared))
