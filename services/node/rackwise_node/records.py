"""All that the node service keeps in its state folder."""

from pathlib import Path

from rackwise_node.admission import names_file
from rackwise_node.monitor.fault_file import FaultFile
from rackwise_node.monitor.process_file import ProcessFile
from rackwise_node.steps.power import PowerCaps


class Records:
    def __init__(self, state: Path) -> None:
        self.faults = FaultFile(state / "faults.json")
        self.processes = ProcessFile(state / "processes.json")
        self.caps = PowerCaps(state / "power-limits.json")
        self.names = names_file(state / "accepted.json")
