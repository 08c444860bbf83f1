"""The kinds of card that the fleet has had, and which of them a job's model names mean."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rackwise.facts.gpu_models import is_unasked_fraction, model_matches, vendor_by_name
from rackwise_scheduler.planner.model.arrays import Mask
from rackwise_scheduler.planner.model.facts import DeviceFacts
from rackwise_scheduler.planner.model.mig_geometry import Geometry

_NAMES_KEPT = 1024
# No driver says that a GPU is part of the processor, so its name and its memory have to tell.
_MOST_DISPLAY_MIB = 512
_INTEL_DISPLAY = re.compile(r"\b(u?hd graphics|iris)\b", re.IGNORECASE)
# Some drivers call an Instinct card "Radeon Graphics" too, so these count only with little memory.
_AMD_DISPLAY = re.compile(
    r"radeon(\(tm\))? (graphics|\d{3}m|vega \d{1,2} graphics)|raphael|granite ridge|phoenix|rembrandt|cezanne|renoir",
    re.IGNORECASE,
)
_MOST_AMD_DISPLAY_MIB = 4096


class CardKind(NamedTuple):
    """What makes two cards interchangeable."""

    model: str
    memory_mib: int
    geometry: Geometry | None
    vendor: str = ""  # Empty for a device that is no GPU.
    is_display_chip: bool = False


def kind_of(device: DeviceFacts) -> CardKind:
    vendor = vendor_by_name(device.model) if device.vendor in ("", "simulated") else device.vendor
    return CardKind(
        device.model, device.memory_mib or 0, device.mig_geometry, vendor * device.is_gpu, is_display_chip(device)
    )


def is_display_chip(device: DeviceFacts) -> bool:
    return device.is_gpu and _is_for_display(device.model, device.memory_mib or 0)


@lru_cache(maxsize=1024)
def _is_for_display(model: str, memory_mib: int) -> bool:
    is_amds = 0 < memory_mib <= _MOST_AMD_DISPLAY_MIB and _AMD_DISPLAY.search(model)
    return bool(0 < memory_mib <= _MOST_DISPLAY_MIB or is_amds or _INTEL_DISPLAY.search(model))


class CardKinds:
    """Gives each kind of card a code, and finds the codes that a job's model names mean."""

    def __init__(self) -> None:
        self.by_code = [CardKind("", 0, None)]
        self.codes = {self.by_code[0]: 0}
        self.vendors = 0
        self._named: dict[tuple[str, ...], Mask] = {}

    def add(self, kind: CardKind) -> None:
        self.codes[kind] = len(self.by_code)
        self.by_code.append(kind)
        self.vendors = len({each.vendor for each in self.by_code if each.vendor})
        self._named.clear()

    def named(self, names: tuple[str, ...]) -> Mask:
        """By code. A display chip or a part of a card is meant only by a name that matches no whole card."""
        if names not in self._named:
            if len(self._named) == _NAMES_KEPT:
                self._named.clear()
            self._named[names] = np.logical_or.reduce([self._meant_by(name) for name in names])
        return self._named[names]

    def _meant_by(self, name: str) -> Mask:
        matches = np.array([model_matches(name, kind.model) for kind in self.by_code])
        whole: Mask = matches & [
            not (kind.is_display_chip or is_unasked_fraction(name, kind.model)) for kind in self.by_code
        ]
        return whole if whole.any() else matches
