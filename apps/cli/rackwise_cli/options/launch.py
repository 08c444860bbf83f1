"""The options that `run` and `submit` share, beside those of the job and of the workload."""

from typing import Annotated

from rackwise import InvalidArgumentError
from rackwise.facts import annotations
from rackwise_cli.options.workload import Accel, WorkloadOptions
from rackwise_cli.syntax import Option, OptionSet


class LaunchOptions(OptionSet, heading="Options"):
    """The options that name a job which is to run a workload, and give it accelerators, secrets and a weight."""

    name: Annotated[str, Option(help="Your id for the job. [default: a new one]")] = ""
    accel: Accel = None
    secret: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="Give it RACKWISE_SECRET_NAME; repeat it.")
    ] = None
    weight: Annotated[
        int | None, Option(min=1, max=annotations.MAX_TURN_WEIGHT, help="Its weight in a pool that takes turns.")
    ] = None


def require_program(what: WorkloadOptions, example: str) -> None:
    if not (what.command or what.image):
        raise InvalidArgumentError(f"give a command, as in `{example} --gpus 1 -- python train.py`, or --image")
