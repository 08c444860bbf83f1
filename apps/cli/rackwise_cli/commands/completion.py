"""The command that sets a shell up to complete the others."""

from enum import StrEnum
from importlib.resources import files
from typing import Annotated

from rackwise_cli.syntax import Argument, command


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


@command()
def completion(shell: Annotated[Shell, Argument(help="Your shell.")]) -> None:
    """Print the script with which a shell completes commands, flags and names.

    Put the line for your shell in ~/.bashrc, in ~/.zshrc after compinit, or in ~/.config/fish/config.fish.

    Example: eval "$(rackwise completion bash)"
    Example: eval "$(rackwise completion zsh)"
    Example: rackwise completion fish | source
    """
    print(files("rackwise_cli.completion").joinpath(f"rackwise.{shell}").read_text(), end="")
