"""What goes into a spec, without an engine."""

import json
import os
from dataclasses import replace
from functools import partial

import pytest

from rackwise import FailedPreconditionError
from rackwise.runtime.access.callers import ADMIN, Caller, Permission, current_caller
from rackwise.v1.accelerator_pb2 import AdmitContainerRequest, CreateAcceleratorRequest
from rackwise.v1.job_pb2 import LIFETIME_ACCELERATOR, LIFETIME_LAUNCHER, SHARING_MODE_MIG, SHARING_MODE_MPS
from rackwise_node.backends.amd.backend import AmdBackend
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.handover import Handover, Needs, Share
from rackwise_node.backends.intel.backend import IntelBackend
from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.nvidia.driver_files import IMAGE_FOLDERS, container_needs
from rackwise_node.backends.nvidia.host_nodes import host_nodes
from rackwise_node.cgroups.device_numbers import DeviceNumber
from rackwise_node.containers import cdi
from rackwise_node.drivers.accelerators import Accelerators
from rackwise_node.runner.journal import Kind
from rackwise_node.runner.runners import UNSTARTED_SECONDS
from rackwise_node.runner.shard import Workload
from rackwise_node.settings import NodeSettings
from tests.node.backends.nvml_double import Gpu
from tests.node.driver_root import DRIVER, make_driver_root
from tests.node.fake_node import FakeNode, unprepared


@pytest.fixture
async def cards(shared_cards, tmp_path):
    return await shared_cards(Gpu(), settings={"driver_root": make_driver_root(tmp_path / "host")})


async def edits(cards, tmp_path, allocation_id, nodes=1, **share):
    cards.book(allocation_id, **share)
    cards.node.scheduler.claimable[allocation_id].tenant = "acme"
    prepared = await cards.node.agent.runners.prepare(allocation_id, Workload(Kind.CONTAINER))
    prepared.assigned.job.nodes = nodes
    spec = cdi.spec_of("x", cdi.needs_of([prepared], tmp_path / "host"), ["/bin/hook"])
    cdi.write_spec(path := cdi.spec_path(tmp_path / "cdi", "x"), spec)
    assert list(path.parent.iterdir()) == [path]
    return json.loads(path.read_text())["devices"][0]["containerEdits"]


async def test_stale_cdi_the_spec_names_the_new_instance_only(cards, tmp_path):
    async def of(allocation_id, profile, start):
        found = await edits(cards, tmp_path, allocation_id, mode=SHARING_MODE_MIG, mig_profile=profile, mig_start=start)
        (instance,) = cards.node.device(cards.uuids[0]).mig.instances
        numbers = [(each["major"], each["minor"]) for each in found["deviceNodes"] if "nvidia-cap" in each["path"]]
        assert numbers == [(508, 9 * instance.gpu_instance_id + offset) for offset in (0, 1)]
        assert f"CUDA_VISIBLE_DEVICES={instance.device_uuids[0]}" in found["env"]
        return instance.device_uuids[0], json.dumps(found)

    small, _ = await of("a", "1g.10gb", 1)
    await cards.release("a")
    assert small not in (await of("b", "3g.40gb", 0))[1]


async def test_a_share_gets_its_limits_and_only_the_loaded_drivers_libraries(cards, tmp_path):
    found = await edits(cards, tmp_path, "a", mode=SHARING_MODE_MPS, compute_milli=250, memory_mib=1000)
    environment = dict(each.split("=", 1) for each in found["env"])
    assert environment["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=1000M"
    library = str(tmp_path / f"host/usr/lib64/libcuda.so.{DRIVER}")
    mounts = {(each["hostPath"], each["options"][0]) for each in found["mounts"]}
    (memory,) = [each["hostPath"] for each in found["mounts"] if each["containerPath"] == "/dev/shm"]
    assert memory.startswith("/dev/shm/rackwise-mps-") == (os.geteuid() == 0)
    assert mounts == {(library, "ro"), (environment["CUDA_MPS_PIPE_DIRECTORY"], "rw"), (memory, "rw")}
    assert found["hooks"][1]["args"][4] == "0"  # No other CUDA than its server's.
    assert await cards.release("a") == ""


def needs_on(root, model="NVIDIA H100 80GB HBM3"):
    card = DeviceFacts("x", "nvidia", model, driver_version=DRIVER)
    return container_needs(Handover("a", (Share(card),), True, root), {"x": 4})


def test_the_compilers_libraries_are_mounted_and_a_pod_is_told_where_cuda_is(tmp_path):
    root, names = make_driver_root(tmp_path), ("libnvidia-nvvm70.so.4", f"libnvidia-tileiras.so.{DRIVER}")
    for name in names:
        (root / "usr/lib64" / name).touch()
    found = cdi.plain_spec("kind", "x", needs_on(root))["devices"][0]["containerEdits"]
    (folder,) = [each.partition("=")[2] for each in found["env"] if each.startswith("TRITON_LIBCUDA_PATH=")]
    assert {f"{folder}/{name}" for name in ("libcuda.so.1", *names)} <= {
        each["containerPath"] for each in found["mounts"]
    }
    assert cdi.plain_spec("kind", "x", Needs())["devices"][0]["containerEdits"]["env"] == []


@pytest.mark.parametrize(
    ("model", "series"),
    [
        ("Tesla T4", "580"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "580"),
        ("NVIDIA GeForce RTX 4090", "0"),
        ("NVIDIA RTX A6000", "0"),
    ],
)
def test_forward_compatibility_is_for_data_centre_cards(tmp_path, model, series):
    spec = cdi.spec_of("x", needs_on(make_driver_root(tmp_path), model), ["/bin/hook"])
    libraries = [f"{IMAGE_FOLDERS[0]}/{name}" for name in ("libcuda.so", "libcuda.so.1")]
    assert spec["devices"][0]["containerEdits"]["hooks"][1]["args"][4:] == [series, *libraries]


def test_a_container_and_a_process_get_the_imex_channel_that_any_user_would(tmp_path):
    root = make_driver_root(tmp_path)
    (channels := root / "dev/nvidia-caps-imex-channels").mkdir()
    for number, mode in ((0, 0o600), (2, 0o666), (10, 0o666)):
        (channels / f"channel{number}").touch()
        (channels / f"channel{number}").chmod(mode)
    paths = [node.path for node in needs_on(root).device_nodes if "imex" in node.path]
    assert paths == ["/dev/nvidia-caps-imex-channels/channel2"]
    assert DeviceNumber(509) in host_nodes(Share(DeviceFacts("x", "nvidia", "")), 4, root).shared


async def test_only_a_job_on_several_nodes_gets_the_rdma_devices(cards, tmp_path):
    for nodes, rdma in ((1, []), (2, ["/dev/infiniband/uverbs0"])):
        paths = [each["path"] for each in (await edits(cards, tmp_path, "a", nodes))["deviceNodes"]]
        assert paths == ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia4", *rdma]


@pytest.mark.parametrize("file", ["dev/nvidia-uvm", f"usr/lib64/libcuda.so.{DRIVER}"])
async def test_a_file_that_the_host_lacks_is_named(cards, tmp_path, file):
    (tmp_path / "host" / file).unlink()
    with pytest.raises(FailedPreconditionError, match=file.rpartition("/")[2]):
        await edits(cards, tmp_path, "a")


@pytest.mark.parametrize(("backend", "shared"), [(AmdBackend, ["/dev/kfd"]), (IntelBackend, [])])
def test_other_vendors_cards_go_by_their_render_nodes(tmp_path, backend, shared):
    card = DeviceFacts("x", backend.vendor, "", pci_address="0000:03:00.0")
    (tmp_path / "sys/bus/pci/devices/0000:03:00.0/drm/renderD129").mkdir(parents=True)
    needs = backend().prepare(Handover("a", (Share(card),), True, tmp_path))
    assert [node.path for node in needs.device_nodes] == [*shared, "/dev/dri/renderD129"]
    with pytest.raises(BackendError, match="no render node"):
        backend().prepare(Handover("a", (Share(replace(card, pci_address="0000:04:00.0")),), True, tmp_path))


async def test_an_allocation_whose_container_or_launcher_never_came_is_released(tmp_path):
    node, _, _ = await accelerator_x(tmp_path)
    shards = [unprepared(name) for name in ("orphan", "a", "killed", "launched", "plain")]
    for each, lifetime in zip(shards, [LIFETIME_ACCELERATOR] * 2 + [LIFETIME_LAUNCHER] * 2, strict=False):
        each.job.lifetime = lifetime
    node.assign(*shards)
    node.scheduler.claimable["launched"] = shards[3]
    await node.prepare("launched", Kind.LOCAL)
    await node.agent.runners.follow()
    assert not node.scheduler.released
    node.clock.advance(UNSTARTED_SECONDS)
    await node.agent.runners.follow()
    assert node.scheduler.released == ["orphan", "killed"]


async def accelerator_x(tmp_path):
    node = await FakeNode(tmp_path).start()
    node.follow_claims()
    node.scheduler.claimable["a"] = unprepared("a")
    settings = NodeSettings(cdi_folder=tmp_path / "cdi")
    accelerators = Accelerators({"n1": node.agent}, settings, tmp_path, node.scheduler, node.clock)
    node.drivers.append(accelerators)
    await accelerators.create(node.agent, CreateAcceleratorRequest(name="x", persistent_allocation_id="a"))
    spec = json.loads((tmp_path / "cdi/rackwise-x.json").read_text())
    digest = spec["devices"][0]["containerEdits"]["hooks"][0]["args"][-1]
    return node, accelerators, digest


async def test_one_job_cannot_fill_its_node_with_accelerators_or_containers(tmp_path, workloads, monkeypatch):
    for limit in ("MAX_PER_ALLOCATION", "MAX_CONTAINERS"):
        monkeypatch.setattr(f"rackwise_node.drivers.accelerators.{limit}", 1)
    node, accelerators, digest = await accelerator_x(tmp_path)
    with pytest.raises(FailedPreconditionError, match="the job has 1 accelerators"):
        await accelerators.create(node.agent, CreateAcceleratorRequest(name="y", persistent_allocation_id="a"))
    admission = partial(AdmitContainerRequest, name="x", pid=workloads.start().pid, spec_digest=digest)
    for _ in range(2):
        await accelerators.admit(admission(container_id="c"))
    with pytest.raises(FailedPreconditionError, match="1 containers run on x"):
        await accelerators.admit(admission(container_id="d"))


async def test_a_tenant_cannot_have_a_process_of_its_choice_killed_as_its_container(tmp_path, workloads):
    node, accelerators, digest = await accelerator_x(tmp_path)
    request = AdmitContainerRequest(name="x", container_id="c", pid=workloads.start().pid, spec_digest=digest)
    for caller, killed in ((Caller("user", frozenset({Permission.ALLOCATE})), []), (ADMIN, [request.pid])):
        current_caller.set(caller)
        await accelerators.admit(request)
        assert [first.pid for first in node.agent.runners.shard("a").containers()] == killed
