"""`set` changes what is named and leaves the rest, and `remove` undoes it."""

import pytest

pytestmark = pytest.mark.usefixtures("suite")


def test_a_pool_is_made_changed_and_removed(cli):
    terms = ("-l", "rack=r1", "--sharing-ratio", 4, "--time-quantum", "1s", "--mode", "mps", "--mode", "time-slice")
    assert cli("pools", "set", "lab", *terms, "--dry-run").rows()[-1] == "Dry run: nothing was changed."
    assert cli("pools", "lab").status == 1
    cli("pools", "set", "lab", *terms, "--user", "ana", "--interactive-ratio", "70%", "--tenants-share-mps").rows()
    cli("pools", "set", "lab", "--packing", "spread", "--min-trust-tier", "shared-key").rows()
    before = cli("pools", "lab", "-o", "json").json()["pool"]
    assert before == {
        "name": "lab",
        "selector": "rack=r1",
        "users": ["ana"],
        "sharingRatio": 4,
        "optimization": "OPTIMIZATION_PERFORMANCE",
        "timeQuantumMs": 1000,
        "modes": ["SHARING_MODE_MPS", "SHARING_MODE_TIME_SLICE"],
        "tenantsShareMps": True,
        "minTrustTier": "TRUST_TIER_SHARED_KEY",
        "interactiveRatio": 0.7,
        "packing": "PACKING_SPREAD",
    }
    lifted = ("--any-user", "--mode", "all", "--interactive-ratio", "none", "--min-trust-tier", "none")
    cli("pools", "set", "lab", *lifted, "--no-tenants-share-mps").rows()
    after = cli("pools", "lab", "-o", "json").json()["pool"]
    assert before.keys() - after.keys() == {"users", "modes", "interactiveRatio", "minTrustTier", "tenantsShareMps"}
    assert cli("pools", "set", "lab").rows() == ["Nothing changed."]
    assert cli("pools", "rm", "lab").rows()[0].startswith("- pool lab")
    assert len(cli("pools", "-o", "json").json()["pools"]) == 1


def test_a_budget_is_made_changed_and_removed(cli):
    assert "--cap is required" in cli("facility", "set", "rack:r1", "--margin", "10%").err
    assert cli("facility", "set", "rack:r1", "--cap", "20kW", "--margin", "10%").rows() == [
        "+ rack:fra/r1: 20000 W less 10%"
    ]
    assert cli("facility", "set", "r1", "--when-over", "evict").rows() == [
        "~ rack:fra/r1: 20000 W less 10% -> 20000 W less 10%, evict when over"
    ]
    assert cli("facility", "set", "rack:r1", "--cap", "20kW").rows() == ["Nothing changed."]
    assert cli("facility", "remove", "rack:r1").rows()[0].startswith("- rack:fra/r1")
