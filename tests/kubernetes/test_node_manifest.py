"""The node service with its DaemonSet's own settings, on a node whose driver the GPU Operator installed."""

from pathlib import Path

import pytest
import yaml

from tests.kubernetes.kubelet import Kubelet
from tests.kubernetes.site import MANIFESTS
from tests.kubernetes.test_kubelet_plugin import PodHost
from tests.node.driver_root import DRIVER, make_driver_root

pytestmark = [pytest.mark.kubernetes, pytest.mark.slow]

OPERATORS_ROOT = "/run/nvidia/driver"


def test_a_pod_gets_the_driver_from_the_gpu_operators_folder(tmp_path):
    pod = yaml.safe_load((MANIFESTS / "node/node.yaml").read_text())["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    (mount,) = (each for each in container["volumeMounts"] if each["mountPath"] == variables["RACKWISE_DRIVER_ROOT"])
    (volume,) = (each for each in pod["volumes"] if each["name"] == mount["name"])
    assert volume["hostPath"]["path"] == variables["RACKWISE_KUBELET_DRIVER_ROOT"] == "/"
    assert mount["mountPropagation"] == "HostToContainer"  # The Operator mounts its folder anew at each start.

    with Kubelet() as kubelet, PodHost(tmp_path, kubelet) as host:
        host.root = tmp_path / "node-without-a-driver"
        host.root.mkdir()
        host.start()
        installed = make_driver_root(host.root / OPERATORS_ROOT.lstrip("/"))
        (installed / "usr/bin").mkdir()
        (installed / "usr/bin/nvidia-smi").touch()
        host.book("pod", 0)
        edits = kubelet.edits_for(kubelet.prepare("pod")["pod"])
    paths = {each["hostPath"] for each in (*edits["deviceNodes"], *edits["mounts"])}
    wanted = {"dev/nvidiactl", "dev/nvidia-uvm", "usr/bin/nvidia-smi", f"usr/lib64/libcuda.so.{DRIVER}"}
    assert {str(Path(OPERATORS_ROOT, each)) for each in wanted} <= paths
