"""Pure rules: which klib, driver, CUDA toolkit, firmware and card go together in a Nanos image."""

import re

from rackwise.errors import FailedPreconditionError

Version = tuple[int, ...]

# The newest CUDA toolkit of each driver series, from NVIDIA's release notes.
_CUDA_OF_SERIES = {
    515: (11, 7),
    520: (11, 8),
    525: (12, 0),
    530: (12, 1),
    535: (12, 2),
    545: (12, 3),
    550: (12, 4),
    555: (12, 5),
    560: (12, 6),
    565: (12, 7),
    570: (12, 8),
    575: (12, 9),
    580: (13, 0),
}
# By the name of the card in a model or a cloud's GPU type: its chip, and the first series of the open driver for it.
_CHIPS = (
    (r"t4g?|rtx[ -]20\d\d", "tu10x", 515),
    (r"a100|a30|a800", "ga100", 515),
    (r"a2|a10g?|a16|a40|rtx[ -](30\d\d|a\d000)", "ga10x", 515),
    (r"l4|l40s?|rtx[ -]40\d\d", "ad10x", 525),
    (r"g?h[128]00", "gh100", 525),
)
_CHIP_OF_ARCHITECTURE = {"Turing": ("tu10x", 515), "Ada Lovelace": ("ad10x", 525), "Hopper": ("gh100", 525)}
_AWS_CARDS = {
    "g4dn": "t4",
    "g5": "a10g",
    "g6": "l4",
    "gr6": "l4",
    "g6e": "l40s",
    "p4d": "a100",
    "p4de": "a100",
    "p5": "h100",
    "p5e": "h200",
    "p5en": "h200",
}


def mismatch(reason: str, message: str) -> FailedPreconditionError:
    return FailedPreconditionError(message, reason=reason)


def check_versions(klib: str, driver: str, cuda: Version) -> None:
    if klib != driver:
        raise mismatch(
            "KLIB_DRIVER_MISMATCH",
            f"the klib was built from driver {klib}, and the driver folder is {driver}: they must be the same",
        )
    if (series := _series(driver)) < min(_CUDA_OF_SERIES):
        raise mismatch(
            "DRIVER_TOO_OLD", f"driver {driver} has no open kernel module to build a klib from; 515 was the first"
        )
    newest = _CUDA_OF_SERIES[max(each for each in _CUDA_OF_SERIES if each <= series)]
    if cuda[:2] > newest:
        most = _written(newest)
        raise mismatch(
            "CUDA_TOO_NEW", f"it is built with CUDA {_written(cuda)}, and driver {driver} is known to run up to {most}"
        )


def aws_card(flavor: str) -> str:
    if (family := flavor.partition(".")[0]) not in _AWS_CARDS:
        known = ", ".join(_AWS_CARDS)
        raise mismatch("NO_GPU_IN_FLAVOR", f"{flavor} has no GPU that the klib can drive; take one of {known}")
    return _AWS_CARDS[family]


def firmware_for(card: str, driver: str, architecture: str = "") -> list[str]:
    named = (
        (chip, first)
        for pattern, chip, first in _CHIPS
        if re.search(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", card.lower())
    )
    if not (found := _CHIP_OF_ARCHITECTURE.get(architecture) or next(named, None)):
        raise mismatch(
            "UNKNOWN_CARD", f"no firmware is known for {card}: the klib drives Turing, Ampere, Ada and Hopper"
        )
    chip, series = found[0], _series(driver)
    if series < found[1]:
        raise mismatch("CARD_TOO_NEW", f"{card} needs driver {found[1]} or later, and this one is {driver}")
    if series < 525:
        return ["gsp.bin"]
    if series < 530:
        return ["gsp_ad10x.bin", "gsp_tu10x.bin"]  # Both, since this series divides the chips in its own way.
    return ["gsp_tu10x.bin" if chip in ("tu10x", "ga100") else "gsp_ga10x.bin"]


def check_ops_would_pick(granted: list[str], on_vfio: list[str]) -> None:
    """`ops` takes the first display devices that are bound to vfio-pci, and cannot be told which."""
    if set(picked := sorted(on_vfio)[: len(granted)]) != set(granted):
        others = ", ".join(sorted(set(picked) - set(granted)))
        raise mismatch(
            "OPS_WOULD_PICK_OTHERS",
            f"ops would take {others}, which is also bound to vfio-pci and comes first, in place of the granted "
            f"{', '.join(sorted(set(granted) - set(picked)))}",
        )


def _series(driver: str) -> int:
    return int(driver.partition(".")[0])


def _written(version: Version) -> str:
    return ".".join(map(str, version))
