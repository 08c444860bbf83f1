"""A function's annotated parameters, as Click's options and arguments."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, dataclass_transform, get_args, get_origin

import click

from rackwise_cli.syntax.values import TEXT, Choice, Value, Whole


class Option:
    """The annotation that makes a function's parameter an option of its command."""

    def __init__(
        self,
        *flags: str,
        help: str,
        metavar: str = "",
        value: Value | None = None,
        min: int | None = None,
        max: int | None = None,
        envvar: str | None = None,
    ) -> None:
        """The flag defaults to the parameter's name. `metavar` says what it takes, and so which names complete it."""
        self.flags, self.help, self.metavar, self.value = flags, help, metavar, value
        self.min, self.max, self.envvar = min, max, envvar


class Argument(Option):
    """The annotation that makes a function's parameter a positional argument of its command."""


@dataclass_transform()
class OptionSet:
    """Options that several commands share, declared once as fields, and shown under one heading in the help."""

    heading: ClassVar[str]

    def __init_subclass__(cls, heading: str) -> None:
        cls.heading = heading
        dataclass(cls, repr=False)  # Each method that is generated adds to the start of every command.


class Resource:
    """The annotation for a parameter that `source` opens from options of its own. It is closed after the command."""

    def __init__(self, source: Callable[..., AbstractContextManager[object]]) -> None:
        self.source = source


class Flag(click.Option):
    """Click's option, except that it refuses two different values, and shows its default as a user would write it."""

    section = "Options"
    """Its heading in the help."""

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        if isinstance(self.type, Value) and isinstance(self.default, str | int | float) and self.default:
            return {"default": self.type.write(self.default)}
        return super().get_help_extra(ctx)

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        """Every value is collected, since Click would silently keep only the last."""
        multiple, self.multiple = self.multiple, True
        try:
            super().add_to_parser(parser, ctx)
        finally:
            self.multiple = multiple

    def consume_value(self, ctx: click.Context, opts: Mapping[str, Any]) -> Any:
        if self.multiple or self.name not in opts:
            return super().consume_value(ctx, opts)
        *earlier, last = opts[self.name]
        if any(each != last for each in earlier) and not ctx.resilient_parsing:
            both = " and ".join([self.opts[0], *self.secondary_opts[:1]])
            problem = "are both given; keep one" if self.is_flag else "is given twice, and takes one value; keep one"
            raise click.UsageError(f"{both} {problem}")
        return super().consume_value(ctx, {self.name: last})


class Positional(click.Argument):
    """Click's argument, except that its own metavar also shows whether it is optional or repeats."""

    def make_metavar(self, ctx: click.Context) -> str:
        text = f"{self.metavar}{'...' * (self.nargs < 0)}"
        return text if self.required else f"[{text}]"


def parameters_of(function: Callable[..., object], section: str = Flag.section) -> Iterator[Flag | Positional]:
    """A parameter that is an `OptionSet` stands for its fields, and a `Resource` for the parameters of its source."""
    # A resource's options come last in the help.
    for parameter in sorted(inspect.signature(function).parameters.values(), key=lambda each: bool(_resource(each))):
        if resource := _resource(parameter):
            yield from parameters_of(resource.source)
        elif isinstance(kind := _kind(parameter), type) and issubclass(kind, OptionSet):
            yield from parameters_of(kind, kind.heading)
        else:
            yield _converted(parameter, section)


def call(function: Callable[..., Any], ctx: click.Context) -> Any:
    arguments, values = {}, ctx.params
    for name, parameter in inspect.signature(function).parameters.items():
        if resource := _resource(parameter):
            arguments[name] = ctx.with_resource(call(resource.source, ctx))
        elif isinstance(kind := _kind(parameter), type) and issubclass(kind, OptionSet):
            arguments[name] = call(kind, ctx)
        elif values[name] not in (None, ()):
            arguments[name] = list(values[name]) if isinstance(values[name], tuple) else values[name]
    return function(**arguments)


def _resource(parameter: inspect.Parameter) -> Resource | None:
    return next((each for each in get_args(parameter.annotation) if isinstance(each, Resource)), None)


def _kind(parameter: inspect.Parameter) -> Any:
    kind = parameter.annotation
    kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    return next(each for each in get_args(kind) if each is not NoneType) if isinstance(kind, UnionType) else kind


def _converted(parameter: inspect.Parameter, section: str) -> Flag | Positional:
    kind, declared = _kind(parameter), get_args(parameter.annotation)[1]
    kind = get_args(kind)[0] if (repeats := get_origin(kind) is list) else kind
    flags = declared.flags or (f"--{parameter.name.replace('_', '-')}",)
    required = parameter.default is parameter.empty
    settings: dict[str, Any] = {"required": required} | ({} if required or repeats else {"default": parameter.default})
    if kind is not bool:
        value = declared.value or _value(kind, declared)
        own_name = flags[0].removeprefix("--").upper().replace("-", "_")
        settings |= {"type": value, "metavar": declared.metavar or value.metavar or own_name}
    if isinstance(declared, Argument):
        # Click shows only an option's default.
        text = f"{declared.help}  [default: {default}]" if (default := settings.get("default")) else declared.help
        return Positional([parameter.name], nargs=-1 if repeats else 1, help=text, **settings)
    settings |= {"is_flag": True} if kind is bool else {"multiple": repeats}
    flag = Flag([parameter.name, *flags], help=declared.help, envvar=declared.envvar, **settings)
    flag.section = section
    return flag


def _value(kind: Any, declared: Option) -> Value:
    if kind is int:
        return Whole(declared.min, declared.max)
    if issubclass(kind, StrEnum):
        return Choice(kind)
    return {str: TEXT, Path: Value("path", Path, "FILE")}[kind]
