"""Finds the public traces and captures, which are not part of the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def public_data_folder():
    return Path(os.environ.get("RACKWISE_PUBLIC_DATA", ROOT.parent / "shared" / "data"))


def public_data(relative):
    path = public_data_folder() / relative
    if not path.exists():
        pytest.skip(f"needs the public data file {relative}: set RACKWISE_PUBLIC_DATA to its folder")
    return path
