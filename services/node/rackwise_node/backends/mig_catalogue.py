"""The MIG geometry of known cards, for simulated ones and for real ones whose MIG mode is off.

The driver's own answer wins wherever it gives one.
The figures follow NVIDIA's MIG user guide and the output of `nvidia-smi mig -lgip` and `-lgipp`.
"""

import re

from rackwise_node.backends.facts import MigProfile

# Compute slices, memory slices, a suffix, the profile's id, the most instances, and where they may start.
_Shape = tuple[int, int, str, int, int, tuple[int, ...]]

_SEVEN_SLICES: tuple[_Shape, ...] = (
    (1, 1, "", 19, 7, (0, 1, 2, 3, 4, 5, 6)),
    (1, 1, "+me", 20, 1, (0, 1, 2, 3, 4, 5, 6)),
    (1, 2, "", 15, 4, (0, 2, 4, 6)),
    (2, 2, "", 14, 3, (0, 2, 4)),
    (3, 4, "", 9, 2, (0, 4)),
    (4, 4, "", 5, 1, (0,)),
    (7, 8, "", 0, 1, (0,)),
)
_A30: tuple[_Shape, ...] = (
    (1, 1, "", 14, 4, (0, 1, 2, 3)),
    (1, 1, "+me", 21, 1, (0, 1, 2, 3)),
    (2, 2, "", 5, 2, (0, 2)),
    (2, 2, "+me", 6, 1, (0, 2)),
    (4, 4, "", 0, 1, (0,)),
)
_RTX_PRO: tuple[_Shape, ...] = (
    (1, 1, "", 14, 4, (0, 3, 6, 9)),
    (1, 1, "+me", 21, 1, (0, 3, 6, 9)),
    (1, 1, "+gfx", 47, 4, (0, 3, 6, 9)),
    (1, 1, "+me.all", 65, 1, (0, 3, 6, 9)),
    (1, 1, "-me", 67, 4, (0, 3, 6, 9)),
    (2, 2, "", 5, 2, (0, 6)),
    (2, 2, "+gfx", 35, 2, (0, 6)),
    (2, 2, "+me.all", 64, 1, (0, 6)),
    (2, 2, "-me", 66, 2, (0, 6)),
    (4, 4, "", 0, 1, (0,)),
    (4, 4, "+gfx", 32, 1, (0,)),
)

# The shapes, the positions in one memory slice, and the gigabytes in a profile's name by its memory slices.
_CARDS: dict[str, tuple[tuple[_Shape, ...], int, dict[int, int]]] = {
    "A30-24GB": (_A30, 1, {1: 6, 2: 12, 4: 24}),
    "A100-40GB": (_SEVEN_SLICES, 1, {1: 5, 2: 10, 4: 20, 8: 40}),
    "A100-80GB": (_SEVEN_SLICES, 1, {1: 10, 2: 20, 4: 40, 8: 80}),
    "H100-80GB": (_SEVEN_SLICES, 1, {1: 10, 2: 20, 4: 40, 8: 80}),
    "H100-NVL-94GB": (_SEVEN_SLICES, 1, {1: 12, 2: 24, 4: 47, 8: 94}),
    "H200-141GB": (_SEVEN_SLICES, 1, {1: 18, 2: 35, 4: 71, 8: 141}),
    "B200-180GB": (_SEVEN_SLICES, 1, {1: 23, 2: 45, 4: 90, 8: 180}),
    "GB200-186GB": (_SEVEN_SLICES, 1, {1: 23, 2: 47, 4: 93, 8: 186}),
    "RTX-PRO-6000-96GB": (_RTX_PRO, 3, {1: 24, 2: 48, 4: 96}),
}

# By a word of the driver's name for the card: its models, with about how many MiB each has.
_FAMILIES = {
    "A30": {"A30-24GB": 24576},
    "A100": {"A100-40GB": 40960, "A100-80GB": 81920},
    "H100": {"H100-80GB": 81559, "H100-NVL-94GB": 95830},
    "H200": {"H200-141GB": 143771},
    "B200": {"B200-180GB": 183359},
    "GB200": {"GB200-186GB": 189471},
    "RTX PRO 6000": {"RTX-PRO-6000-96GB": 97887},
}
_MEMORY_TOLERANCE_PERCENT = 1
# The driver keeps part of each slice. No job must be promised more than its instance will have.
_SURE_MEMORY_PERCENT = 90


def expected_profiles(driver_name: str, memory_mib: int) -> tuple[MigProfile, ...]:
    """What a real card will offer once MIG is on; none unless both its name and its memory are known."""
    for family, models in _FAMILIES.items():
        for model, usual_mib in models.items():
            alike = abs(memory_mib - usual_mib) * 100 <= usual_mib * _MEMORY_TOLERANCE_PERCENT
            if alike and re.search(rf"\b{family}\b", driver_name):
                return catalogue_profiles(model, memory_mib * _SURE_MEMORY_PERCENT // 100)
    return ()


def catalogue_profiles(model: str, memory_mib: int) -> tuple[MigProfile, ...]:
    """None for a model that is not known. An instance's memory is its even part of the card's."""
    shapes, positions_per_slice, gigabytes = _CARDS.get(model, ((), 0, {}))
    return tuple(
        MigProfile(
            name=f"{compute}g.{gigabytes[memory]}gb{suffix}",
            profile_id=profile_id,
            compute_slices=compute,
            memory_mib=memory_mib * memory // max(gigabytes),
            max_instances=most,
            placement_starts=starts,
            placement_size=memory * positions_per_slice,
        )
        for compute, memory, suffix, profile_id, most, starts in shapes
    )
