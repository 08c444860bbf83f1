"""All that the node service keeps in its state folder."""

from pathlib import Path

from rackwise_node.assignment.acceptance import names_file
from rackwise_node.hardware.lifecycle import used_devices_file
from rackwise_node.hardware.passthrough import passed_cards_file
from rackwise_node.hardware.shared_limits import shared_limits_file
from rackwise_node.hardware.shim_trials import trials_file
from rackwise_node.hardware.steps.mps import MpsDaemons, default_folder
from rackwise_node.hardware.steps.power import PowerCaps
from rackwise_node.hardware.steps.time_slice import TimeSlices
from rackwise_node.monitor.fault_file import FaultFile
from rackwise_node.monitor.rdma import ports_file
from rackwise_node.monitor.sightings import ProcessFile
from rackwise_node.runner.journal import ShardJournal
from rackwise_node.shim import folders
from rackwise_node.state.claim_files import ClaimFiles
from rackwise_node.upkeep.checks import checks_file
from rackwise_node.upkeep.repair_file import repair_file


class Records:
    """The files of the state folder, which all the nodes of one service share."""

    def __init__(self, state: Path, mps_folder: Path | None = None, shim_folder: Path | None = None) -> None:
        self.faults = FaultFile(state / "faults.json")
        self.processes = ProcessFile(state / "processes.json")
        self.caps = PowerCaps(state / "power-limits.json")
        self.shared_limits = shared_limits_file(state / "shared-limits.json")
        self.daemons = MpsDaemons(state / "mps-daemons.json", mps_folder or default_folder(state))
        self.shims = folders.ShimFolders(shim_folder or folders.default_folder(state))
        self.shim_trials = trials_file(state / "shim-trials.json")
        self.slices = TimeSlices(state / "time-slices.json")
        self.names = names_file(state / "accepted.json")
        self.used_devices = used_devices_file(state / "used-devices.json")
        self.shards = ShardJournal(state)
        self.passed_cards = passed_cards_file(state / "vfio.json")
        self.claims = ClaimFiles(state / "claimed")
        self.checks = checks_file(state / "checks.json")
        self.repair = repair_file(state / "repair.json")
        self.rdma_ports = ports_file(state / "rdma-ports.json")
