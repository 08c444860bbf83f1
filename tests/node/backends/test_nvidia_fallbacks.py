"""nvidia-smi and /proc, for hosts where NVML cannot be loaded."""

import json
from dataclasses import replace

import pytest

from rackwise.v1.device_pb2 import HEALTH_HEALTHY, HEALTH_UNKNOWN
from rackwise_node.backends.facts import DeviceFacts, GpuProcess, Link, LinkKind, Mig, MigInstance, Sample, Throttle
from rackwise_node.backends.interface import BackendError, DeviceLostError, Outcome, Probe, UnsupportedError
from rackwise_node.backends.nvidia import smi_xml
from rackwise_node.backends.nvidia.backend import NvidiaBackend
from rackwise_node.backends.nvidia.nvml_source import NvmlSource
from rackwise_node.backends.nvidia.proc_information import parse_card
from rackwise_node.backends.nvidia.proc_source import ProcSource
from rackwise_node.backends.nvidia.smi_source import WITHOUT_NVML, SmiSource
from rackwise_node.backends.nvidia.smi_topology import with_topology
from rackwise_node.backends.tool_output import OutputError
from tests.node.backends.stand_in_tools import output
from tests.node.fake_node import FakeNode
from tests.public_data import public_data

NEW, OLD = output("nvidia-smi-new.xml"), output("nvidia-smi-old.xml")
OLD_UUID = "GPU-bbbbbbbb-0000-4000-8000-000000000001"
TOPOLOGY = (
    "\t\x1b[4mGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
    "GPU0\t X \tNV18\tPIX\t0-47,96-143\t1\t\tN/A\n"
    "GPU1\tNV18\t X \tSYS\t0-191\t0-1\t\tN/A\n"
    "NIC0\tPIX\tSYS\t X \n\nLegend:\n\n  X    = Self\n"
)


def cards(count):
    return [DeviceFacts(f"GPU-{index}", "nvidia", "any") for index in range(count)]


@pytest.fixture
def smi(tools):
    tools.answer("nvidia-smi", "-q -x", OLD)
    source = SmiSource()
    assert source.probe().outcome is Outcome.FOUND
    return source


def test_the_newest_xml_gives_the_cards_own_power_limit_and_groups_mig_devices():
    first, second = smi_xml.parse_facts(NEW, "host")
    assert first == DeviceFacts(
        uuid="GPU-aaaaaaaa-0000-4000-8000-000000000001",
        vendor="nvidia",
        model="NVIDIA H200",
        architecture="Hopper",
        memory_mib=143771,
        reserved_memory_mib=615,
        pci_address="d0d0:1a:00.0",
        power_limit_watts=650,
        min_power_limit_watts=200,
        max_power_limit_watts=700,
        driver_version="610.57.04",
        cuda_version="13.3",
        supports_mps=True,
        mig=Mig(enabled=False),
    )
    assert second.memory_mib is None
    assert second.mig.instances == (
        MigInstance(2, memory_mib=71424, compute_instances=2),
        MigInstance(9, memory_mib=16384, compute_instances=1),
    )


def test_the_newest_xml_gives_readings_and_leaves_out_what_is_not_available():
    busy = Sample(
        temperature_celsius=84,
        utilization_percent=88,
        memory_used_mib=2100,
        power_watts=641,
        power_limit_watts=650,
        throttles=frozenset({Throttle.THERMAL}),
        corrected_ecc_errors=11,
        uncorrected_ecc_errors=5,
        remapped_rows=3,
        row_remap_pending=False,
        row_remap_failed=True,
        processes=(GpuProcess(900, 2048), GpuProcess(901, None)),
    )
    assert smi_xml.parse_samples(NEW) == (busy, Sample())


@pytest.mark.parametrize("name", ["a&b", "bell\x07", "&undefined;"])
def test_an_odd_process_name_does_not_spoil_the_xml(name):
    assert smi_xml.parse_samples(NEW.replace(">train<", f">{name}<")) == smi_xml.parse_samples(NEW)


@pytest.mark.parametrize(
    "name", [b"a<b", b"</process_name>", b"\xff\n</nvidia_smi_log>", b"<gpu_temp>GPU is lost<", b"<nvidia_smi_log>"]
)
def test_no_bytes_in_a_process_name_change_what_is_read_of_its_card(tools, name):
    one_card = NEW[: NEW.index("</gpu>")] + "</gpu></nvidia_smi_log>"
    (printed := tools.folder / "printed").write_bytes(one_card.encode().replace(b">train<", b">%s<" % name))
    assert name in printed.read_bytes()
    tools.script("nvidia-smi", f"/bin/cat {printed}")
    source = SmiSource()
    (card,) = source.probe().devices
    assert source.sample(card.uuid) == replace(smi_xml.parse_samples(NEW)[0], unwatched=WITHOUT_NVML)


def test_nvidia_smi_adds_links_and_numa_nodes_from_its_matrix(tools):
    tools.answer("nvidia-smi", "-q -x", NEW)
    tools.answer("nvidia-smi", "topo -m", TOPOLOGY)
    first, second = SmiSource().probe().devices
    assert (first.links, first.numa_node) == ((Link(second.uuid, LinkKind.DIRECT, 18),), 1)
    assert (second.links, second.numa_node) == ((Link(first.uuid, LinkKind.DIRECT, 18),), None)


def test_a_matrix_of_other_cards_is_refused():
    with pytest.raises(OutputError, match="3 GPUs"):
        with_topology(cards(3), TOPOLOGY)


def test_real_matrices_give_their_links_and_numa_nodes():
    expected = json.loads(public_data("captures/expected.json").read_text())
    name = "nvidia-smi-topo/six-gpu-old-SOC.txt"
    kinds = {"PIX": LinkKind.PCIE_SWITCH, "PHB": LinkKind.HOST_BRIDGE, "SOC": LinkKind.SYSTEM}
    devices = with_topology(cards(6), public_data(f"captures/{name}").read_text())
    assert [[link.kind for link in device.links] for device in devices] == [
        [kinds[path] for path in row if path != "X"] for row in expected[name]["links"]
    ]
    [h200] = with_topology(cards(1), public_data("captures/nvidia-smi-topo/h200-single-ansi.txt").read_text())
    assert (h200.links, h200.numa_node) == ((), 0)


@pytest.mark.parametrize(
    ("printed", "status", "outcome", "detail"),
    [
        ("No devices were found\n", 6, Outcome.NO_DEVICES, "lists no GPU"),
        ("NVIDIA-SMI has failed to reach the driver\n", 9, Outcome.FAILED, "status 9: NVIDIA-SMI has failed"),
        (NEW[:900], 0, Outcome.FAILED, "cut short"),
        (NEW, 14, Outcome.FOUND, ""),
    ],
    ids=["no devices", "no driver", "cut short", "whole despite its status"],
)
def test_what_nvidia_smi_prints_decides_the_outcome(tools, printed, status, outcome, detail):
    tools.answer("nvidia-smi", "-q -x", printed, status=status)
    probe = SmiSource().probe()
    assert probe.outcome is outcome
    assert detail in probe.detail


def test_nvidia_smi_samples_one_card_in_an_old_schema(tools, smi):
    tools.answer("nvidia-smi", f"-q -x -i {OLD_UUID}", OLD)
    assert smi.sample(OLD_UUID) == Sample(
        temperature_celsius=31,
        memory_used_mib=0,
        power_watts=26,
        power_limit_watts=250,
        throttles=frozenset({Throttle.HARDWARE_SLOWDOWN}),
        corrected_ecc_errors=4,
        uncorrected_ecc_errors=0,
        processes=(),
        unwatched=WITHOUT_NVML,
    )
    assert smi.processes(OLD_UUID) == ()


@pytest.mark.parametrize(
    ("printed", "status", "error"),
    [
        ("Unable to determine the device handle: GPU is lost", 15, DeviceLostError),
        (OLD.replace("31 C", "GPU requires reset"), 0, DeviceLostError),
        (OLD.replace("31 C", "Unknown Error"), 0, BackendError),
        (OLD.replace("<processes>", "<processes>Unknown Error"), 0, BackendError),
        ("", 255, BackendError),
    ],
    ids=["off the bus", "needs a reset", "unknown error", "no process list", "silent"],
)
def test_a_card_that_nvidia_smi_cannot_read_does_not_pass_for_healthy(tools, smi, printed, status, error):
    tools.answer("nvidia-smi", "-q -x -i *", printed, status=status)
    with pytest.raises(BackendError) as raised:
        smi.sample(OLD_UUID)
    assert type(raised.value) is error


@pytest.mark.parametrize("source", ["nvidia-smi", "proc"])
@pytest.mark.parametrize(("allowed", "health"), [(False, HEALTH_UNKNOWN), (True, HEALTH_HEALTHY)])
async def test_without_nvml_a_card_takes_work_only_if_the_operator_allows_it(
    tools, tmp_path, monkeypatch, source, allowed, health
):
    monkeypatch.setattr(NvmlSource, "probe", lambda _: Probe("nvidia", Outcome.NO_TOOLCHAIN))
    (entry := tmp_path / "proc/gpus/0000:3b:00.0").mkdir(parents=True)
    (entry / "information").write_text(output("proc-information.txt"))
    if source == "nvidia-smi":
        tools.answer("nvidia-smi", "-q -x*", OLD.replace(">Active<", ">Not Active<"))
    backend, settings = NvidiaBackend(proc_driver=tmp_path / "proc"), {"allow_unwatched_gpus": allowed}
    node = await FakeNode(tmp_path, backend=backend, timeout_seconds=30, settings=settings).start()
    (device,) = (card.message() for card in node.monitor.cards.values())
    assert source in node.monitor.probes[0].source
    assert device.health == health
    assert WITHOUT_NVML in device.health_reason or (allowed and "no readings" in device.health_reason)


def test_nvidia_smi_sets_a_power_limit_or_says_why_not(tools, smi):
    tools.answer("nvidia-smi", "* --power-limit=200", "All done.")
    tools.answer("nvidia-smi", "* --power-limit=210", "Insufficient Permissions", status=4)
    tools.answer("nvidia-smi", "* --power-limit=220", "Changing the limit is not supported for this GPU.")
    smi.set_power_limit(OLD_UUID, 200)
    assert tools.calls("nvidia-smi")[-1] == f"-i {OLD_UUID} --power-limit=200"
    with pytest.raises(BackendError, match="Insufficient Permissions"):
        smi.set_power_limit(OLD_UUID, 210)
    with pytest.raises(UnsupportedError):
        smi.set_power_limit(OLD_UUID, 220)


@pytest.mark.parametrize(
    ("written", "memory_mib"),
    [("24576 MiB", 24576), ("8192 MB", 8192), ("8 GB", None), ("lots", None), ("-1 MiB", None), ("", None)],
)
def test_video_memory_is_mib_or_mb_or_else_unknown(written, memory_mib):
    assert parse_card(f"Model: A10\nVideo Memory: {written}\n").memory_mib == memory_mib


def test_gpu_uuid_is_preferred_to_uuid():
    assert parse_card("Model: A10\nUUID: GPU-second\nGPU UUID: GPU-first\n").uuid == "GPU-first"
    assert parse_card("Model: A10\nUUID: GPU-second\n").uuid == "GPU-second"


def test_proc_is_in_pci_order_and_skips_what_it_cannot_read(tmp_path):
    entries = {
        "0": "Model: Last\nBus Location: d0d0:af:00.0\nGPU UUID: GPU-????????-????\n",
        "d0d0:3b:00.0": output("proc-information.txt"),
        "d0d0:40:00.0": "IRQ: 5\n",
        "d0d0:41:00.0": None,
        "d0d0:5e:00.0": "Model: Middle\n",
    }
    for name, information in entries.items():
        (tmp_path / "gpus" / name).mkdir(parents=True)
        if information:
            (tmp_path / "gpus" / name / "information").write_text(information)
    (tmp_path / "version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar 5\n")
    probe = ProcSource(tmp_path).probe()
    assert [device.model for device in probe.devices] == ["NVIDIA A10", "Middle", "Last"]
    assert probe.devices[2].uuid.endswith("-d0d0:af:00.0")
    assert probe.devices[0].driver_version == "550.54.15"
    assert "d0d0:40:00.0: it has no Model line" in probe.detail
    assert "d0d0:41:00.0: No such file" in probe.detail


def test_proc_tells_no_driver_from_no_cards_from_unreadable_cards(tmp_path):
    source = ProcSource(tmp_path)
    assert source.probe().outcome is Outcome.NO_TOOLCHAIN
    (tmp_path / "gpus").mkdir()
    assert source.probe().outcome is Outcome.NO_DEVICES
    (tmp_path / "gpus" / "d0d0:3b:00.0").mkdir()
    assert source.probe().outcome is Outcome.FAILED


def test_nvidia_smi_reads_and_sets_the_compute_mode(tools):
    tools.answer("nvidia-smi", "-q -x", NEW)
    source = SmiSource()
    first, second = (each.uuid for each in source.probe().devices)
    tools.answer("nvidia-smi", f"-i {first} --query-gpu=compute_mode *", "Exclusive_Process\n")
    tools.answer("nvidia-smi", "* --query-gpu=compute_mode *", "Default\n")
    tools.answer("nvidia-smi", f"-i {first} --compute-mode=DEFAULT")
    assert (source.is_exclusive(first), source.is_exclusive(second)) == (True, False)
    source.set_exclusive(first, False)
    with pytest.raises(BackendError, match="EXCLUSIVE_PROCESS"):
        source.set_exclusive(first, True)
