"""Click's commands and groups, with examples in their help, default verbs, and options in any position."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import click

from rackwise_cli.syntax.parameters import Flag, Positional, call, parameters_of

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from click.shell_completion import CompletionItem

ALIASES = {"ls": "list", "inspect": "show", "rm": "remove"}
"""Docker's words, which every group takes."""
INNERMOST = "rackwise.innermost"
"""The key in `Context.meta` of the last context that was parsed, which an error is reported against."""


class Documented(click.Command):
    """A command or group whose help starts with a summary, and has a command line after each `Example:`."""

    def __init__(self, name: str, help: str, **settings: Any) -> None:
        prose, *examples = inspect.cleandoc(help).split("Example: ")
        super().__init__(name, help=prose.strip(), short_help=" ".join(prose.partition("\n\n")[0].split()), **settings)
        self.examples = [" ".join(example.split()) for example in examples]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[INNERMOST] = ctx
        return super().parse_args(ctx, args)

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section(f"Example{'s' * (len(self.examples) > 1)}"):
            # Examples are never wrapped, so that they can be copied.
            formatter.write("".join(f"  {example}\n" for example in self.examples))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict[str, list[tuple[str, str]]](list, Options=[])
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (row := each.get_help_record(ctx)):
                sections[each.section if isinstance(each, Flag) else "Options"].append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


class Command(Documented):
    """A command that takes its options and arguments from the annotations of its function."""

    callback: Callable[..., None]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        # The annotations are read late, since most of a module's commands are not the one that runs.
        self.params = self.params or list(parameters_of(self.callback))
        return super().get_params(ctx)

    def invoke(self, ctx: click.Context) -> None:
        call(self.callback, ctx)


command = partial(click.command, cls=Command)


class Group(Documented, click.Group):
    """A group of commands. Alone it runs `list`, or else `show`; followed by a name, it runs `show`.

    Other packages add commands to it through the entry points of the group that `extended_by` names.
    """

    command_class: type[Command] = Command

    def __init__(self, name: str, help: str, *, extended_by: str = "", **settings: Any) -> None:
        super().__init__(name, help, **settings)
        self._extended_by = extended_by

    @property
    def default(self) -> click.Command | None:
        return self.commands.get("list") or self.commands.get("show")

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *_entry_points(self._extended_by)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if own := self.commands.get(ALIASES.get(cmd_name, cmd_name)):
            return own
        entry = _entry_points(self._extended_by).get(cmd_name)
        return entry.load() if entry else None

    def walk(self, ctx: click.Context) -> Iterator[tuple[tuple[str, ...], click.Command]]:
        """Each command and group below this one, with the words that lead to it."""
        for name in self.list_commands(ctx):
            if member := self.get_command(ctx, name):
                yield (name,), member
            if isinstance(member, Group):
                yield from (((name, *path), each) for path, each in member.walk(ctx))

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """A group shows and completes the options of its default command."""
        if not self.default:
            return super().get_params(ctx)
        return [each for each in self.default.get_params(ctx) if isinstance(each, click.Option)]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[INNERMOST] = ctx
        return super().parse_args(ctx, self.in_order(ctx, args))

    def in_order(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click wants the command's name first, so this moves it there, or puts in the one that is implied."""
        words = self._other_than_options(ctx, args)
        if words and self.get_command(ctx, args[words[0]]):
            return [args[words[0]], *args[: words[0]], *args[words[0] + 1 :]]
        if len(words) > bool(self._name_argument(ctx)):
            raise click.NoSuchCommand(args[words[0]], ctx=ctx)
        if set(args) & set(ctx.help_option_names):
            return ["--help"]
        if words:
            return ["show", *args]
        if ctx.resilient_parsing:  # The line is being completed, so a verb may still come.
            return args
        if self.default:
            return [str(self.default.name), *args]
        if args and not any(args[0] in each.opts for each in self.params if each.is_eager):
            raise click.NoSuchCommand(args[0], ctx=ctx)
        return args

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[str, click.Command | None, list[str]]:
        name, member, rest = super().resolve_command(ctx, args)
        return ALIASES.get(args[0], name or ""), member, rest

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        # The names would bury the verbs, so they come once something is typed.
        argument = self._name_argument(ctx) if incomplete[:1].isalnum() else None
        return super().shell_complete(ctx, incomplete) + (argument.shell_complete(ctx, incomplete) if argument else [])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[COMMAND]" if self.default else "COMMAND", "[OPTIONS]"]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for topic, names in self.topics(ctx).items():
            with formatter.section(topic):
                formatter.write_dl([self._row(ctx, name) for name in names])
        super().format_options(ctx, formatter)

    def topics(self, ctx: click.Context) -> dict[str, list[str]]:
        """The headings of the help, each with its commands."""
        return {"Commands": self.list_commands(ctx)}

    def _row(self, ctx: click.Context, name: str) -> tuple[str, str]:
        if not (member := self.get_command(ctx, name)):
            return name, "Not installed."
        aliases = [alias for alias, meant in ALIASES.items() if meant == name]
        return ", ".join([name, *aliases]), member.get_short_help_str() + " [default]" * (member is self.default)

    def _name_argument(self, ctx: click.Context) -> Positional | None:
        parameters = self.commands["show"].get_params(ctx) if "show" in self.commands else ()
        return next((each for each in parameters if isinstance(each, Positional)), None)

    def _other_than_options(self, ctx: click.Context, args: list[str]) -> list[int]:
        """The places of the words that are neither an option nor an option's value."""
        options = (*ctx.find_root().command.params, *self.get_params(ctx))
        with_value = {name for each in options if isinstance(each, Flag) and not each.is_flag for name in each.opts}
        places, is_value = [], False
        for place, word in enumerate(args):
            if not is_value and not word.startswith("-"):
                places.append(place)
            is_value = not is_value and word in with_value
        return places


@cache
def _entry_points(group: str) -> dict[str, "EntryPoint"]:
    if not group:
        return {}
    # Importing this and reading the installed packages would add a tenth to the start of every command.
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=group)}
