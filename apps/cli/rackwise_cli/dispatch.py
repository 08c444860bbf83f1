"""Runs the command that a line names, and turns whatever goes wrong into a message and an exit status."""

import os
import sys
from collections.abc import Sequence

import click

from rackwise_cli.commands import ROOT
from rackwise_cli.syntax.commands import INNERMOST


def dispatch(words: Sequence[str]) -> int:
    """This stands in for Click's `main`, which would print on Ctrl-C and word the errors in its own way."""
    if style := os.environ.get("RACKWISE_COMPLETE"):
        from rackwise_cli.completion.shells import answer

        answer(style, words)
        return 0
    root = click.Context(ROOT, info_name=ROOT.name, **ROOT.context_settings)
    try:
        ROOT.parse_args(root, [*words[1:], "--help"] if words[:1] == ["help"] else list(words))
        ROOT.invoke(root)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.message, file=sys.stderr)
        return error.exit_code
    except BrokenPipeError:
        raise
    except Exception as error:
        if os.environ.get("RACKWISE_TRACEBACK"):
            raise
        from rackwise_cli.failures.report import report

        return report(error, root.meta[INNERMOST])
    return 0
