"""Cards with MIG, from the simulated backend's catalogue or from the public table of geometries."""

import json

from rackwise_node.backends.mig_catalogue import catalogue_profiles
from rackwise_scheduler.planner.model.mig_geometry import Geometry, MigWant, Profile
from tests.public_data import public_data
from tests.scheduler.planner.builders import node, want

MODELS = [
    "A30-24GB",
    "A100-40GB",
    "A100-80GB",
    "H100-80GB",
    "H100-NVL-94GB",
    "H200-141GB",
    "B200-180GB",
    "GB200-186GB",
    "RTX-PRO-6000-96GB",
]


def own_geometry(model="H100-80GB", memory_mib=80_000):
    return Geometry(
        tuple(
            Profile(
                each.name,
                each.compute_slices,
                each.memory_mib,
                each.max_instances,
                each.placement_starts,
                each.placement_size,
            )
            for each in catalogue_profiles(model, memory_mib)
        )
    )


def public_geometry(model):
    cards = json.loads(public_data("mig-geometry.json").read_text())["cards"]
    assert list(cards) == MODELS
    return Geometry(
        tuple(
            Profile(
                each["name"],
                each["compute_slices"],
                None,
                each["max_instances"],
                tuple(each["placement_starts"]),
                each["placement_size"],
            )
            for each in cards[model]["profiles"]
        )
    )


def mig_node(name, gpus=1, model="H100-80GB", memory_mib=80_000, **of_card):
    return node(name, gpus, model=model, memory_mib=memory_mib, mig_geometry=own_geometry(model, memory_mib), **of_card)


def mig(name="", memory_mib=0, **more):
    return want(mig=MigWant(name, memory_mib), **more)


def place_of(placement):
    (share,) = placement.devices
    return share.uuid, share.mig_profile, share.mig_start
