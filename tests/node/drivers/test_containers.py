"""Real containers under real podman."""

import json
import shutil
from pathlib import Path

import psutil
import pytest

from rackwise.v1.accelerator_pb2 import ListAcceleratorsRequest
from tests.node.driver_root import DRIVER
from tests.node.glibc_image import COMPAT, MULTIARCH, add_compat, add_glibc, build
from tests.node.podman import CONTAINER_OPTIONS
from tests.node.workshop import COMPRESS, fpga_job
from tests.processes import eventually

pytestmark = [pytest.mark.container, pytest.mark.slow]

LOOK = "env; ls /dev; cat /usr/lib64/libcuda.so.1 /opt/fpga/libcompress.so; true"


def held(shop):
    return sorted(device.uuid for each in shop.client.list_allocations() for device in each.shards[0].devices)


def test_a_container_sees_its_own_devices_and_variables_and_no_other_jobs(shop, podman, cli, name):
    def seen(device):
        run = ("run", "--rm", *CONTAINER_OPTIONS, "--device", device, "--rootfs", podman.root_folder())
        return podman.run(*run, "/bin/sh", "-c", LOOK).stdout.splitlines()

    (gpu,) = cli("accel", "create", f"{name}-gpu", "--uuid", shop.uuids[1]).rows()
    (fpga,) = cli("accel", "create", f"{name}-fpga", "--accel", f"zip={COMPRESS}:1.0").rows()
    in_gpu, in_fpga = seen(gpu), seen(fpga)
    assert {f"CUDA_VISIBLE_DEVICES={shop.uuids[1]}", "nvidia5", "nvidiactl", "the driver's library"} <= set(in_gpu)
    assert not {"nvidia4", "fpga0", "fpga1", "infiniband", "FPGA_IDS=f0", "the runtime's library"} & set(in_gpu)
    assert {"CUDA_VISIBLE_DEVICES=", "FPGA_IDS=f0", "fpga0", "the runtime's library"} <= set(in_fpga)
    assert not {"nvidia4", "nvidia5", "nvidiactl", "fpga1", "the driver's library"} & set(in_fpga)


def test_triton_and_the_loader_find_cuda_and_the_image_keeps_its_own_settings(shop, podman, cli, name, tmp_path):
    def seen():
        script = "/sbin/ldconfig -p; where libcuda.so.1 libown.so.1; echo $LD_LIBRARY_PATH ${TRITON_LIBCUDA_PATH-unset}"
        own = ("--read-only", "--user=65534", "--env=LD_LIBRARY_PATH=/opt/more", "--rootfs", image)
        lines = podman.run("run", "--rm", *CONTAINER_OPTIONS, "--device", gpu, *own, "/bin/sh", "-c", script).stdout
        *cache, cuda, library, variables = lines.splitlines()
        assert (library, variables) == ("/opt/own/libown.so.1", "/opt/more unset")
        return [line.split()[-1] for line in cache if "libcuda.so.1" in line], cuda

    image = shutil.copytree(podman.root_folder(), tmp_path / "image", symlinks=True)
    add_glibc(image)
    (gpu,) = cli("accel", "create", name, "--uuid", shop.uuids[1]).rows()
    text = (drivers := shop.folder / f"host/usr/lib64/libcuda.so.{DRIVER}").read_text()
    try:
        build(drivers, "", "-shared")
        assert seen() == ([f"{MULTIARCH}/libcuda.so.1"], f"{MULTIARCH}/libcuda.so.1")
    finally:
        drivers.write_text(text)
    add_compat(image, "590.48.01", [535, 580])
    assert seen() == ([f"{COMPAT}/libcuda.so.1"], f"{COMPAT}/libcuda.so.1")


def test_a_named_accelerator_is_shared_outlives_its_containers_and_goes_with_its_allocation(shop, podman, cli, name):
    (device,) = cli("accel", "create", name, "--accel", "cuda:12.4").rows()
    assert "already has an accelerator" in cli("accel", "create", name).err
    run = (
        "run",
        "--detach",
        *CONTAINER_OPTIONS,
        "--device",
        device,
        "--rootfs",
        podman.root_folder(),
        *("/bin/env", "-i", "/bin/sleep"),  # Which drops its mark.
        60,
    )
    first, second = (podman.run(*run).stdout.strip() for _ in range(2))
    accelerator = cli("accel", "inspect", name, "-o", "json").json()
    assert accelerator["runningContainers"] == [first, second]
    podman.run("rm", "--force", "--time=0", first)
    assert cli("accel", "ls").rows()[1] == f"{name} default named {held(shop)[0]} - 1"
    assert f"in use by container {second[:12]}" in cli("accel", "rm", name).err
    assert cli("accel", "rm", name, "--force").status == 0
    assert podman.run("wait", second).stdout == "137\n"
    assert (held(shop), Path(accelerator["specPath"]).exists()) == ([], False)


def test_stop_and_start_a_persistent_claim_keeps_its_cards_and_a_labels_is_freed_at_the_stop(shop, podman, cli, name):
    image = podman.image(f"gpu0=cuda:99.0;zip={COMPRESS}:1.0")
    flags = ("--accel", "gpu0=cuda:12.4", "--accel", "gpu1=cuda", "-O=--env=OWN=1")
    assert cli("create", name, "--image", image, *flags, "--", "/bin/sh", "-c", f"{LOOK}; sleep 60").status == 0
    eventually(lambda: held(shop) == shop.uuids)
    for _ in range(2):
        podman.run("start", name)
        assert held(shop) == [*shop.uuids, shop.fpgas[0]]
        podman.run("stop", "--time=0", name)
        eventually(lambda: held(shop) == shop.uuids)
    lines = podman.run("logs", name).stdout.splitlines()
    assert [lines.count(each) for each in ("nvidia4", "nvidia5", "fpga0", "OWN=1", "fpga1")] == [2, 2, 2, 2, 0]
    podman.run("rm", name)
    eventually(lambda: not held(shop) and not shop.client.call(ListAcceleratorsRequest()).accelerators)


def test_a_start_fails_rather_than_use_a_device_that_another_job_has_taken(shop, podman, cli, name):
    assert cli("create", name, "--image", podman.image(f"zip={COMPRESS}"), "--", "/bin/ls", "/dev").status == 0
    eventually(lambda: not held(shop))
    others = [shop.client.allocate(fpga_job(job_id)) for job_id in ("same", "other")]
    assert "cannot be placed" in podman.run("start", name, check=False).stderr
    next(each for each in others if each.uuids == shop.fpgas[1:]).release()
    assert "start the container again" in podman.run("start", name, check=False).stderr
    assert {"fpga0", "fpga1"} & set(podman.run("start", "--attach", name).stdout.split()) == {"fpga1"}


def test_an_evicted_container_is_warned_and_a_spec_that_a_reboot_took_comes_back(shop, podman, cli, name):
    script = "trap 'echo told; exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    assert cli("create", name, "--image", podman.image(f"zip={COMPRESS}"), "--", "/bin/sh", "-c", script).status == 0
    spec = Path(cli("accel", "inspect", name, "-o", "json").json()["specPath"])
    eventually(lambda: not held(shop))
    spec.unlink()
    shop.hold("news", 0)
    eventually(spec.exists)
    assert "start the container again" in podman.run("start", name, check=False).stderr
    podman.run("start", name)
    eventually(lambda: podman.run("logs", name).stdout)
    shop.client.evict(shop.client.find_allocation(f"container-shop-{name}-running"))
    assert podman.run("wait", name).stdout == "9\n"


@pytest.mark.parametrize(
    "trouble", [("--accel", f"more={COMPRESS}:9"), ("-O=--no-such-option",)], ids=["refused", "engine"]
)
def test_a_container_gets_all_of_its_accelerators_or_none(shop, podman, cli, name, trouble):
    assert cli("create", name, "--image", podman.image(f"zip={COMPRESS}"), "--accel", "cuda", *trouble).status == 1
    assert cli("accel", "ls").out == "No accelerators.\n"
    eventually(lambda: not held(shop))


def test_an_image_runs_on_its_node_with_its_labels_devices_and_not_as_root(shop, podman, cli):
    script = f"id -u; cat /data/set; touch /data/new; {LOOK}; exit 3"
    options = ("--mount", f"{shop.folder}/data:/data", "-e", "NOTE=a b", "-e", "LD_PRELOAD=/nothing.so")
    options += ("-e", "NVIDIA_VISIBLE_DEVICES=all", "-e", f"LONG={'x' * 70_000}")
    result = cli("run", "--image", podman.image(f"zip={COMPRESS}"), *options, "--", "/bin/sh", "-c", script)
    lines = result.out.splitlines()
    assert (result.status, lines[:2]) == (3, ["65534", "samples"]), result.err
    assert {"fpga0", "NOTE=a b", "PET_MASTER_ADDR=127.0.0.1", f"LONG={'x' * 70_000}"} <= set(lines)
    assert [line for line in lines if line.lower().startswith("nvidia")] == ["NVIDIA_VISIBLE_DEVICES=void"]
    assert "hush" not in result.out
    assert ("Read-only file system" in result.err, "nothing.so" in result.err) == (True, False)
    assert (held(shop), podman.run("ps", "--all", "--quiet").stdout) == ([], "")


def test_a_timeout_ends_an_images_container(shop, podman, cli):
    shop.client.allocate(fpga_job("zip"))
    result = cli("exec", "zip", "--image", podman.image(f"zip={COMPRESS}"), "--timeout", "1s", "--", "/bin/sleep", 60)
    assert result.status == 124, result.err
    eventually(lambda: not podman.run("ps", "--quiet").stdout)


def test_a_created_container_is_held_to_its_booking(shop, podman, cli, name):
    flags = ("--accel", "cuda", "--cpu", "500m", "--host-memory", "64MiB")
    assert cli("create", name, "--image", podman.image(""), *flags, "--", "/bin/sleep", 60).status == 0
    (held_to,) = [each["HostConfig"] for each in json.loads(podman.run("inspect", name).stdout)]
    limits = [held_to[key] for key in ("Memory", "MemorySwap", "CpuShares", "PidsLimit")]
    assert limits == [64 << 20, 64 << 20, 512, 16_384]


def test_an_image_that_outgrows_its_booking_is_killed_and_says_why(shop, podman, cli):
    def ending(script):
        result = cli("run", "--image", podman.image(""), "--host-memory", "32MiB", "--", "/bin/sh", "-c", script)
        return result.status, "ran out of host memory, of which it booked 32 MiB" in result.err

    assert ending('text=x; for _ in $(busybox seq 28); do text="$text$text"; done') == (137, True)
    assert ending("exit 137") == (137, False)
    assert podman.run("ps", "--all", "--quiet").stdout == ""


def test_an_image_with_an_mps_share_has_its_daemons_memory_and_not_the_hosts(shop, podman, cli):
    shop.hold("share", 0, memory_mib=500)
    script = "touch /dev/shm/from-the-image; cat $CUDA_MPS_PIPE_DIRECTORY/nvidia-cuda-mps-control.pid"
    daemon = cli("exec", "share", "--image", podman.image(""), "--", "/bin/sh", "-c", script).out.strip()
    assert [each.name for each in Path(f"/proc/{int(daemon)}/root/dev/shm").iterdir()] == ["from-the-image"]
    assert not Path("/dev/shm/from-the-image").exists()


def test_an_images_container_is_removed_even_if_its_supervisor_is_killed(shop, podman, cli):
    assert cli("run", "--detach", "--image", podman.image(""), "--", "/bin/sleep", 60).status == 0
    ours = f"{shop.state.resolve()}/executions/"
    for process in psutil.process_iter(["cmdline"]):
        words = " ".join(process.info["cmdline"] or ())
        if "rackwise_node.supervisor.main" in words and ours in words:
            process.kill()
    eventually(lambda: not podman.run("ps", "--all", "--quiet").stdout)
