"""Cards that do not exist, for trying Rackwise without hardware. Each says that it is simulated."""

from dataclasses import dataclass, replace

from rackwise_node.backends.facts import DeviceFacts, GpuProcess, Mig, Sample
from rackwise_node.backends.interface import Backend, Outcome, Probe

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
            mig=Mig(enabled=False) if cards.model in KNOWN_CARDS else None,
            simulated=True,
        )
        devices = tuple(replace(card, uuid=f"SIM-{node}-{index}") for index in range(cards.count))
        outcome = Outcome.FOUND if devices else Outcome.NO_DEVICES
        self._probe = Probe(self.vendor, outcome, devices, source="the fleet file")
        self._sample = cards.sample
        self._limits_watts: dict[str, int] = {}
        self.sets_power_limits = cards.min_power_limit_watts is not None

    def probe(self) -> Probe:
        return self._probe

    def sample(self, uuid: str) -> Sample:
        sample = self._sample or super().sample(uuid)
        if sample.power_watts and uuid in self._limits_watts:
            return replace(sample, power_watts=min(sample.power_watts, self._limits_watts[uuid]))
        return sample

    def set_power_limit(self, uuid: str, watts: int) -> None:
        if not self.sets_power_limits:
            super().set_power_limit(uuid, watts)
        self._limits_watts[uuid] = watts

    def processes(self, uuid: str) -> tuple[GpuProcess, ...]:
        return ()
