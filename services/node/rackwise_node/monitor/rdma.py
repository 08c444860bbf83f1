"""Watches the host's RDMA ports, without which a job on several nodes hangs or crawls."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter

from rackwise_node.state.state_file import StateFile

_ACTIVE = "ACTIVE"


def ports_file(path: Path) -> StateFile[bool]:
    return StateFile(path, TypeAdapter(dict[str, bool]), "learn again which RDMA ports are in use")


class RdmaPorts:
    """Most hosts have ports without a cable, so unless the operator lists them, those count that have ever been up."""

    def __init__(self, root: Path, wanted: Sequence[str] | None, seen: StateFile[bool]) -> None:
        self.fault = ""
        self._folder, self._wanted, self._seen = root / "sys/class/infiniband", wanted, seen

    async def read(self) -> None:
        states = await asyncio.to_thread(self._states)
        if new := {port for port, state in states.items() if state == _ACTIVE} - self._seen.records.keys():
            self._seen.records |= dict.fromkeys(new, True)
            self._seen.save_if_possible()
        ports = sorted(self._seen.records) if self._wanted is None else self._wanted
        found = {port: states.get(port, "missing") for port in ports}
        self.fault = ", ".join(
            f"RDMA port {port} is {state.lower()}" for port, state in found.items() if state != _ACTIVE
        )

    async def run(self, seconds: float, on_change: Callable[[], None]) -> NoReturn:
        while True:
            await asyncio.sleep(seconds)
            before = self.fault
            await self.read()
            if self.fault != before:
                on_change()

    def _states(self) -> dict[str, str]:
        """By names such as mlx5_0:1. A virtual function comes and goes with its pod, and is left out."""
        states = {}
        for file in self._folder.glob("*/ports/*/state"):
            device = file.parents[2]
            with suppress(OSError):
                if not (device / "device/physfn").exists():
                    states[f"{device.name}:{file.parent.name}"] = file.read_text().rpartition(":")[2].strip()
        return states
