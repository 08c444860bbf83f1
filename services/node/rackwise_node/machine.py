"""The machine that a node stands for: this host, or a simulated one."""

import hashlib
import secrets
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
from pydantic import TypeAdapter

from rackwise.facts.domains import check_location
from rackwise.facts.names import check_labels, check_name
from rackwise_node.backends.device_ids import host_identity
from rackwise_node.backends.facts import Mig
from rackwise_node.backends.interface import Backend
from rackwise_node.backends.registry import load_backends
from rackwise_node.plugins.folder import PluginFolder
from rackwise_node.settings import NodeSettings
from rackwise_node.state.state_file import StateFile

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True, slots=True)
class Machine:
    """The facts of the host that a node stands for, real or simulated."""

    name: str
    backends: Sequence[Backend]
    cpu_milli: int
    host_memory_mib: int
    labels: Mapping[str, str]
    idle_watts: int = 0
    needs_estimate: bool = False  # Nobody gave idle_watts, so inventory estimates it.
    processors: int = 0
    # Only one control plane leads at a time, so the nodes in its process need no id of their own, and after a
    # failover or a restore they do not wait for their earlier selves to go silent.
    instance_id: str = "embedded"
    forces_domains: bool = False
    host_id: str = "simulated"
    boot_id: str = "simulated"
    simulated: bool = True
    observe_only: bool = False
    allows_capping: bool = False
    allows_mig_switch: bool = True
    plugins: PluginFolder | None = None
    attestation: Literal["pass", "fail", "none"] = "pass"  # How a simulated machine answers challenges.
    # With it, a workload can only name one of these, which stands for its command.
    only_programs: Mapping[str, Sequence[str]] | None = None

    def backends_and_plugins(self) -> list[Backend]:
        return [*self.backends, *(self.plugins.backends.values() if self.plugins else ())]

    def mig_switch_obstacle(self, mig: Mig) -> str:
        """Why this node will not switch a card's MIG mode, in words that follow "and"; empty if it will."""
        if self.observe_only:
            return "its node is observe-only"
        if not mig.manageable:
            return "its node cannot manage MIG, which needs NVML and root"
        if mig.switch_obstacle or self.allows_mig_switch:
            return mig.switch_obstacle
        return "its node does not allow switching the mode (allow_mig_switch)"


def instance_id(state: Path) -> str:
    """Tells this node service from any other, since only one at a time can have its state folder."""
    file = StateFile(state / "instance.json", TypeAdapter(dict[str, str]), "join again once this node is silent")
    if "id" not in file.records:
        file.records["id"] = secrets.token_hex(16)
        file.save_if_possible()
    return file.records["id"]


def this_machine(settings: NodeSettings) -> Machine:
    name = settings.node_name or socket.gethostname()
    check_name("node_name", name)
    check_labels("labels", settings.labels)
    check_location("labels", settings.labels)
    return Machine(
        name=name,
        backends=load_backends(),
        cpu_milli=max((psutil.cpu_count() or 0) * 1000 - settings.reserved_cpu_milli, 0),
        host_memory_mib=max((psutil.virtual_memory().total >> 20) - settings.reserved_host_memory_mib, 0),
        labels=settings.labels,
        idle_watts=settings.idle_watts or 0,
        needs_estimate=settings.idle_watts is None,
        processors=psutil.cpu_count() or 0,
        forces_domains=settings.force_domains,
        # Hashed, because a machine id is not meant to leave its host.
        host_id=hashlib.sha256(f"rackwise host:{host_identity()}".encode()).hexdigest()[:32],
        boot_id=_BOOT_ID.read_text().strip() if _BOOT_ID.exists() else str(int(psutil.boot_time())),
        simulated=False,
        observe_only=settings.observe_only,
        allows_capping=settings.allow_power_capping,
        allows_mig_switch=settings.allow_mig_switch,
        plugins=PluginFolder(
            settings.plugin_folder or settings.state / "plugins", name, settings.reset_timeout_seconds
        ),
    )
