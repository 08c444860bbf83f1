"""NVML as a source: the only one with MIG profiles and XIDs.

No lock is held across a call about a device, so a card that hangs holds up only its own callers.
"""

import threading
import time
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pynvml

from rackwise_node.backends.background_calls import BackgroundCalls
from rackwise_node.backends.device_ids import host_identity, with_stable_ids
from rackwise_node.backends.facts import DeviceFacts, GpuProcess, Mig, Sample
from rackwise_node.backends.interface import (
    Backend,
    BackendError,
    DeviceLostError,
    Outcome,
    Probe,
    ResetNeededError,
    UnsupportedError,
)
from rackwise_node.backends.mig_catalogue import expected_profiles
from rackwise_node.backends.mig_positions import profile_at
from rackwise_node.backends.nvidia import nvml_mig, nvml_mig_changes
from rackwise_node.backends.nvidia.nvml_calls import Handle, NotPermittedError, call, if_known, if_supported
from rackwise_node.backends.nvidia.nvml_facts import read_facts
from rackwise_node.backends.nvidia.nvml_health import read_fabric, with_health
from rackwise_node.backends.nvidia.nvml_links import Card, link_between, read_nvlinks
from rackwise_node.backends.nvidia.nvml_readings import read_processes, read_sample
from rackwise_node.backends.nvidia.nvml_xids import XidWatch

DEVICE_TIMEOUT_SECONDS = 10.0

_SOURCE = "NVML"
_NVSWITCHES = Path("/proc/driver/nvidia-nvswitch/devices")  # Their links are down until Fabric Manager trains them.
# For this long after the driver refused a switch of the MIG mode, no other job is sent to fail in the same way.
_REFUSAL_SECONDS = 3600.0
_START_FAILURES = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "its version does not match the loaded driver's, as after an upgrade: reboot, or reload the driver"
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA kernel driver is not loaded",
    pynvml.NVML_ERROR_NO_PERMISSION: "this user may not open /dev/nvidiactl and /dev/nvidia*",
}


class NvmlSource(Backend):
    vendor = "nvidia"

    def __init__(self, device_timeout_seconds: float = DEVICE_TIMEOUT_SECONDS, *, privileged: bool = False) -> None:
        self.minor_numbers: dict[str, int | None] = {}  # Of each card's node in /dev, as of its last probe.
        self._privileged = privileged
        self._device_timeout_seconds = device_timeout_seconds
        self._start_lock = threading.Lock()
        self._started = False
        self._card_reads: BackgroundCalls[Card] = BackgroundCalls("nvml-facts")
        # Kept when a later probe misses a card, so that it reads as lost. Looking one up by UUID
        # instead would fail for every card as soon as any is lost.
        self._handles: dict[str, Handle] = {}
        self._xid_watches: dict[str, XidWatch] = {}
        self._facts: dict[str, DeviceFacts] = {}
        self._with_nvlinks: set[str] = set()
        self._refused_switches: dict[str, tuple[str, float]] = {}  # Why, and until when.

    def probe(self) -> Probe:
        try:
            self._start()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                detail = "NVML (libnvidia-ml.so.1) is not installed"
                return Probe(self.vendor, Outcome.NO_TOOLCHAIN, detail=detail)
            detail = f"NVML failed: {_START_FAILURES.get(error.value, error)}"
            return Probe(self.vendor, Outcome.FAILED, source=_SOURCE, detail=detail)
        if count == 0:
            return Probe(self.vendor, Outcome.NO_DEVICES, source=_SOURCE, detail="NVML lists no GPU")
        cards, problems = self._read_cards(count)
        for card in cards:
            self._handles[card.facts.uuid] = card.handle
            self._facts[card.facts.uuid] = card.facts
            self.minor_numbers[card.facts.uuid] = card.minor_number
            if card.nvlinks.to_switches or card.nvlinks.to_address:
                self._with_nvlinks.add(card.facts.uuid)
            try:
                self._xid_watches.setdefault(card.facts.uuid, XidWatch(card.handle)).start()
            except BackendError as error:
                problems.append(f"the XIDs of {card.facts.uuid} cannot be watched ({error})")
        devices = tuple(
            replace(_with_links(card, cards), mig=card.facts.mig and self._judged(card.facts, card.facts.mig))
            for card in cards
        )
        outcome = Outcome.FOUND if devices else Outcome.FAILED
        return Probe(self.vendor, outcome, devices, _SOURCE, "; ".join(problems))

    def sample(self, uuid: str) -> Sample:
        handle = self._handle(uuid)
        watch = self._xid_watches.setdefault(uuid, XidWatch(handle))
        try:
            sample = with_health(read_sample(handle), handle, has_nvlinks=uuid in self._with_nvlinks)
        except DeviceLostError as error:
            if xids := watch.take():
                raise DeviceLostError(f"{error}, after XID {', '.join(map(str, xids))}") from error
            raise
        except BackendError:
            # The fault that an XID reports often breaks the readings too, and must not be hidden by that.
            if xids := watch.take():
                return Sample(xids=xids)
            raise
        try:
            watch.start()
        except UnsupportedError:  # As under WSL. The probe's notes say so.
            pass
        except BackendError as error:
            return replace(sample, unwatched=f"its XIDs cannot be watched ({error})")
        xids = watch.take()
        return replace(sample, xids=xids, unwatched=watch.failure and f"its XIDs cannot be read ({watch.failure})")

    def processes(self, uuid: str) -> tuple[GpuProcess, ...]:
        return read_processes(self._handle(uuid))

    def set_power_limit(self, uuid: str, watts: int) -> None:
        handle = self._handle(uuid)
        lowest, highest = call(pynvml.nvmlDeviceGetPowerManagementLimitConstraints, handle)
        # Checked here too, because ctypes would wrap a number that does not fit.
        if not lowest <= watts * 1000 <= highest:
            raise BackendError(
                f"{uuid} takes a power limit from {lowest / 1000:g} to {highest / 1000:g} W, not {watts} W"
            )
        call(pynvml.nvmlDeviceSetPowerManagementLimit, handle, watts * 1000)

    def is_exclusive(self, uuid: str) -> bool:
        mode = if_supported(pynvml.nvmlDeviceGetComputeMode, self._handle(uuid))
        return bool(mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)

    def set_exclusive(self, uuid: str, is_on: bool) -> None:
        mode = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS if is_on else pynvml.NVML_COMPUTEMODE_DEFAULT
        call(pynvml.nvmlDeviceSetComputeMode, self._handle(uuid), mode)

    def read_mig(self, uuid: str) -> Mig:
        if (mig := nvml_mig.read_mig(self._handle(uuid))) is None:
            raise BackendError("the driver does not give its MIG mode")
        return self._judged(self._facts[uuid], mig)

    def set_mig_mode(self, uuid: str, enabled: bool) -> None:
        handle = self._handle(uuid)
        try:
            with self._xid_watches.setdefault(uuid, XidWatch(handle)).paused():
                nvml_mig_changes.set_mode(handle, enabled)
        except (ResetNeededError, NotPermittedError) as error:
            why = str(error) if isinstance(error, ResetNeededError) else "the driver does not permit switching the mode"
            self._refused_switches[uuid] = (why, time.monotonic() + _REFUSAL_SECONDS)
            raise

    def create_mig_instance(self, uuid: str, profile: str, start: int) -> None:
        offered = profile_at(self.read_mig(uuid), profile, start)
        nvml_mig_changes.create_instance(self._handle(uuid), offered.profile_id, start, offered.placement_size)

    def destroy_mig_instance(self, uuid: str, gpu_instance_id: int) -> None:
        nvml_mig_changes.destroy_instance(self._handle(uuid), gpu_instance_id)

    def close(self) -> None:
        watches, self._xid_watches, self._handles = self._xid_watches, {}, {}
        for watch in list(watches.values()):
            watch.close()
        started, self._started = self._started, False
        if started:
            with suppress(BackendError):
                call(pynvml.nvmlShutdown)

    def _judged(self, facts: DeviceFacts, mig: Mig) -> Mig:
        """With what this process can do about it, and what the card will offer once the mode is on."""
        if not mig.enabled:
            profiles = mig.profiles or expected_profiles(facts.model, facts.memory_mib or 0)
            mig = replace(mig, profiles=profiles, manageable=self._privileged)
        refusal, until = self._refused_switches.get(facts.uuid, ("", 0.0))
        if facts.architecture == "Ampere":  # Which this service's own handle on the driver would block.
            return replace(mig, switch_obstacle="switching the mode needs a GPU reset")
        if not self._privileged:
            return replace(mig, switch_obstacle="switching the mode needs root")
        return replace(mig, switch_obstacle=refusal if time.monotonic() < until else "")

    def _start(self) -> None:
        with self._start_lock:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True

    def _read_cards(self, count: int) -> tuple[list[Card], list[str]]:
        """The cards that answer in time, and what is wrong with the others."""
        reads = [self._card_reads.start(index, partial(_read_card, index)) for index in range(count)]
        wait(reads, self._device_timeout_seconds)
        cards, problems = [], []
        for index, read in enumerate(reads):
            try:
                cards.append(read.result(timeout=0))
            except TimeoutError:
                problems.append(f"NVML's GPU {index} gave no answer in {self._device_timeout_seconds:g} s")
            except BackendError as error:
                problems.append(f"NVML's GPU {index} cannot be read ({error})")
        named = with_stable_ids([card.facts for card in cards], host_identity())
        return [replace(card, facts=facts) for card, facts in zip(cards, named, strict=True)], problems

    def _handle(self, uuid: str) -> Handle:
        try:
            return self._handles[uuid]
        except KeyError:
            raise BackendError(f"no probe has found the device {uuid}") from None


def _read_card(index: int) -> Card:
    handle = call(pynvml.nvmlDeviceGetHandleByIndex, index)
    facts, nvlinks = read_facts(handle), read_nvlinks(handle)
    with suppress(BackendError):  # Each reading reports that.
        fabric = read_fabric(handle)
        facts = replace(
            facts,
            nvlink_domain=fabric.domain if fabric else "",
            hides_fabric_state=fabric is None and bool(nvlinks.to_switches or any(_NVSWITCHES.glob("*"))),
        )
    return Card(handle, facts, nvlinks, if_known(pynvml.nvmlDeviceGetMinorNumber, handle))


def _with_links(card: Card, cards: list[Card]) -> DeviceFacts:
    links = (link_between(card, peer) for peer in cards if peer is not card)
    return replace(card.facts, links=tuple(link for link in links if link))
