"""Cards that do not exist, for trying Rackwise without hardware. Each says that it is simulated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from rackwise_node.backends import simulated_mig
from rackwise_node.backends.facts import DeviceFacts, GpuProcess, Mig, Sample
from rackwise_node.backends.handover import Handover, Needs
from rackwise_node.backends.interface import Backend, Outcome, Probe, UnsupportedError
from rackwise_node.backends.mig_catalogue import catalogue_profiles

# Architecture, memory in MiB and power limit in watts, of the models that have MIG.
KNOWN_CARDS = {
    "A30-24GB": ("Ampere", 24576, 165),
    "A100-40GB": ("Ampere", 40960, 400),
    "A100-80GB": ("Ampere", 81920, 400),
    "H100-80GB": ("Hopper", 81559, 700),
    "H100-NVL-94GB": ("Hopper", 95830, 400),
    "H200-141GB": ("Hopper", 143771, 700),
    "B200-180GB": ("Blackwell", 183359, 1000),
    "GB200-186GB": ("Blackwell", 189471, 1200),
    "RTX-PRO-6000-96GB": ("Blackwell", 97887, 600),
}


@dataclass(frozen=True, slots=True)
class SimulatedCards:
    count: int
    model: str
    memory_mib: int | None = None
    reserved_memory_mib: int | None = None
    power_limit_watts: int | None = None
    min_power_limit_watts: int | None = None  # With it, the limit can be set.
    sample: Sample | None = None  # What each card reads, every time; None for no readings.
    mig_mode: Literal["switchable", "on", "off"] = "switchable"  # A switchable card starts with it off.


class SimulatedBackend(Backend):
    vendor = "simulated"
    may_block = False

    def __init__(self, node: str, cards: SimulatedCards) -> None:
        architecture, memory_mib, watts = KNOWN_CARDS.get(cards.model, ("", None, None))
        card = DeviceFacts(
            uuid="",
            vendor=self.vendor,
            model=cards.model,
            architecture=architecture,
            memory_mib=cards.memory_mib or memory_mib,
            reserved_memory_mib=cards.reserved_memory_mib,
            power_limit_watts=cards.power_limit_watts or watts,
            min_power_limit_watts=cards.min_power_limit_watts,
            supports_mps=True,
            mps_client_limit=48,
            supports_time_slicing=True,
            mig=_first_mig(cards, cards.memory_mib or memory_mib or 0),
            simulated=True,
            runtimes=("cuda:13.0", "opencl:3.0"),
            supports_swapping=True,
        )
        uuids = (f"SIM-{node}-{index}" for index in range(cards.count))
        self._devices = {uuid: replace(card, uuid=uuid) for uuid in uuids}
        self._instances_made = 0
        self._sample = cards.sample
        self.readings: dict[str, Sample] = {}  # What single cards read now instead, up to their limits.
        self.sets_power_limits = cards.min_power_limit_watts is not None

    def probe(self) -> Probe:
        outcome = Outcome.FOUND if self._devices else Outcome.NO_DEVICES
        return Probe(self.vendor, outcome, tuple(self._devices.values()), source="the fleet file")

    def sample(self, uuid: str) -> Sample:
        sample = self.readings.get(uuid) or self._sample or super().sample(uuid)
        is_held = self.sets_power_limits or uuid in self.readings
        if sample.power_watts and is_held and (limit := self._devices[uuid].power_limit_watts):
            return replace(sample, power_watts=min(sample.power_watts, limit))
        return sample

    def set_power_limit(self, uuid: str, watts: int) -> None:
        if not self.sets_power_limits:
            super().set_power_limit(uuid, watts)
        self._devices[uuid] = replace(self._devices[uuid], power_limit_watts=watts)

    def processes(self, uuid: str) -> tuple[GpuProcess, ...]:
        return ()

    def prepare(self, handover: Handover) -> Needs:
        return Needs()

    def read_mig(self, uuid: str) -> Mig:
        if (mig := self._devices[uuid].mig) is None:
            raise UnsupportedError("it has no MIG")
        return mig

    def set_mig_mode(self, uuid: str, enabled: bool) -> None:
        self._set_mig(uuid, simulated_mig.switched(self.read_mig(uuid), enabled))

    def create_mig_instance(self, uuid: str, profile: str, start: int) -> None:
        self._instances_made += 1
        self._set_mig(
            uuid, simulated_mig.with_instance(self.read_mig(uuid), uuid, self._instances_made, profile, start)
        )

    def destroy_mig_instance(self, uuid: str, gpu_instance_id: int) -> None:
        self._set_mig(uuid, simulated_mig.without_instance(self.read_mig(uuid), gpu_instance_id))

    # No process runs on a simulated card, so it is shared without a daemon or a slice.

    def start_mps(self, uuids: Sequence[str], folder: Path) -> None:
        return None

    def stop_mps(self, folder: Path) -> None:
        return None

    def set_time_slice(self, uuid: str, level: int) -> None:
        return None

    def _set_mig(self, uuid: str, mig: Mig) -> None:
        self._devices[uuid] = replace(self._devices[uuid], mig=mig)


def _first_mig(cards: SimulatedCards, memory_mib: int) -> Mig | None:
    profiles = catalogue_profiles(cards.model, memory_mib - (cards.reserved_memory_mib or 0))
    obstacle = "" if cards.mig_mode == "switchable" else "its fleet file fixes the mode"
    return Mig(cards.mig_mode == "on", profiles, manageable=True, switch_obstacle=obstacle) if profiles else None
