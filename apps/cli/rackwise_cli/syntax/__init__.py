"""How commands are declared, on top of Click. docs/cli.md gives the conventions that this upholds.

A command is a function whose parameters are annotated with `Option` or `Argument`.
Typer does the same, but it loads pydantic, which would be the largest part of every command's start.
"""

from rackwise_cli.syntax.commands import Group, command
from rackwise_cli.syntax.parameters import Argument, Option, OptionSet, Resource
