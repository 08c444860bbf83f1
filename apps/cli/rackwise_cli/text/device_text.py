"""Devices, in words."""

from rackwise.text import enum_word
from rackwise.units import format_mib
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT, Device
from rackwise_cli.output import optional


def condition(device: Device) -> str:
    return enum_word(device, "health" if device.state == DEVICE_STATE_PRESENT else "state")


def device_notes(device: Device) -> list[str]:
    notes = ["simulated"] * device.simulated + ["MIG mode"] * device.mig.enabled + [device.health_reason]
    if device.HasField("foreign_use"):
        notes.append(f"foreign use of {optional(device.foreign_use, 'memory_mib', format_mib) or 'unknown size'}")
    return list(filter(None, notes))
