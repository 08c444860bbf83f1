"""The files of a host with NVIDIA's driver and an RDMA card, in a temporary folder."""

import os
import stat

DRIVER = "580.105.08"


def make_driver_root(root):
    """The double's cards have the minors 4 and 5. As root they are real nodes, with the numbers of harmless devices."""
    minors = {
        "nvidiactl": 3,
        "nvidia-uvm": 3,
        "nvidia4": 8,
        "nvidia5": 9,
        "infiniband/uverbs0": 3,
        "infiniband/umad0": 3,
    }
    (root / "dev/infiniband").mkdir(parents=True)
    for name, minor in minors.items():
        os.mknod(root / "dev" / name, 0o666 | (stat.S_IFREG if os.geteuid() else stat.S_IFCHR), os.makedev(1, minor))
    files = {
        f"usr/lib64/libcuda.so.{DRIVER}": "the driver's library\n",
        "usr/lib64/libnvidia-ml.so.470.57.02": "left by an earlier driver\n",
        "proc/devices": "195 nvidia\n508 nvidia-caps\n509 nvidia-caps-imex-channels\n",
    }
    for instance in range(20, 24):
        for offset, place in enumerate(("access", "ci0/access")):
            files[f"proc/driver/nvidia/capabilities/gpu4/mig/gi{instance}/{place}"] = (
                f"DeviceFileMinor: {9 * instance + offset}\n"
            )
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root
