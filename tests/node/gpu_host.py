"""Real Rackwise processes on a host whose only GPUs are those of the NVML double."""

import json
import subprocess
from itertools import cycle

import pytest

from rackwise import Client, RefusedError, job
from rackwise.addresses import node_socket
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from rackwise.v1.device_pb2 import DEVICE_STATE_PRESENT, HEALTH_HEALTHY
from rackwise.v1.node_pb2 import GetAssignmentRequest
from tests.node.backends.mps_stand_in import install_mps
from tests.node.backends.nvml_double import NvmlDouble
from tests.processes import RACKWISE, Server, clean_environment, eventually, run_rackwise

QUICK = (
    "--set=monitor_seconds=0.05",
    "--set=heartbeat_seconds=0.1",
    "--set=detect_seconds=0.2",
    "--set=idle_watts=0",
    "--set=check_when=",
)
_CHANGEABLE = (
    "temperature",
    "utilization",
    "processes",
    "mps_processes",
    "used_mib",
    "lost",
    "hang",
    "corrupts_memory",
    "errors",
)


def hardware_environment(double, folder):
    """The double and a stand-in for MPS, with the host's own tools out of reach."""
    install_mps(folder / "tools")
    return {**double.environment, "PATH": folder / "tools", "ROCM_PATH": folder / "no-tools"}


class GpuHost:
    """Runs `rackwise up`; or, given a control plane's address, only the node service."""

    def __init__(self, folder, gpus, *, name="gpu-host", server=None):
        folder.mkdir(exist_ok=True)
        self.name, self.gpus = name, gpus
        self.state, self.socket = folder / "state", node_socket(folder / "state")
        self.double = NvmlDouble(folder, gpus)
        self.uuids = self.double.uuids
        self.environment = hardware_environment(self.double, folder)
        self.process = self.client = None
        self._folder, self._server = folder, server
        self.program, self._started = RACKWISE, []
        self.listen = "127.0.0.1:0"
        self._marker_watts = cycle(range(200, 300))

    def start(self, *flags):
        return self.launch(*flags).connect()

    def launch(self, *flags):
        command = ("serve", "node", "--server", self._server) if self._server else ("up", "--listen", self.listen)
        host = ("--insecure", "--state", self.state, "--node-name", self.name, "--label", f"rack={self.name}")
        quick = [each for each in QUICK if not any(str(flag).startswith(each.rpartition("=")[0]) for flag in flags)]
        if self.program is not RACKWISE:  # The release made no checks.
            quick.remove("--set=check_when=")
        self.process = Server(
            self._folder / "log", *command, *host, *quick, *flags, environment=self.environment, program=self.program
        )
        return self

    def connect(self):
        self.process.wait_ready()
        self.address = self._server or self.process.address
        self.client = Client(self.address, socket=str(self.socket))
        eventually(lambda: not self.client.get_stats().stale_views)
        return self

    def kill(self):
        if self.client:
            self.client.close()
        if self.process:
            self.process.__exit__()

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.kill_spawned()
        self.kill()

    def run(self, *arguments):
        addresses = {"RACKWISE_SERVER": self.address, "RACKWISE_SOCKET": self.socket}
        return run_rackwise(*arguments, environment=self.environment | addresses)

    def addresses(self):
        return {"RACKWISE_SERVER": self.address, "RACKWISE_STATE": self.state}

    def spawn(self, *arguments, **options):
        """A `rackwise` command, whose input closes when the test ends."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command, environment = [*self.program, *map(str, arguments)], clean_environment(self.addresses())
        self._started.append(subprocess.Popen(command, text=True, env=environment, **pipes, **options))
        return self._started[-1]

    def kill_spawned(self):
        while self._started:
            with self._started.pop() as process:
                process.kill()

    def run_json(self, *arguments, status=0):
        result = self.run(*arguments, "-o", "json")
        assert result.returncode == status, result.stdout + result.stderr
        return json.loads(result.stdout)

    def job(self, job_id, *slots, **needs):
        """For this host alone, pinned to the cards in these slots if any are given."""
        return job(job_id, uuids=[self.uuids[slot] for slot in slots], selector=f"rack={self.name}", **needs)

    def hold(self, job_id, *slots, **needs):
        """Waits until the scheduler can grant it."""
        wanted = self.job(job_id, *slots, **needs)
        eventually(lambda: not self.refusal(wanted))
        return self.client.allocate(wanted).allocation

    def refusal(self, wanted):
        """Why the job would be refused now; empty if it would be granted."""
        try:
            self.client.validate(wanted)
        except RefusedError as error:
            return f"{error.reason}: {error.message}"
        return ""

    def refused_for(self, words, wanted):
        eventually(lambda: words in self.refusal(wanted))
        with pytest.raises(RefusedError):
            self.client.allocate(wanted)

    def device(self, slot):
        return self.client.get_device(self.uuids[slot])

    def device_once(self, slot, health):
        return eventually(lambda: (device := self.device(slot)).health == health and device)

    def allocation_once(self, allocation, check):
        return eventually(lambda: check(now := self.client.get_allocation(allocation)) and now)

    def still_holds(self, allocation):
        now = self.client.get_allocation(allocation)
        return now.state == ALLOCATION_STATE_ACTIVE and now.shards[0].devices == allocation.shards[0].devices

    def two_more_samples(self, slot):
        """Returns once the node has read the card anew, and inventory has heard."""
        for watts in (101, 102):
            self.double.update(slot, power_watts=watts)
            eventually(lambda watts=watts: self.readings().get(self.uuids[slot]) == watts)

    def readings(self):
        return {each.device_uuid: each.power_watts for node in self.client.list_readings() for each in node.readings}

    def restore(self):
        """Makes every card as it was at the start, and idle, for the next test."""

        def in_service(slot):
            device = self.device(slot)
            if device.fault_id:
                self.client.clear_quarantine(device)
            fit = (device.health, device.state) == (HEALTH_HEALTHY, DEVICE_STATE_PRESENT)
            return fit and not self.refusal(self.job("spare", slot))

        self.kill_spawned()
        slots = range(len(self.gpus))
        self.double.update_host(order=list(slots), errors={}, hang=False)
        watts = next(self._marker_watts)  # Once inventory shows it, no reading of the last test is still on its way.
        for slot, gpu in enumerate(self.gpus):
            self.double.update(slot, power_watts=watts, **{key: getattr(gpu, key) for key in _CHANGEABLE})
        for allocation in self.client.list_allocations(node=self.name):
            self.client.force_release(allocation)
        eventually(lambda: not self.client.call(GetAssignmentRequest()).assignment.shards)
        eventually(lambda: self.readings() == dict.fromkeys(self.uuids, watts))
        eventually(lambda: all(map(in_service, slots)))
