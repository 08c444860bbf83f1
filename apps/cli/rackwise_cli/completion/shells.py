"""Answers a shell's script. Installed copies of the scripts outlive this version, so the exchange must not change.

Click finds what could come next. Its own scripts are not used, since in bash they cannot complete a word with a colon,
such as rack:r01, and they need a newer bash than a Mac has.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import click
from click.shell_completion import CompletionItem, ShellComplete, split_arg_string

from rackwise_cli.commands import ROOT
from rackwise_cli.completion.names import names_for
from rackwise_cli.syntax.commands import INNERMOST
from rackwise_cli.syntax.values import Choice

_FILES = ":files"
"""Offered alone, to leave it to the shell."""
# Other people choose the names of jobs, and what is offered may be put on the line as it is.
_HARMLESS = re.compile(r"\w[\w.:/@+-]*")


def answer(style: str, arguments: Sequence[str]) -> None:
    """Prints a line for each offer. Whatever goes wrong, the user is typing, and must see nothing of it."""
    with suppress(Exception):
        if style == "bash":
            lines = _for_bash(*arguments)
        else:
            lines = [f"{word}\t{meaning}".rstrip() for word, meaning in _offers(arguments[:-1], arguments[-1]).items()]
        print("\n".join(lines), end="\n" * bool(lines))


def _for_bash(line: str, replaced: str) -> list[str]:
    """Bash replaces only the end of the word, after its last colon or equals sign."""
    # The mark makes a word of nothing, after a space.
    _, *words, begun = split_arg_string(line + "|")
    begun = begun.removesuffix("|")
    kept = max(len(begun) - len(replaced), 0)
    return [word if word == _FILES else word[kept:] for word in _offers(words, begun)]


def _offers(words: Sequence[str], begun: str) -> dict[str, str]:
    """Each word that could come next, with what it means."""
    root = click.Context(ROOT, obj=_values, **ROOT.context_settings)
    items = ShellComplete(ROOT, {"parent": root}, "rackwise", "").get_completions(list(words), begun)
    ctx = root.meta[INNERMOST]
    if "--" in words or (not ctx.allow_interspersed_args and ctx.params.get("command")):
        return {_FILES: ""}  # The rest of the line is the program's own.
    flag = "".join(begun.partition("=")[:2]) if begun.startswith("-") and "=" in begun else ""
    return {_FILES if item.type == "file" else flag + item.value: item.help or "" for item in items}


def _values(ctx: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    if parameter.type.name == "path" or parameter.metavar == "COMMAND":
        return [CompletionItem(begun, type="file")]
    words = (
        parameter.type.words if isinstance(parameter.type, Choice) else names_for(parameter.metavar or "", ctx.params)
    )
    return [CompletionItem(word) for word in words if word.startswith(begun) and _HARMLESS.fullmatch(word)]
