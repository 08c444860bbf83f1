"""Where MIG instances may sit on a card. Counting slices is not enough: each profile has its legal starts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

TIERS = {"small": 1, "medium": 2, "large": 3, "full": None}
PROFILE_NAME = re.compile(r"(\d{1,2})g\.(\d{1,4})gb([+-][a-z.]{1,16})?")


@dataclass(frozen=True, slots=True)
class Profile:
    """One size of MIG instance that a card offers, with its legal starts."""

    name: str
    compute_slices: int
    memory_mib: int | None
    max_instances: int
    starts: tuple[int, ...]
    size: int

    @property
    def is_plain(self) -> bool:
        """It is no variant, such as one with the media engines."""
        return self.name.endswith("gb")

    def positions(self, start: int) -> int:
        """As a bit for each."""
        return ((1 << self.size) - 1) << start


@dataclass(frozen=True, slots=True)
class MigWant:
    """A profile's name, a tier, or else an amount of memory."""

    name: str = ""
    memory_mib: int = 0

    def __str__(self) -> str:
        return self.name or f"{self.memory_mib} MiB"


@dataclass(frozen=True, slots=True)
class Instance:
    """A MIG instance that exists on a card."""

    profile: str
    start: int | None
    foreign: bool = False


@dataclass(frozen=True, slots=True)
class Geometry:
    """The MIG profiles that one model of card offers."""

    profiles: tuple[Profile, ...]
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash(self.profiles))

    def __hash__(self) -> int:
        return self._hash  # Every booking on a card looks its layout up.

    @property
    def compute_slices(self) -> int:
        return max(profile.compute_slices for profile in self.profiles)

    @property
    def positions(self) -> int:
        return max(max(profile.starts) + profile.size for profile in self.profiles)

    def named(self, name: str) -> Profile | None:
        return next((profile for profile in self.profiles if profile.name == name), None)

    def resolve(self, want: MigWant) -> Profile | None:
        """The smallest profile that is what was asked for."""
        if want.name and want.name not in TIERS:
            return self.named(want.name)
        fitting = (profile for profile in self.profiles if profile.is_plain and self.serves(profile, want))
        return min(fitting, key=lambda profile: (profile.size, profile.compute_slices), default=None)

    def serves(self, profile: Profile, want: MigWant) -> bool:
        if want.name in TIERS:
            return profile.compute_slices == (TIERS[want.name] or self.compute_slices)
        return profile.name == want.name if want.name else (profile.memory_mib or 0) >= want.memory_mib


@dataclass(frozen=True, slots=True)
class Layout:
    """What is taken on one card."""

    geometry: Geometry
    taken: int = 0  # A bit for each position.
    names: tuple[str, ...] = ()  # The profile of each instance, sorted.
    fixed: str = ""  # The profile of an operator's layout.

    def adding(self, profile: Profile, start: int) -> "Layout":
        names = tuple(sorted((*self.names, profile.name)))
        return Layout(self.geometry, self.taken | profile.positions(start), names, self.fixed)

    def profile_for(self, want: MigWant) -> Profile | None:
        if not self.fixed:
            return self.geometry.resolve(want)
        profile = self.geometry.named(self.fixed)
        return profile if profile and self.geometry.serves(profile, want) else None

    def free_starts(self, profile: Profile) -> list[int]:
        if self.names.count(profile.name) >= profile.max_instances:
            return []
        used_slices = sum(each.compute_slices for name in self.names if (each := self.geometry.named(name)))
        if used_slices + profile.compute_slices > self.geometry.compute_slices:
            return []
        starts = packed_starts(profile) if self.fixed else profile.starts
        return [start for start in starts if not self.taken & profile.positions(start)]


def packed_starts(profile: Profile) -> tuple[int, ...]:
    """As many instances as fit on an empty card."""

    def starts() -> Iterator[int]:
        free_from = 0
        for start in sorted(profile.starts):
            if start >= free_from:
                yield start
                free_from = start + profile.size

    return tuple(starts())[: profile.max_instances]
