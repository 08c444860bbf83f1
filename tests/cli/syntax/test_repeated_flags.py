"""A flag that takes one value is never given two in silence."""

import click
import pytest

from tests.cli.tree import COMMANDS, flags_of, parsed


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("pools set p --tenant a --tenant b", "--tenant is given twice"),
        ("pools set p --tenant=a --tenant=b", "--tenant is given twice"),
        ("allocate j -lrack=r1 --selector rack=r2", "--selector is given twice"),
        ("-o json pools -o table", "--output is given twice"),
        ("pools set p --fixed-mig-only --no-fixed-mig-only", "--fixed-mig-only and --no-fixed-mig-only are both given"),
    ],
)
def test_two_values_for_one_flag_are_bad_input(cli, line, problem):
    finished = cli(*line.split())
    assert finished.status == 2
    assert problem in finished.err


def test_the_same_value_twice_and_a_programs_own_flags_are_no_conflict():
    assert parsed(["run", "--gpus", "2", "--gpus", "2", "train", "--gpus", "3", "--gpus", "4"]).params["gpus"] == 2


def test_every_flag_of_every_command_that_takes_one_value_refuses_a_second():
    for words, command in COMMANDS.items():
        for name, flag in flags_of(command).items():
            if not (flag.multiple or flag.is_flag):
                with pytest.raises(click.UsageError, match="given twice"):
                    parsed([*words.split(), name, "1", name, "2"])
