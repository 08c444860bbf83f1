"""Finds the outside programs that some tests need."""

import shutil

import pytest


def require_program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}, which is not on PATH")
