"""The device nodes that each backend names for processes on the host."""

from dataclasses import replace

import pytest

from rackwise_node.backends.amd.backend import AmdBackend
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.handover import Handover, HostNodes, Share
from rackwise_node.backends.intel.backend import IntelBackend
from rackwise_node.backends.nvidia.backend import NvidiaBackend
from rackwise_node.cgroups.device_numbers import DeviceNumber
from tests.node.backends.stand_in_tools import StandInTools

ADDRESS = "0000:1b:00.0"
CARD = DeviceFacts("x", "vendor", "model", pci_address=ADDRESS)
DRM = {DeviceNumber(226, 1), DeviceNumber(226, 129)}


@pytest.fixture
def root(tmp_path):
    files = {
        f"sys/bus/pci/devices/{ADDRESS}/drm/card1/dev": "226:1\n",
        f"sys/bus/pci/devices/{ADDRESS}/drm/renderD129/dev": "226:129\n",
        "sys/bus/pci/devices/0000:3d:00.0/drm/renderD137/dev": "226:137\n",
        "sys/class/kfd/kfd/topology/nodes/0/properties": "location_id 0\ndomain 0\ndrm_render_minor 0\n",
        "sys/class/kfd/kfd/topology/nodes/1/properties": "location_id 6912\ndomain 0\ndrm_render_minor 129\n",
        "sys/class/kfd/kfd/topology/nodes/2/properties": "location_id 6913\ndomain 0\ndrm_render_minor 130\n",
        "proc/devices": "Character devices:\n234 nvidia-fs\n508 nvidia-caps\n\nBlock devices:\n  9 gdrdrv\n",
        f"proc/driver/nvidia/gpus/{ADDRESS}/information": "Model: \t\t H100\nDevice Minor: \t 3\n",
        "proc/driver/nvidia/capabilities/gpu3/mig/gi1/access": "DeviceFileMinor: 417\n",
        "proc/driver/nvidia/capabilities/gpu3/mig/gi1/ci0/access": "DeviceFileMinor: 418\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_backend_that_names_none_gets_those_of_its_pci_address_also_under_vfio(root):
    assert IntelBackend().host_nodes(Share(CARD), root) == HostNodes(DRM)
    assert IntelBackend().host_nodes(Share(replace(CARD, pci_address="")), root) == HostNodes()
    (root / f"sys/bus/pci/devices/{ADDRESS}/iommu_group").symlink_to("../../../kernel/iommu_groups/12")
    (root / "sys/class/vfio/12").mkdir(parents=True)
    (root / "sys/class/vfio/12/dev").write_text("243:0\n")
    assert IntelBackend().host_nodes(Share(CARD), root).own == DRM | {DeviceNumber(243, 0)}


def test_an_amd_partition_has_its_own_render_node(root):
    assert AmdBackend().host_nodes(Share(CARD), root).own == DRM
    assert AmdBackend().host_nodes(Share(replace(CARD, pci_address="0000:1b:00.1")), root).own == {
        DeviceNumber(226, 130)
    }


def test_an_nvidia_card_needs_no_files_and_no_nvml_and_its_mig_instance_adds_its_capabilities(root):
    backend = NvidiaBackend(proc_driver=root / "proc/driver/nvidia")
    shared = {DeviceNumber(195, 254), DeviceNumber(195, 255), DeviceNumber(234)}
    assert backend.host_nodes(Share(CARD), root) == HostNodes(DRM | {DeviceNumber(195, 3)}, shared)
    instance = {DeviceNumber(195, 3), DeviceNumber(508, 417), DeviceNumber(508, 418)}
    assert backend.host_nodes(Share(CARD, gpu_instance_id=1), root) == HostNodes(instance, shared)


def test_nvidia_uvm_is_loaded_before_a_job_needs_its_number(root, monkeypatch):
    tools, backend = StandInTools(root / "bin"), NvidiaBackend(proc_driver=root / "proc/driver/nvidia")
    tools.script("nvidia-modprobe", f'[ "$*" = "-u -c 0" ] && echo "511 nvidia-uvm" > {root}/proc/devices')
    monkeypatch.setenv("PATH", str(tools.folder))
    backend.prepare(Handover("a", (Share(CARD),), root=root))
    assert DeviceNumber(511) in backend.host_nodes(Share(CARD), root).shared
