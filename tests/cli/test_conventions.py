"""The conventions of docs/cli.md, held over the whole tree of commands."""

import re
from collections import defaultdict
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

import click
import pytest

from rackwise_cli.commands import INSTALLED, MODULES_BY_TOPIC
from rackwise_cli.syntax.commands import ALIASES
from tests.cli.lines import command_lines, shell_text_of
from tests.cli.tree import COMMANDS, MEMBERS, flags_of, parameters, parsed, resolved

HELP_FLAGS = ("--help", "-h")
REPOSITORY = Path(__file__).parents[2]

CALL_NO_SERVER = {
    *("demo", "up", "serve", "completion", "detect", "replay", "identity logout", "first-start password"),
    *(name for name in COMMANDS if name.startswith(("contexts ", "state "))),
    *("plugins serve", "plugins check", "kubernetes certificates", "ledger keygen", "ledger open"),
    *("attest verify", "attest collect", "attest measure", "attest fingerprint"),
}
SERVE_OR_RUN = {
    "demo",
    "up",
    "serve",
    "console",
    "plugins serve",
    "kubernetes bridge",
    "run",
    "exec",
    "forward",
    "logs",
    "create",
}
PRINT_A_DOCUMENT = {
    *("completion", "nanos", "kubernetes certificates", "ledger checkpoint"),
    *("attest collect", "attest prove-pool", "attest fingerprint", "sign-in token"),
}
ONLY_WRITE_FILES = {
    *("contexts use", "contexts remove", "identity logout", "ledger keygen", "ledger export"),
    *(name for name in COMMANDS if name.startswith(("first-start ", "state "))),
}


def flags():
    for name, command in COMMANDS.items():
        for spelling, flag in flags_of(command).items():
            yield name, spelling, flag


def test_every_command_that_is_declared_can_be_reached():
    modules = [path for name in ("cli", "server") for path in REPOSITORY.glob(f"apps/{name}/*/commands/[a-z]*.py")]
    declared = [
        each
        for path in modules
        for each in vars(import_module(".".join(path.with_suffix("").parts[-3:]))).values()
        if isinstance(each, click.Command)
    ]
    assert len(declared) > 100
    assert [each.name for each in declared if each not in MEMBERS.values()] == []
    assert [name for name, member in MEMBERS.items() if member.name != name.split()[-1]] == []


def test_each_command_of_the_server_has_its_topic():
    listed = " ".join(modules.get(INSTALLED, "") for modules in MODULES_BY_TOPIC.values()).split()
    assert set(listed) == entry_points(group="rackwise.commands").names


def test_each_help_has_its_whole_summary_and_an_example_that_parses(cli):
    overview = " ".join(cli("--help").out.split())
    for name, member in MEMBERS.items():
        page = cli(*name.split(), "--help").out
        assert page.startswith(f"Usage: rackwise {name} ")
        assert member.short_help.endswith("."), name
        assert member.short_help in (" ".join(page.split()) if " " in name else overview)
        assert member.examples, name
        for example in member.examples:
            assert f"\n  {example}\n" in page
            (words,) = command_lines(example)
            ctx = parsed(words)
            assert ctx.command_path.startswith(f"rackwise {name}") or ctx.command is member, example


def test_one_flag_takes_one_kind_of_value():
    # `replay --nodes` takes a trace, and `usage -o` has csv too. `submit -o` also takes a file.
    own = {("replay", "--nodes"), *((name, flag) for name in ("usage", "submit") for flag in ("--output", "-o"))}
    kinds = defaultdict(dict)
    for name, spelling, flag in flags():
        if (name, spelling) not in own and spelling != "-f":
            kinds[spelling]["switch" if flag.is_flag else (flag.type.name, flag.metavar)] = name
    differing = {flag: used for flag, used in kinds.items() if len(used) > 1}
    assert differing == {}


def test_a_flag_has_the_same_short_form_everywhere():
    short_forms, long_forms = defaultdict(set), defaultdict(set)
    for _, _, flag in flags():
        long, *short = sorted(flag.opts, key=len, reverse=True)
        short_forms[long].add(tuple(short))
        for each in short:
            long_forms[each].add(long)
    assert {long for long, short in short_forms.items() if len(short) > 1} == set()
    assert {short: long for short, long in long_forms.items() if len(long) > 1} == {"-f": {"--file", "--follow"}}


def test_every_amount_takes_units():
    kinds = {
        "memory": {"size"},
        "power|cap$": {"power", "ratio"},
        "timeout|grace|lease|lifetime|duration|interval|age$|quantum|time-slice": {"duration", "milliseconds"},
        "cpu": {"cores"},
        "^--(start|end|since|until|at)$": {"time"},
    }
    checked = 0
    for name, spelling, flag in flags():
        assert not re.search("-(mib|gib|watts|seconds|ms|milli|percent|days)$", spelling), name
        for pattern, wanted in kinds.items():
            if re.search(pattern, spelling) and not flag.is_flag and spelling != "--image":
                assert flag.type.name in wanted, f"{name} {spelling}"
                checked += 1
    assert checked > 50


def test_every_command_that_calls_a_server_finds_it_in_the_same_way():
    without = {name for name, each in COMMANDS.items() if not flags_of(each).keys() >= {"-s", "--context", "--state"}}
    assert without == CALL_NO_SERVER


def test_every_result_can_be_had_as_json():
    without = {name for name, command in COMMANDS.items() if "-o" not in flags_of(command)}
    assert without == SERVE_OR_RUN | PRINT_A_DOCUMENT | ONLY_WRITE_FILES


def test_one_act_has_one_verb():
    synonyms = {*ALIASES, "get", "describe", "delete", "del", "new", "make", "update", "edit", "modify"}
    assert [name for name in MEMBERS if name.split()[-1] in synonyms] == []
    assert [spelling for _, spelling, _ in flags() if spelling in ("--yes", "--overwrite", *HELP_FLAGS)] == []


def test_every_option_and_argument_is_explained():
    for name, command in COMMANDS.items():
        for each in parameters(command):
            assert each.help.endswith((".", "]")), f"{name}: {each.name}"


def unknown_in(words):
    """Lines in prose leave arguments out, and have placeholders, so only their commands and flags are looked up."""
    words = [word for word in words if word not in ("--version", *HELP_FLAGS)]
    for placeholders in ("", r"[A-Z]+|\.\.\.|…|\{.*"):
        named = [word for word in words if not re.fullmatch(placeholders, word)]
        if not named or " ".join(named) in MEMBERS:
            return []
        try:
            ctx, rest = resolved(named)
            ctx.command.make_parser(ctx).parse_args([*rest, "a value for the last flag"])
        except click.NoSuchCommand as error:
            unknown = [error.command_name]
        except click.NoSuchOption as error:
            return [error.option_name]
        else:
            return []
    return unknown


def test_every_line_in_the_manual_and_in_a_message_names_real_commands_and_flags():
    patterns = (
        "*.md",
        "docs/**/*.md",
        "sdks/*/*.md",
        "proto/**/*.proto",
        "deploy/**/*.*",
        "compose.yaml",
        "examples/*.*",
    )
    sources = (f"{folder}/**/*.{kind}" for folder in ("apps", "services", "rackwise") for kind in ("py", "js"))
    lines = [
        (f"{path.relative_to(REPOSITORY)}: rackwise {' '.join(words)}", unknown_in(words))
        for pattern in (*patterns, *sources)
        for path in REPOSITORY.glob(pattern)
        if path.is_file() and "`" in (text := path.read_text(errors="replace"))
        for words in command_lines(shell_text_of(text))
    ]
    assert len(lines) > 200
    assert [line for line in lines if line[1]] == []


@pytest.mark.parametrize(
    ("text", "unknown"),
    [
        ("Run `rackwise verdicts`.", ["verdicts"]),
        ("Run `rackwise facility held\nrack:r01`.", ["held"]),
        ("```sh\nx=$(rackwise allocate a \\\n  --timeout 2h) | cat --any\n```", ["--timeout"]),
        ("`rackwise run --gpus 1 python --any`", []),
    ],
)
def test_a_wrong_line_would_be_found(text, unknown):
    (words,) = command_lines(shell_text_of(text))
    assert unknown_in(words) == unknown
