"""Which models and vendors a job is given, and what its names mean."""

import random
from collections import Counter

import pytest

from rackwise import RefusedError, job
from rackwise.v1.job_pb2 import SHARING_MODE_MPS, SHARING_MODE_TIME_SLICE, DeviceRequest, Job
from tests.scheduler.planner import builders
from tests.scheduler.rig import Rig
from tests.scheduler.tenancy.calls import HOUR, find, free, of_model, queue, refused, reserve, take

H100, A100, MI300X = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB", "AMD Instinct MI300X"


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    await rig.close()


def host(name, *models, memory_mib=80_000):
    made = of_model(name, len(models), "", memory_mib)
    for device, model in zip(made.devices, models, strict=True):
        device.model, device.vendor = model, "amd" if "AMD" in model else "nvidia"
    return made


def models_of(allocation):
    return sorted(device.model for shard in allocation.shards for device in shard.devices)


async def test_two_nodes_among_h100_a100_and_h100_are_both_h100s(rig):
    rig.publish(host("a", H100), host("b", A100), host("c", H100))
    assert models_of(await take(rig, "j", nodes=2)) == [H100, H100]


async def test_two_cards_of_a_mixed_node_are_of_one_model(rig):
    rig.publish(host("a", A100, H100, H100))
    assert models_of(await take(rig, "j", 2)) == [H100, H100]


async def test_models_of_one_vendor_mix_where_nothing_else_fits(rig):
    rig.publish(host("a", MI300X), host("b", A100), host("c", H100))
    assert models_of(await take(rig, "j", nodes=2)) == [A100, H100]


@pytest.mark.parametrize("asked", [{"nodes": 2}, {"gpus": 2}])
async def test_two_vendors_mix_only_for_a_job_that_names_both(rig, asked):
    rig.publish(*([host("a", H100), host("b", MI300X)] if "nodes" in asked else [host("a", H100, MI300X)]))
    assert "vendors mix only" in str((await refused(rig, **asked)).explanation)
    assert (await refused(rig, wait=True, **asked)).metadata["never_fits"] == "true"
    assert models_of(await take(rig, "j", models=["H100", "MI300X"], **asked)) == [MI300X, H100]


async def test_a_job_waits_for_its_vendor_beside_an_idle_node_of_another(rig):
    rig.publish(host("a", H100), host("b", MI300X), host("c", H100))
    await take(rig, "busy", models="H100")
    assert not (await queue(rig, "j", nodes=2)).shards
    await free(rig, "busy")
    assert models_of(await find(rig, "j")) == [H100, H100]


async def test_a_simulated_cards_vendor_is_read_from_its_name(rig):
    rig.publish(of_model("a", 1, "H100-80GB"), of_model("b", 1, "MI300X"))
    await refused(rig, nodes=2)


async def test_a_request_that_names_no_model_goes_with_the_others_vendor(rig):
    rig.publish(host("a", MI300X, H100, A100))
    requests = [DeviceRequest(name="any", count=1), DeviceRequest(name="named", count=1, models=["H100"])]
    assert models_of(await rig.allocate(Job(id="j", requests=requests))) == [A100, H100]


@pytest.mark.parametrize("seed", range(20))
def test_a_gang_is_of_one_model_if_any_has_the_nodes_and_else_of_one_vendor(seed):
    chance = random.Random(seed)
    models = [chance.choice([H100, A100, MI300X, "AMD Instinct MI210"]) for _ in range(7)]
    planner = builders.planner_of(*(builders.node(f"n{at}", 1, model=model) for at, model in enumerate(models)))
    for nodes in range(2, 7):
        placements = getattr(builders.plan(planner, builders.want(), nodes=nodes), "placements", ())
        given = {each.devices[0].model for each in placements}
        assert (len(given) == 1) == (max(Counter(models).values()) >= nodes)
        assert len({"AMD" in model for model in given}) == (
            max(Counter("AMD" in each for each in models).values()) >= nodes
        )


@pytest.mark.parametrize(
    ("model", "memory_mib"), [("Raphael", 512), ("AMD Radeon Graphics", 2048), ("Intel(R) UHD Graphics 770", 30_000)]
)
async def test_a_job_waits_for_the_real_card_beside_an_idle_display_chip(rig, model, memory_mib):
    workstation = host("w", "NVIDIA GeForce RTX 4090", model)
    workstation.devices[1].memory_mib = memory_mib
    rig.publish(workstation)
    await take(rig, "busy")
    assert (await refused(rig)).reason == "GPUS_IN_USE"
    assert (await rig.stats()).available_devices == 0
    for asked in ({"models": model}, {"uuids": "w-1"}):
        assert models_of(await rig.allocate(job("chip", **asked), validate_only=True)) == [model]
    assert not (await queue(rig, "j")).shards


async def test_a_large_card_that_its_driver_calls_radeon_graphics_is_no_display_chip(rig):
    rig.publish(host("big", "AMD Radeon Graphics"), host("a-chip", "AMD Radeon Graphics", memory_mib=512))
    assert (await take(rig, "j")).shards[0].node == "big"
    await refused(rig, models="Radeon")


@pytest.mark.parametrize(
    ("name", "model"), [("RTX4090", "NVIDIA GeForce RTX 4090"), ("H200-141GB", "NVIDIA H200"), ("H100-SXM", H100)]
)
async def test_a_price_lists_name_gets_the_card_that_the_driver_names_otherwise(rig, name, model):
    rig.publish(host("a", "NVIDIA L4"), host("b", "NVIDIA H100 PCIe"), host("c", model))
    assert models_of(await take(rig, "j", models=name)) == [model]


@pytest.mark.parametrize(("name", "near"), [("H100-NVL", H100), ("A100-40GB", A100), ("MI300", MI300X), ("TPU", "")])
async def test_a_name_that_matches_nothing_is_refused_with_the_nearest(rig, name, near):
    rig.publish(host("a", "NVIDIA L4"), host("b", A100), host("c", H100), host("d", MI300X))
    error = await refused(rig, models=name)
    assert error.reason == "MODEL_MISMATCH"
    assert f"the nearest name is '{near}'" in error.message if near else "nearest" not in error.message


async def test_a10_means_the_whole_card_and_not_its_vgpu(rig):
    rig.publish(host("a", "NVIDIA A10-4Q", memory_mib=4096))
    assert (await rig.allocate(job("only", models="A10"), validate_only=True)).shards
    rig.publish(host("b", "NVIDIA A10", memory_mib=23_000))
    assert (await reserve(rig, "r", 1, HOUR, 2 * HOUR, tenant="default", model="A10")).model == "NVIDIA A10"
    assert models_of(await take(rig, "whole", models="A10")) == ["NVIDIA A10"]
    assert (await refused(rig, models="A10")).reason == "GPUS_IN_USE"
    assert models_of(await take(rig, "part", models="A10-4Q")) == ["NVIDIA A10-4Q"]


@pytest.mark.parametrize("other", [None, {"mode": SHARING_MODE_TIME_SLICE, "time_slice_ms": 10}])
async def test_a_shard_with_mps_and_another_mode_is_refused(rig, other):
    mixed = host("a", H100, H100, "Alveo")
    mixed.devices[2].kind, mixed.devices[2].runtimes[:] = "fpga", ["com.example/zip:1.0"]
    rig.publish(mixed)
    share = DeviceRequest(name="share", count=1, sharing={"mode": SHARING_MODE_MPS, "compute_milli": 100})
    with pytest.raises(RefusedError, match="use MPS for all or none"):
        await rig.allocate(Job(id="j", requests=[share, {"name": "other", "count": 1, "sharing": other}]), queue=True)
    await rig.allocate(Job(id="j", requests=[share, {"name": "zip", "count": 1, "runtime": "com.example/zip"}]))
