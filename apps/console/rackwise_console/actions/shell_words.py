"""A command line and its variables, split as a shell would split them. No shell runs them."""

import re
import shlex
from collections.abc import Mapping

from rackwise.facts.names import quoted

_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
_ONLY_FOR_A_SHELL = re.compile(r"[|&;<>`$()]")
_EXPANDED_IN_A_COMMAND = re.compile(r"\*|(?<!\S)[~#]")
_CURLY_QUOTE = re.compile("[\\u2018\\u2019\\u201c\\u201d\\u201e]")
_ASSIGNMENT = re.compile(r"\s*([A-Za-z_][A-Za-z0-9_]*)=")
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r"\\(.)", re.DOTALL)


def split_words(text: str) -> list[str]:
    """Refuses what a shell would act on, since the program would silently get it as an argument."""
    try:
        words = shlex.split(_QUOTED.sub(_as_shlex_reads_it, text))
    except ValueError:
        raise ValueError("has a quote that is not closed, or ends with a backslash") from None
    _refuse(_ONLY_FOR_A_SHELL, text)
    if found := _CURLY_QUOTE.search(_unquoted(text)):
        raise ValueError(f"has the curly quote {found[0]}, which quotes nothing. Type a straight one in its place")
    return words


def split_command(text: str) -> list[str]:
    words = split_words(text)
    _refuse(_EXPANDED_IN_A_COMMAND, text)
    if found := _ASSIGNMENT.match(text):
        raise ValueError(f"begins by setting {quoted(found[1])}, but no shell reads it. Set it under Variables")
    if "\n" in _unquoted(text.strip()):
        raise ValueError("has several lines. End all but the last with a backslash, or write it as sh -c '...'")
    return words


def split_variables(text: str) -> dict[str, str]:
    variables = {}
    for word in split_words(text):
        name, equals, variables[word.partition("=")[0]] = word.partition("=")
        if not (name and equals):
            raise ValueError(f"has {quoted(word)}, which is not NAME=VALUE. Quote a value that has spaces")
    return variables


def join_variables(variables: Mapping[str, str]) -> str:
    return "\n".join(f"{name}={shlex.quote(variables[name])}" for name in sorted(variables))


def _refuse(signs: re.Pattern[str], text: str) -> None:
    if found := signs.search(_unquoted(text)):
        raise ValueError(f"has {found[0]}, but no shell reads it. Quote it, or write the command as sh -c '...'")


def _unquoted(text: str) -> str:
    """A letter stands for each quoted part, so that what follows it does not seem to begin a word."""
    return _QUOTED.sub(lambda part: "" if part[0] == "\\\n" else "x", text)


def _as_shlex_reads_it(part: re.Match[str]) -> str:
    """Unlike a shell, shlex keeps an escaped line end, and the backslash before $ or ` in double quotes."""
    if part[0].startswith('"'):
        return _ESCAPE_IN_DOUBLE_QUOTES.sub(lambda each: {"\n": "", "$": "$", "`": "`"}.get(each[1], each[0]), part[0])
    return "" if part[0] == "\\\n" else part[0]
