"""Keeps a node's repair on its host, so that it goes on after a reboot and no card is repaired over and over."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from rackwise_node.state.state_file import StateFile


@dataclass(slots=True)
class RepairRecord:
    repair: dict[str, Any] = field(default_factory=dict)  # The newest, as protobuf JSON.
    rebooted_from: str = ""  # The boot in which its reboot command was run.
    tried_at_ns: dict[str, int] = field(default_factory=dict)  # By card.
    given_up: set[str] = field(default_factory=set)  # The cards that stay out until an operator clears them.


def repair_file(path: Path) -> StateFile[RepairRecord]:
    return StateFile(path, TypeAdapter(dict[str, RepairRecord]), "forget which cards were repaired lately")
