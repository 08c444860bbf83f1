"""The job form's texts, and the requests that they stand for."""

import random
import subprocess

import pytest

from rackwise import InvalidArgumentError, job
from rackwise.v1.submission_pb2 import SubmitRequest
from rackwise_console.actions.job_form import apply, texts_of
from rackwise_console.actions.shell_words import split_command

PIECES = (
    "a",
    "é",
    " ",
    "  ",
    "'x y'",
    "'\\'",
    "'$a|'",
    '"b\'c"',
    '"\\""',
    '"\\$a"',
    '"\\n"',
    "\\ ",
    "\\|",
    "\\\n",
    "''",
    "''#~",
    "'*'",
)


def test_a_command_is_split_as_a_shell_splits_it():
    rng = random.Random(0)
    lines = ["run " + "".join(rng.choices(PIECES, k=8)) for _ in range(200)]
    script = "".join(f"printf '%s\\0' {line} ; printf '\\1'\n" for line in lines)
    printed = subprocess.run(["sh"], input=script, capture_output=True, text=True, check=True).stdout
    assert list(map(split_command, lines)) == [each.split("\0")[:-1] for each in printed.split("\1")[:-1]]


@pytest.mark.parametrize(
    "needs",
    [{"gpus": 0, "cpu_milli": 1500}, {"mig": "2g.10gb"}, {"memory_mib": 5000, "compute_milli": 125}, {"virtual": True}],
)
def test_a_request_that_is_shown_and_typed_again_is_the_same(needs):
    asked = job("a b", **needs, nodes=2, models=["H100", "A100"], priority=-3, batch=True, grace=0.5, power_watts=900)
    service = {"replicas": 0, "readiness": {"http_path": "/up"}}
    submission = {"job": asked, "service": service, "after": [{"name": "x"}, {"name": "y", "after_any_end": True}]}
    workload = {"command": ["sh", "-c", "a | b\n'c'"], "environment": {"A": "two\nlines", "B": "", "C": "$x=1"}}
    request = SubmitRequest(submission=submission | {"array": {"last": 9, "most_at_once": 2}}, workload=workload)
    apply(typed := SubmitRequest(), texts_of(request))
    assert typed == request


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("command", "train > log"),
        ("command", "train $HOME"),
        ("command", "cd x\ntrain"),
        ("command", "echo 'open"),
        ("command", "echo \u201ctwo words\u201d"),
        ("command", "SEED=1 train"),
        ("command", "train ~/data"),
        ("command", "train *.csv"),
        ("command", "train # the big one"),
        ("environment", "A=\u2018b\u2019"),
        ("environment", "A=two words"),
        ("gpus", ""),
        ("gpus", "2.5"),
        ("gpus", "9" * 12),
        ("array", "1,2"),
        ("timeout", "soon"),
        ("port", "80"),
    ],
)
def test_a_mistake_names_its_field(name, text):
    with pytest.raises(InvalidArgumentError) as raised:
        apply(SubmitRequest(), {name: text})
    assert raised.value.metadata == {"field": name}
