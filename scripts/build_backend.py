"""Hatchling, with the shim built into each wheel. An editable install goes without, and fetches no compiler."""

import sys
from typing import Any

import build_shim
from hatchling import build as hatchling
from hatchling.build import build_editable, build_sdist, get_requires_for_build_editable

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_editable"]

_HAS_HEADERS = sys.platform == "linux"  # NVIDIA publishes them for no other system that a node runs on.


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*hatchling.get_requires_for_build_wheel(config_settings), *build_shim.TOOLS * _HAS_HEADERS]


def build_wheel(
    folder: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    if _HAS_HEADERS:
        build_shim.build_package(build_shim.MACHINES)
    return hatchling.build_wheel(folder, config_settings, metadata_directory)
