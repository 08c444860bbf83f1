"""Reads each card, and takes a little memory on idle ones. No setting is changed."""

import json

import pytest

from tests.processes import free_address, run_rackwise

pytestmark = pytest.mark.gpu


def nvidia_cards():
    devices = json.loads(run_rackwise("detect", "-o", "json").stdout)["devices"]
    return [device for device in devices if device["vendor"] == "nvidia"]


def test_doctor_passes_every_nvidia_card_and_leaves_it_as_it_was(tmp_path):
    if not (cards := nvidia_cards()):
        pytest.skip("needs an NVIDIA card")
    result = run_rackwise("doctor", "--server", free_address(), "--socket", tmp_path / "none.sock", "-o", "json")
    assert result.returncode == 0, result.stdout + result.stderr
    subjects = {finding["subject"] for finding in json.loads(result.stdout)["findings"]}
    assert {card["uuid"] for card in cards} <= subjects
    assert nvidia_cards() == cards
