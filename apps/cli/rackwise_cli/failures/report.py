"""What a command says when it fails: the cause, and what to do next."""

import sys
from difflib import get_close_matches

import click

from rackwise.errors import InvalidArgumentError, RackwiseError
from rackwise.facts.names import quoted
from rackwise.facts.tokens import without_tokens
from rackwise_cli.connection import ConnectionOptions, connect
from rackwise_cli.failures.next_steps import next_step
from rackwise_cli.output import printable
from rackwise_cli.syntax.commands import Documented, Group

_OTHER_WORDS = {
    "ps": ["jobs", "allocations"],
    "gpus": ["devices"],
    "status": ["stats"],
    "drain": ["facility hold --drain", "offline --drain"],
    "cordon": ["offline"],
    "uncordon": ["online"],
    "sbatch": ["submit"],
    "srun": ["run --remote"],
    "squeue": ["jobs"],
    "sacct": ["jobs --all"],
    "scancel": ["stop"],
    "cancel": ["stop"],
    "kill": ["stop"],
    "config": ["contexts"],
    "version": ["--version"],
}
"""What people who know other tools try first."""


def report(error: Exception, ctx: click.Context) -> int:
    """Returns the exit status. `ctx` is that of the command that failed."""
    if isinstance(error, ExceptionGroup):  # Of a command that goes on past a name that fails.
        return max([report(each, ctx) for each in error.exceptions])
    status, message = _explained(error, ctx)
    print("error: " + "\n".join(map(printable, without_tokens(message).splitlines())), file=sys.stderr)
    return status


def _explained(error: Exception, ctx: click.Context) -> tuple[int, str]:
    if isinstance(error, click.NoSuchCommand):
        return 2, f"{_unknown_command(ctx, error.command_name)}\n`{ctx.command_path} --help` lists the commands."
    if isinstance(error, click.UsageError):
        return 2, f"{_misuse(error, ctx)}\n`{ctx.command_path} --help` lists the options."
    if isinstance(error, InvalidArgumentError):
        # The call behind `set` takes a list, which the user never wrote.
        field = error.metadata.get("field", "") if ctx.info_name == "set" else ""
        return 2, error.message.replace(field, field.partition("[0].")[2] or field, 1)
    if isinstance(error, UnicodeEncodeError):
        return 2, "an argument is not valid UTF-8, or the terminal cannot show the result"
    if isinstance(error, RackwiseError):
        steps = [*getattr(error, "__notes__", ()), next_step(error, _context_used(ctx))]
        return 1, "\n".join(filter(None, [error.message, *steps]))
    return 1, f"{error} ({type(error).__name__}; RACKWISE_TRACEBACK=1 shows where)"


def _misuse(error: click.UsageError, ctx: click.Context) -> str:
    if isinstance(error, click.NoSuchOption):
        close = get_close_matches(error.option_name[:64], error.possibilities or (), n=1, cutoff=0.75)
        guess = f"; did you mean {close[0]}?" if close else ""
        return f"`{ctx.command_path}` has no option {quoted(error.option_name)}{guess}"
    problem = error.format_message().removesuffix(".")
    examples = ctx.command.examples[:1] if isinstance(ctx.command, Documented) else ()
    return "\nFor example: ".join([problem[:1].lower() + problem[1:], *examples])


def _context_used(ctx: click.Context) -> str:
    if "context" not in ctx.params:
        return ""
    try:
        return connect(ConnectionOptions.among(ctx.params)).credentials.context
    except RackwiseError:
        return ""


def _unknown_command(ctx: click.Context, word: str) -> str:
    if word.startswith("-"):
        return f"`{ctx.command_path}` needs a command, and {quoted(word)} is an option"
    assert isinstance(ctx.command, Group)
    meant = (
        (_OTHER_WORDS.get(word) if ctx.parent is None else None)
        or [each for each in ctx.command.list_commands(ctx) if each == f"{word}s"]
        or [" ".join(path) for path, _ in ctx.command.walk(ctx) if path[-1] == word]
        or get_close_matches(word[:64], ctx.command.list_commands(ctx), n=1)
    )
    guess = f"; did you mean {' or '.join(f'`{ctx.command_path} {each}`' for each in meant[:3])}?" if meant else ""
    return f"`{ctx.command_path}` has no command {quoted(word)}{guess}"
