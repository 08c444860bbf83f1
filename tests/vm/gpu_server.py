"""A guest that boots systemd and has pretend NVIDIA cards, with the node service installed as docs/node.md says."""

import shlex
import shutil
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.node.backends.nvml_double import Gpu, NvmlDouble
from tests.node.device_opens import UNUSED_MAJOR
from tests.node.driver_root import DRIVER
from tests.vm.guest import Guest
from tests.vm.hosts import PATIENT
from tests.vm.kernel import CHECKOUT, module_code

UNITS = "/etc/systemd/system"
KUBELET = "/var/lib/kubelet"
SCENARIO = "/dev/shm/nvml-scenario"  # The doubles write beside it, and the unit leaves little else writable.
CARDS = ("GPU-d0000000-0000-4000-8000-000000000000", "GPU-d0000000-0000-4000-8000-000000000001")
CARD_NODES = ("/dev/nvidia4", "/dev/nvidia5")
IMAGE = "localhost/busybox"
UVM_STAND_IN = "dummy"  # A real module, which the kernel lets only a process with the capability load.

_LIBRARIES = "/usr/lib/x86_64-linux-gnu"
_PATIENT_NODE = {"driver_timeout_seconds": 120, "reset_timeout_seconds": 280, "good_samples": 1}
_MODPROBE = f"""#!/bin/sh
[ "$*" = "-u -c 0" ] && busybox insmod /usr/lib/uvm.ko && mknod -m 666 /dev/nvidia-uvm c {UNUSED_MAJOR + 1} 0
"""


@contextmanager
def gpu_server(folder):
    """Beside the node service runs a control plane with TLS, whose admin every command is."""
    driver = _driver_files(folder / "driver")
    with Guest(folder, systemd=True, also_shared=[driver]) as guest:
        guest.write("/fleet.yaml", "nodes: [{name: other, gpus: 1, model: L4, memory_mib: 1024}]")
        flags = " ".join(f"--set={name}={value}" for name, value in PATIENT.items())
        guest.start("up", f"rackwise up --state /head --simulate /fleet.yaml --listen 127.0.0.1:7400 {flags}")
        guest.run(f"systemctl start dbus && mkdir -p {KUBELET}/plugins_registry")
        _install_driver(guest, driver)
        _install_rackwise(guest)
        guest.wait_for_words("up", "ready on")
        guest.export(
            RACKWISE_SERVER="127.0.0.1:7400",
            RACKWISE_SOCKET="/run/rackwise/node.sock",
            RACKWISE_CA_FILE="/head/ca.pem",
            RACKWISE_TOKEN=guest.run("cat /head/admin.token"),
        )
        guest.run("umask 077 && rackwise identity join-token guest > /etc/rackwise/join.token")
        guest.run("systemctl daemon-reload && systemctl enable --now rackwise-node")
        _wait_until_ready(guest)
        guest.run("rm /etc/rackwise/join.token")
        yield guest


def restart(guest):
    guest.run("systemctl daemon-reload && systemctl restart rackwise-node || ! journalctl -u rackwise-node")
    _wait_until_ready(guest)


def run_as_the_service(guest, script, *, wait=True):
    """In a copy of the shipped unit that has another command, and so all of its restrictions."""
    guest.write("/script.sh", script)
    own = "[Service]\nType=oneshot\nRestart=no\nExecStart=\nExecStart=/bin/sh -e /script.sh\n"
    guest.write(f"{UNITS}/script.service.d/own.conf", f"{own}StandardOutput=truncate:/script.log\n")
    guest.run(f"cp {CHECKOUT}/deploy/rackwise-node.service {UNITS}/script.service && systemctl daemon-reload")
    if not wait:
        return guest.run("systemctl start --no-block script")
    return guest.run("systemctl start script && cat /script.log || ! cat /script.log")


def import_image(guest):
    """Once, since Podman is slow here."""
    programs = "mkdir -p /image/bin && cp /usr/bin/busybox /image/bin && chroot /image /bin/busybox --install -s /bin"
    guest.run(f"test -e /image || ({programs} && tar -c -C /image . | podman import --change ENV=PATH=/bin - {IMAGE})")


def _wait_until_ready(guest):
    since_start = "journalctl _SYSTEMD_INVOCATION_ID=$(systemctl show --value -p InvocationID rackwise-node)"
    log = guest.eventually(f"{since_start} | grep -q 'ready on\\|error:' && {since_start}")
    assert "ready on" in log, log


def _driver_files(folder):
    folder.mkdir()
    double = NvmlDouble(folder, [Gpu(uuid=uuid, memory_mib=600, reserved_mib=100) for uuid in CARDS])
    shutil.copytree(double.environment["LD_LIBRARY_PATH"], folder, dirs_exist_ok=True)
    (folder / "uvm.ko").write_bytes(module_code(UVM_STAND_IN))
    return folder


def _install_driver(guest, files):
    """No driver serves the device nodes. As after a boot, nothing has loaded nvidia-uvm yet."""
    for name in ("libcuda.so", "libnvidia-ml.so"):
        guest.run(f"cd {_LIBRARIES} && cp {files}/{name}.1 {name}.{DRIVER} && ln -sf {name}.{DRIVER} {name}.1")
    guest.run(f"cp {files}/nvml-scenario {SCENARIO} && cp {files}/uvm.ko /usr/lib")
    guest.run(f"systemctl set-environment NVML_DOUBLE_SCENARIO={SCENARIO}")
    for path, minor in {"/dev/nvidiactl": 255, CARD_NODES[0]: 4, CARD_NODES[1]: 5}.items():
        guest.run(f"mknod -m 666 {path} c 195 {minor}")
    guest.write("/usr/bin/nvidia-modprobe", _MODPROBE)
    guest.run("chmod +x /usr/bin/nvidia-modprobe")


def _install_rackwise(guest):
    """The checkout and its packages are mounted below /opt/rackwise, since the unit would not see them in /tmp."""
    mounts = {Path(sysconfig.get_path("purelib")): "/opt/rackwise/packages", CHECKOUT: "/opt/rackwise/checkout"}
    sources = [CHECKOUT, *CHECKOUT.glob("services/*"), *CHECKOUT.glob("apps/*")]
    paths = ["/opt/rackwise/packages", *(f"{mounts[CHECKOUT]}/{each.relative_to(CHECKOUT)}" for each in sources)]
    guest.run(f"{Path(sys.executable).resolve()} -m venv --without-pip /opt/rackwise")
    for source, place in mounts.items():
        guest.run(f"mkdir {place} && mount --bind {shlex.quote(str(source))} {place}")
    guest.write(f"{sysconfig.get_path('purelib', vars={'base': '/opt/rackwise'})}/rackwise.pth", "\n".join(paths))
    launcher = Path(sys.prefix, "bin/rackwise")
    guest.run(f"cp {launcher} /opt/rackwise/bin && sed -i '1c #!/opt/rackwise/bin/python' /opt/rackwise/bin/rackwise")

    settings = yaml.safe_load((CHECKOUT / "deploy/node.yaml").read_text()) | PATIENT | _PATIENT_NODE
    settings |= {"server": "127.0.0.1:7400", "kubelet_folder": KUBELET, "container_options": "--network=none"}
    settings |= {"execute": "commands,images", "execute_user": "jobs"}
    guest.write("/etc/rackwise/node.yaml", yaml.safe_dump(settings))
    guest.run(f"cp {CHECKOUT}/deploy/*.service {UNITS}")
