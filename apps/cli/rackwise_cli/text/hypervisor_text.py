"""The settings with which QEMU and libvirt take cards that are bound to vfio-pci."""

import re
import shlex
from html import escape

from rackwise.v1.workload_pb2 import PrepareMachineResponse


def qemu_settings(machine: PrepareMachineResponse) -> str:
    """As lines for a shell. A card's functions keep their numbers, behind a root port of their own."""
    words = []
    for index, card in enumerate(machine.cards):
        port = f"rackwise{index}"
        words += ["-device", f"pcie-root-port,id={port},chassis={100 + index}"]
        for address in card.pci_addresses:
            several = ",multifunction=on" * (len(card.pci_addresses) > 1 and address == card.pci_addresses[0])
            words += ["-device", f"vfio-pci,host={address},bus={port},addr=0.{address[-1]}{several}"]
    exports = [f"export {name}={shlex.quote(value)}" for name, value in sorted(machine.environment.items())]
    return "\n".join([*exports, f"QEMU_DEVICES={shlex.quote(' '.join(words))}"])


def libvirt_settings(machine: PrepareMachineResponse) -> str:
    """The devices are not managed, since the node binds them."""
    lines = ["<domain xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>", "  <devices>"]
    for address in (address for card in machine.cards for address in card.pci_addresses):
        parts = zip(("domain", "bus", "slot", "function"), re.split("[:.]", address), strict=True)
        source = " ".join(f"{part}='0x{number}'" for part, number in parts)
        lines += [
            "    <hostdev mode='subsystem' type='pci' managed='no'>",
            "      <driver name='vfio'/>",
            f"      <source><address {source}/></source>",
            "    </hostdev>",
        ]
    variables = [
        f"    <qemu:env name='{escape(name)}' value='{escape(value)}'/>" for name, value in machine.environment.items()
    ]
    return "\n".join([*lines, "  </devices>", "  <qemu:commandline>", *variables, "  </qemu:commandline>", "</domain>"])
