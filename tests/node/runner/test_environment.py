import pytest

from rackwise_node.backends.amd import visibility
from rackwise_node.runner.environment import environment_of
from tests.node.fake_node import shard

AMD, DERIVED = "0x50e7d042a1124", "amd-4e0af15a4b59-0000:1e:00.0"
VENDORS = {AMD: "amd", DERIVED: "amd", "GPU-a": "nvidia", "intel-1": "intel"}


@pytest.fixture(autouse=True)
def topology(tmp_path, monkeypatch):
    monkeypatch.setattr(visibility, "KFD_NODES", tmp_path)
    return tmp_path


def lists(*uuids):
    environment = environment_of(shard("a", *uuids), VENDORS)
    return environment.get("CUDA_VISIBLE_DEVICES"), environment.get("ROCR_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    ("uuids", "cuda", "rocm"),
    [
        ([AMD], None, "GPU-00050e7d042a1124"),
        ([AMD, DERIVED], None, None),
        ([AMD, "GPU-a"], None, "GPU-00050e7d042a1124"),
        (["GPU-a"], "GPU-a", ""),
        (["intel-1"], "", ""),
    ],
)
def test_a_job_is_confined_by_stable_id_and_never_kept_from_its_own_cards(uuids, cuda, rocm):
    assert lists(*uuids) == (cuda, rocm)


@pytest.mark.parametrize(("serials", "confined"), [([AMD, "0x1"], True), ([AMD, AMD], False), (["0x1"], False)])
def test_a_serial_is_used_only_if_the_kernel_gives_it_to_exactly_one_card(topology, serials, confined):
    for index, serial in enumerate(serials):
        (topology / str(index)).mkdir()
        (topology / str(index) / "properties").write_text(f"simd_count 480\nunique_id {int(serial, 16)}\n")
    assert (lists(AMD)[1] is not None) == confined
