"""`rackwise up` on two pretend NVIDIA cards, beside a generic plugin whose two devices are /dev/zero and /dev/full."""

import getpass
import os
import shlex
from contextlib import suppress

import psutil
import yaml

from rackwise import UnimplementedError
from rackwise.v1.accelerator_pb2 import ListAcceleratorsRequest
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_RELEASED
from rackwise.v1.device_pb2 import HEALTH_HEALTHY
from rackwise.v1.job_pb2 import DeviceRequest, Job
from tests.node.backends.nvml_double import Gpu
from tests.node.driver_root import make_driver_root
from tests.node.gpu_host import GpuHost
from tests.node.podman import CONTAINER_OPTIONS, Podman
from tests.processes import Server, eventually, free_address

COMPRESS = "com.example/fpga/compress"
USER = getpass.getuser() if os.geteuid() else "nobody"
CARD_MIB, RESERVED_MIB = 2600, 100


def fpga_config(folder):
    """Its commands note each call, fail while there is a file of their name, and wait while there is one named hold."""
    (folder / "libcompress.so").write_text("the runtime's library\n")

    def command(step):
        waiting = f"while [ -e {folder}/hold ]; do /bin/sleep 0.02; done"
        script = (
            f'echo {step} "$@" >> {folder}/calls; {waiting}; [ ! -e {folder}/{step} ] || {{ echo it jammed; exit 1; }}'
        )
        return ["/bin/sh", "-c", script, "-", "{id}", "{runtime}"]

    library = {"host": str(folder / "libcompress.so"), "container": "/opt/fpga/libcompress.so"}
    return {
        "kind": "fpga",
        "vendor": "example",
        "model": "Example F1",
        "runtimes": [{"name": f"{COMPRESS}:1.2", "mounts": [library]}],
        "devices": [
            {"id": "f0", "paths": [{"host": "/dev/zero", "container": "/dev/fpga0"}]},
            {"id": "f1", "paths": [{"host": "/dev/full", "container": "/dev/fpga1"}]},
        ],
        "environment": {"FPGA_IDS": "{ids}"},
        "prepare": command("prepare"),
        "reset": command("reset"),
    }


def fpga_job(job_id, count=1, runtime=f"{COMPRESS}:1.0"):
    return Job(id=job_id, requests=[DeviceRequest(name="fpga", count=count, runtime=runtime)])


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Workshop(GpuHost):
    def __init__(self, folder):
        super().__init__(folder, [Gpu(memory_mib=CARD_MIB, reserved_mib=RESERVED_MIB)] * 2, name="shop")
        self.folder, self.plugin = folder, None
        self.environment["ftp_proxy"] = "http://operator:hush@127.0.0.1:9"
        self.fpgas = ["shop.fpga.f0", "shop.fpga.f1"]
        self.listen = free_address()
        self.podman = Podman()
        (folder / "data").mkdir()
        (folder / "data/set").write_text("samples\n")
        settings = {
            "good_samples": 1,
            "monitor_seconds": 0.2,
            "detect_seconds": 60,
            "allow_gpu_proof": False,
            "idle_retry_seconds": 600,
            "turn_stretch": 0,
            "driver_root": make_driver_root(folder / "host"),
            "container_engine": shlex.join(self.podman.command),
            "container_options": shlex.join(CONTAINER_OPTIONS),
            "execute": "commands,images",
            "execute_user": USER,
            "permitted_mounts": f"{folder}/data:ro",
            "advertise_address": "localhost",
        }
        self._flags = [f"--set={key}={value}" for key, value in settings.items()]
        (folder / "fpga.yaml").write_text(yaml.safe_dump(fpga_config(folder)))

    def start(self):
        self.start_plugin()
        super().start(*self._flags)
        self.tidy()
        return self

    def restart(self, meanwhile=lambda: None):
        """As after a crash."""
        self.kill()
        meanwhile()
        super().start(*self._flags)

    def start_plugin(self):
        arguments = ("plugins", "serve", self.folder / "fpga.yaml")
        self.plugin = Server(
            self.folder / "plugin.log", *arguments, environment={"RACKWISE_STATE": self.state}, program=self.program
        )

    def plugin_calls(self):
        calls = self.folder / "calls"
        return [line.strip() for line in calls.read_text().splitlines()] if calls.exists() else []

    def released(self, allocation):
        return self.allocation_once(allocation, lambda now: now.state == ALLOCATION_STATE_RELEASED)

    def release_all(self):
        with suppress(UnimplementedError):  # The test of an upgrade begins with the released services.
            for submission_id in {job.submission_id for job in self.client.list_jobs()}:
                self.client.stop_submission(submission_id, grace=0)
        for allocation in self.client.list_allocations():
            self.client.release(allocation, final=True)
        eventually(lambda: not list(self.client.list_allocations()))

    def tidy(self):
        def all_healthy():
            devices = list(self.client.list_devices(node=self.name))
            for device in devices:
                if device.fault_id:
                    self.client.clear_quarantine(device)
            return [device.health for device in devices] == [HEALTH_HEALTHY] * 4

        self.kill_spawned()
        for name in ("prepare", "reset", "hold"):
            (self.folder / name).unlink(missing_ok=True)
        self.release_all()
        eventually(lambda: not self.client.call(ListAcceleratorsRequest()).accelerators)
        eventually(all_healthy)
        eventually(lambda: not self.refusal(self.job("both", 0, 1)) and not self.refusal(fpga_job("both", 2)))
        (self.folder / "calls").unlink(missing_ok=True)

    def __exit__(self, *_exception):
        super().__exit__()
        if self.plugin:
            self.plugin.__exit__()
        self.podman.close()
