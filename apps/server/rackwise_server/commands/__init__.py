"""The commands that pyproject.toml lists as entry points of `rackwise`.

`rackwise --help` loads all of these modules, so each imports a service only when its command runs.
"""

from functools import partial

import click

from rackwise import InvalidArgumentError
from rackwise.runtime.startup import StartupError
from rackwise_cli.syntax.commands import Command, Group


class ServerCommand(Command):
    """A command that runs a service's code. A setting, port or state folder that cannot be used is bad input."""

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except StartupError as error:
            raise InvalidArgumentError(str(error)) from error


class ServerGroup(Group):
    """A group of commands that run a service's code."""

    command_class = ServerCommand


command = partial(click.command, cls=ServerCommand)
