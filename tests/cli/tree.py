"""The whole tree of commands, and a line parsed against it without being run."""

import click

from rackwise_cli.commands import ROOT


def root_context(**settings):
    return click.Context(ROOT, info_name=ROOT.name, **ROOT.context_settings, **settings)


MEMBERS = {" ".join(path): member for path, member in ROOT.walk(root_context())}
COMMANDS = {name: member for name, member in MEMBERS.items() if not isinstance(member, click.Group)}


def parameters(command):
    return [each for each in command.get_params(root_context()) if "--help" not in each.opts]


def flags_of(command):
    options = (each for each in parameters(command) if isinstance(each, click.Option))
    return {name: flag for flag in options for name in (*flag.opts, *flag.secondary_opts)}


def resolved(words):
    """The context of the command that the words name, before it has parsed anything, and the words that are left."""
    ctx, words = root_context(), list(words)
    while isinstance(ctx.command, click.Group):
        name, member, words = ctx.command.resolve_command(ctx, ctx.command.in_order(ctx, words))
        ctx = click.Context(member, ctx, name, **member.context_settings)
    return ctx, words


def parsed(words):
    ctx, words = resolved(words)
    ctx.command.parse_args(ctx, words)
    return ctx
