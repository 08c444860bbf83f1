import shlex

import pytest

from tests.manual.pages import blocks, check_steps, run_steps, shell_environment, steps
from tests.processes import Server, free_pair
from tests.programs import require_program
from tests.public_data import ROOT

pytestmark = [pytest.mark.sdk, pytest.mark.slow]


def test_every_recipe_prints_what_the_cookbook_says(tmp_path):
    for program in ("grpcurl", "jq"):
        require_program(program)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    address, (start, *recipes) = free_pair(), blocks("docs/calling.md", section="grpcurl")
    wanted = steps("".join(recipes).replace("127.0.0.1:7400", address))
    assert len(wanted) > 25
    with Server(tmp_path / "up.log", *shlex.split(start)[1:], "--listen", address) as server:
        server.wait_ready()
        check_steps(wanted, run_steps(wanted, tmp_path, shell_environment(tmp_path)), failure_sign="Code: ")
