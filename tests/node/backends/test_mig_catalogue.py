"""The catalogue of MIG geometry, and the simulated cards that are made from it."""

import json

import pytest

from rackwise_node.backends.interface import BackendError
from rackwise_node.backends.mig_catalogue import catalogue_profiles, expected_profiles
from rackwise_node.backends.simulated import KNOWN_CARDS, SimulatedBackend, SimulatedCards
from tests.public_data import public_data

FIELDS = ("profile_id", "compute_slices", "max_instances", "placement_size")


def test_the_catalogue_agrees_with_the_public_geometry():
    cards = json.loads(public_data("mig-geometry.json").read_text())["cards"]
    assert set(cards) == set(KNOWN_CARDS)
    for model, card in cards.items():
        ours = {
            each.name: [list(each.placement_starts), *(getattr(each, key) for key in FIELDS)]
            for each in catalogue_profiles(model, KNOWN_CARDS[model][1])
        }
        assert ours == {each["name"]: [each["placement_starts"], *map(each.get, FIELDS)] for each in card["profiles"]}


@pytest.mark.parametrize(
    ("name", "memory_mib", "largest"),
    [
        ("NVIDIA A100-SXM4-40GB", 40960, ["7g.40gb"]),
        ("NVIDIA H100 PCIe", 81559, ["7g.80gb"]),
        ("NVIDIA H100 NVL", 95830, ["7g.94gb"]),
        ("NVIDIA GB200", 189471, ["7g.186gb"]),
        ("NVIDIA GH200 144G HBM3e", 143771, []),
        ("NVIDIA H100", 65536, []),
    ],
)
def test_a_real_card_is_known_by_its_name_and_its_memory(name, memory_mib, largest):
    assert [each.name for each in expected_profiles(name, memory_mib)[-1:]] == largest


def test_a_simulated_card_enforces_its_geometry_and_its_mode():
    backend = SimulatedBackend("n", SimulatedCards(1, "H100-80GB", mig_mode="on"))
    backend.create_mig_instance("SIM-n-0", "1g.10gb+me", 3)
    before = backend.probe()
    for profile, start in (("3g.40gb", 0), ("3g.40gb", 5), ("1g.10gb+me", 0), ("1g.5gb", 0)):
        with pytest.raises(BackendError):
            backend.create_mig_instance("SIM-n-0", profile, start)
    with pytest.raises(BackendError, match="fixes the mode"):
        backend.set_mig_mode("SIM-n-0", False)
    assert backend.probe() == before
