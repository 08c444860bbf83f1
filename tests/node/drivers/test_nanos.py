"""Staging Nanos unikernels, from a made-up klib and driver folder."""

import json
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from rackwise import Allocation
from rackwise.v1.workload_pb2 import PrepareMachineResponse
from rackwise_node.drivers.nanos.versions import firmware_for
from rackwise_server.commands import nanos as nanos_command

DRIVER = "535.113.01"
GCP = ("--target=gcp", "--gpu-type=nvidia-tesla-t4", "--flavor=n1-standard-1", "--project=p", "--zone=z", "--bucket=b")
AWS = ("--target=aws", "--flavor=g5.xlarge", "--zone=z", "--bucket=b")
SYSTEM_LIBRARIES = {
    path
    for name in ("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1")
    if Path("/", path := f"lib/x86_64-linux-gnu/{name}").exists()
}


@pytest.fixture
def stage(tmp_path, cli):
    def run(*options, klib=DRIVER, driver=DRIVER, cuda="12.2", changes=None):
        files = {
            "my_app": "",
            "klib/version.mk": f"NVIDIA_VERSION = {klib}\n",
            "klib/kernel-open/_out/Nanos_x86_64/gpu_nvidia": "",
            **{f"driver/{name}.so.{driver}": name for name in ("libcuda", "libnvidia-ptxjitcompiler")},
            **{f"driver/firmware/gsp_{name}.bin": name for name in ("tu10x", "ga10x")},
        }
        for name, text in (files | (changes or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if text is not None:
                (tmp_path / name).write_text(text)
        paths = [f"--{name}={tmp_path / name}" for name in ("klib", "driver", "into")]
        return cli("nanos", tmp_path / "my_app", *paths, "--cuda", cuda, *options)

    return run


@pytest.fixture
def node(monkeypatch):
    """Stands for a node that has granted an H100, and notes whether it was asked to bind it."""
    card = {"model": "NVIDIA H100 PCIe", "architecture": "Hopper", "pci_addresses": ["0000:3b:00.0"]}
    answer = PrepareMachineResponse(cards=[card], vfio_display_addresses=["0000:3b:00.0", "0000:af:00.0"])
    answer.environment["RACKWISE_ALLOCATION_ID"] = "a1"
    fake = SimpleNamespace(answer=answer, binds=[], find_allocation=lambda *_, **__: Allocation(id="a1"))
    fake.call = lambda request: fake.binds.append(not request.validate_only) or answer
    monkeypatch.setattr(nanos_command, "connect_patiently", lambda *_: nullcontext(fake))
    return fake


def staged(tmp_path):
    out = tmp_path / "into"
    names = {str(path.relative_to(out)) for path in out.rglob("*") if path.is_file()}
    return names, json.loads((out / "config.json").read_text())


def test_for_gcp_it_stages_the_klib_firmware_and_libraries_and_prints_the_commands(stage, tmp_path):
    assert stage(*GCP, "--gpus", 2, "--", "--port", "80").rows()[1:] == [
        "ops image create ./my_app -i nanos-my-app -c config.json -t gcp",
        "ops instance create nanos-my-app -c config.json -t gcp",
    ]
    names, config = staged(tmp_path)
    libraries = {f"lib/x86_64-linux-gnu/{name}.so.1" for name in ("libcuda", "libnvidia-ptxjitcompiler")}
    libraries |= SYSTEM_LIBRARIES
    assert names == {"my_app", "config.json", "klibs/gpu_nvidia", f"nvidia/{DRIVER}/gsp_tu10x.bin", *libraries}
    assert (config["Klibs"], config["Dirs"], config["Args"]) == (["gpu_nvidia"], ["nvidia", "lib"], ["--port", "80"])
    assert (config["RunConfig"]["GPUs"], config["RunConfig"]["GPUType"]) == (2, "nvidia-tesla-t4")
    assert "not an empty folder" in stage(*GCP).err


def test_the_folder_holds_every_file_that_its_config_names(stage, tmp_path):
    assert stage(*GCP).status == 0
    folder, (_, config) = tmp_path / "into", staged(tmp_path)
    named = [folder / each.lstrip("/") for each in (*config.get("Files", ()), *config["Dirs"], *SYSTEM_LIBRARIES)]
    named += [Path(config["KlibDir"], each) for each in config["Klibs"]]
    assert [each for each in named if not (each.exists() and each.resolve().is_relative_to(folder))] == []


def test_on_aws_the_flavour_alone_picks_the_card(stage, tmp_path):
    assert stage(*AWS).status == 0
    names, config = staged(tmp_path)
    assert f"nvidia/{DRIVER}/gsp_ga10x.bin" in names
    assert (list(config["RunConfig"]), config["CloudConfig"]["Flavor"]) == (["Memory"], "g5.xlarge")


def test_on_premises_the_granted_card_is_bound_last(stage, node, tmp_path):
    assert stage("--job=uni", cuda="13.0").status == 1
    assert not any(node.binds)
    assert stage("--job=uni").rows()[1] == "env RACKWISE_ALLOCATION_ID=a1 ops run ./my_app -c config.json"
    assert (node.binds[-1], staged(tmp_path)[1]["RunConfig"]) == (True, {"Memory": "2048M", "GPUs": 1})


def test_on_premises_it_refuses_unless_ops_would_pick_the_granted_card(stage, node):
    node.answer.vfio_display_addresses.append("0000:1a:00.0")
    assert "ops would take 0000:1a:00.0" in stage("--job=uni").err
    assert not any(node.binds)


@pytest.mark.parametrize(
    ("options", "changes", "words"),
    [
        (GCP, {"klib": "515.65.01"}, f"built from driver 515.65.01, and the driver folder is {DRIVER}"),
        (GCP, {"changes": {"klib/gpu_nvidia": "\0nvidia/550.54.14/gsp_tu10x.bin"}}, "built from driver 550.54.14"),
        (GCP, {"cuda": "12.4"}, "CUDA 12.4, and driver 535.113.01 is known to run up to 12.2"),
        (GCP, {"klib": "470.57.02", "driver": "470.57.02"}, "515 was the first"),
        (GCP, {"changes": {"klib/version.mk": ""}}, "does not show its driver's version"),
        (GCP, {"changes": {"klib/kernel-open/_out/Nanos_x86_64/gpu_nvidia": None}}, "is not the gpu_nvidia klib"),
        (GCP, {"changes": {"driver/firmware/gsp_tu10x.bin": None}}, "gsp_tu10x.bin, which is not there"),
        (GCP, {"changes": {f"driver/libcuda.so.{DRIVER}": None}}, "has no libcuda.so.VERSION"),
        (GCP, {"changes": {"driver/libcuda.so.550.54.14": ""}}, "holds the libraries of drivers"),
        ((GCP[0], "--gpu-type=nvidia-tesla-v100", *GCP[2:]), {}, "no firmware is known for nvidia-tesla-v100"),
        (
            (GCP[0], "--gpu-type=nvidia-l4", *GCP[2:]),
            {"klib": "515.65.01", "driver": "515.65.01", "cuda": "11.7"},
            "needs driver 525",
        ),
        ((AWS[0], "--flavor=t3.micro", *AWS[2:]), {}, "t3.micro has no GPU"),
        (GCP[:1], {}, "needs --gpu-type, --flavor"),
        (("--job=uni", "--gpu-type=nvidia-l4"), {}, "does not take --gpu-type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mismatch_has_its_own_message_and_stages_nothing(stage, tmp_path, options, changes, words):
    assert words in stage(*options, **changes).err
    assert not (tmp_path / "into").exists()


@pytest.mark.parametrize(
    ("card", "driver", "names"),
    [
        ("Tesla T4", "515.65.01", ["gsp.bin"]),
        ("NVIDIA L4", "525.60.13", ["gsp_ad10x.bin", "gsp_tu10x.bin"]),
        ("NVIDIA A100-SXM4-80GB", DRIVER, ["gsp_tu10x.bin"]),
        ("NVIDIA A10", DRIVER, ["gsp_ga10x.bin"]),
        ("NVIDIA GeForce RTX 3090", DRIVER, ["gsp_ga10x.bin"]),
    ],
)
def test_the_firmware_follows_the_card_and_the_driver(card, driver, names):
    assert firmware_for(card, driver) == names
