"""Follows the facility page's recipe for renaming a rack."""

import pytest

from rackwise import RefusedError, job
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE
from tests.deployments import Embedded
from tests.manual.pages import blocks, check_steps, run_steps, shell_environment, steps

FLEET = {
    "nodes": [{"name": "r01-n", "count": 2, "gpus": 8, "model": "H100-80GB", "labels": {"site": "fra", "rack": "r01"}}],
    "budgets": [{"domain": "rack:r01", "cap_watts": 20_000, "margin_percent": 10}],
}


@pytest.mark.slow
def test_a_renamed_rack_keeps_its_limit_and_its_jobs_and_takes_no_work_while_it_has_two_names(tmp_path):
    recipe = steps(next(block for block in blocks("docs/facility.md") if "row=1" in block))
    labelled = 1 + next(index for index, step in enumerate(recipe) if "row=1" in step.command)
    with Embedded(tmp_path, FLEET) as suite, suite.client() as client:
        environment = shell_environment(tmp_path) | {"RACKWISE_SERVER": suite.address}
        running = client.allocate(job("running")).allocation
        check_steps(recipe[:labelled], run_steps(recipe[:labelled], tmp_path, environment), failure_sign="error: ")
        with pytest.raises(RefusedError, match="on hold"):
            client.allocate(job("early"))
        check_steps(recipe[labelled:], run_steps(recipe[labelled:], tmp_path, environment), failure_sign="error: ")
        (rack,) = (each for each in client.list_domains() if each.name.startswith("rack:"))
        assert (rack.name, rack.nodes, rack.limit_watts, rack.used_watts) == ("rack:fra/1/r01", 2, 18_000, 700)
        assert client.get_allocation(running).state == ALLOCATION_STATE_ACTIVE
        client.allocate(job("later"))
