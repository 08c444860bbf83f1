"""Parses `rocm-smi --json`."""

import re
from collections.abc import Mapping

from rackwise_node.backends.amd.identifiers import gfx_target, model_name, unique_id
from rackwise_node.backends.amd.links import with_links
from rackwise_node.backends.device_ids import pci_address, with_stable_ids
from rackwise_node.backends.facts import DeviceFacts, Sample
from rackwise_node.backends.tool_output import (
    OutputError,
    fields,
    first_known,
    load_json,
    mebibytes,
    text,
    watts,
    whole,
)

_CARD = re.compile(r"card([0-9]{1,4})")
_LINK_TYPE = re.compile(r"\(topology\) link type between drm devices ([0-9]{1,4}) and ([0-9]{1,4})")


def is_rocm_smi(document: object) -> bool:
    sections = fields(document)
    has_cards = any(_CARD.fullmatch(key) and isinstance(card, dict) for key, card in sections.items())
    return has_cards or "driver version" in fields(sections.get("system"))


def parse_facts(output: str, host: str) -> tuple[DeviceFacts, ...]:
    cards, system = _sections(output)
    link_types = {
        frozenset(map(int, match.groups())): text(value)
        for key, value in system.items()
        if (match := _LINK_TYPE.fullmatch(key))
    }
    return tuple(with_links(_devices(cards, system, host), link_types).values())


def parse_samples(output: str, host: str) -> dict[str, Sample]:
    """By device id, so the output must include each card's unique id and PCI bus."""
    cards, system = _sections(output)
    return {device.uuid: _sample(cards[index]) for index, device in _devices(cards, system, host).items()}


def _sections(output: str) -> tuple[dict[int, Mapping[str, object]], Mapping[str, object]]:
    document = load_json(output)
    if not is_rocm_smi(document):
        raise OutputError('it has no "card0", nor any other card')
    sections = fields(document)
    cards = {int(match[1]): fields(card) for key, card in sections.items() if (match := _CARD.fullmatch(key))}
    return {index: cards[index] for index in sorted(cards)}, fields(sections.get("system"))


def _devices(
    cards: Mapping[int, Mapping[str, object]], system: Mapping[str, object], host: str
) -> dict[int, DeviceFacts]:
    devices = with_stable_ids([_facts(card, system) for card in cards.values()], host)
    return dict(zip(cards, devices, strict=True))


def _facts(card: Mapping[str, object], system: Mapping[str, object]) -> DeviceFacts:
    names = [text(card.get("card series")), text(card.get("device name"))]
    # "Card model" is nearly always a number, which names a board and not a product.
    if not (board := text(card.get("card model"))).startswith("0x"):
        names.append(board)
    return DeviceFacts(
        uuid=unique_id(card.get("unique id")),
        vendor="amd",
        model=model_name(names, card.get("device id") or board),
        architecture=gfx_target(card.get("gfx version")),
        memory_mib=mebibytes(card.get("vram total memory (b)"), bare_unit="B") or None,
        pci_address=pci_address(text(card.get("pci bus"))),
        numa_node=whole(card.get("(topology) numa node")),
        power_limit_watts=_power_limit(card),
        driver_version=text(system.get("driver version")),
    )


def _power_limit(card: Mapping[str, object]) -> int | None:
    """The second die of an MI250 shows 0: the first one's limit covers both."""
    return watts(card.get("max graphics package power (w)")) or None


def _sample(card: Mapping[str, object]) -> Sample:
    sensors = (card.get(f"temperature (sensor {sensor}) (c)") for sensor in ("edge", "junction"))
    meters = (card.get(f"{meter} graphics package power (w)") for meter in ("average", "current socket"))
    return Sample(
        temperature_celsius=first_known(*map(whole, sensors)),
        utilization_percent=whole(card.get("gpu use (%)")),
        memory_used_mib=mebibytes(card.get("vram total used memory (b)"), bare_unit="B"),
        power_watts=first_known(*map(watts, meters)),
        power_limit_watts=_power_limit(card),
    )
