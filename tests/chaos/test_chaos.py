import pytest

from tests.chaos.run import run
from tests.deployments import SERVICES
from tests.engines import require_postgres

pytestmark = [pytest.mark.postgres, pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_short_run_with_every_kind_of_fault_loses_nothing(tmp_path):
    require_postgres()
    script = [
        *(("kill", service) for service in SERVICES),
        *((kind, "scheduler") for kind in ("freeze", "lose_a_commit", "lose_its_answer", "silence_database")),
        ("cut_database", "facility"),
        ("cut_callers", "inventory"),
        ("lose_its_answer", "attestation"),
        ("kill_node",),
        ("crash_postgres",),
    ]
    report = run(tmp_path, 1, script=script)
    assert report.violations == []
    assert report.told.refusals["POWER_LIMIT"], "no cap was ever reached, so none could have been passed"
    assert report.submissions >= 3
    assert report.limits_set >= 30
    assert report.settled_commits >= 1
    assert report.depositions >= 5


@pytest.mark.parametrize(("mutant", "fault"), [("no-fencing", "freeze"), ("early-reply", "strand_commits")])
def test_the_run_fails_without_a_safeguard(tmp_path, mutant, fault):
    require_postgres()
    report = run(tmp_path, 1, script=[(fault, "scheduler")], mutant=mutant, doubled=["scheduler"])
    assert any("was lost" in each or "double-booked" in each for each in report.violations), report.violations
