"""The commands, by topic. A module is loaded only for its own commands, since the others would slow their start."""

from importlib import import_module

import click

from rackwise_cli.syntax import Group
from rackwise_cli.syntax.parameters import Flag
from rackwise_cli.syntax.values import TEXT

INSTALLED = ""
"""In place of a module, for commands that another package gives by entry point."""

MODULES_BY_TOPIC = {
    "Jobs": {
        "submit": "submit",
        "jobs": "jobs wait",
        "logs": "logs",
        "stop": "stop release",
        "run": "run exec",
        "forward": "forward",
        "services": "scale endpoints",
    },
    "Getting started": {
        INSTALLED: "demo up serve console",
        "contexts": "contexts",
        "completion": "completion",
    },
    "Allocations": {
        "allocations": "allocate renew evict prepare allocations",
        INSTALLED: "adopt",
        "queue": "queue",
        "explain": "explain",
    },
    "The fleet": {
        "stats": "stats",
        "hardware": "nodes devices history",
        "top": "top",
        "watch": "watch",
        "maintenance": "label offline online retire restore clear-quarantine",
        "checks": "checks repairs",
        "facility": "facility",
        "apply": "apply",
    },
    "Sharing": {
        "pools": "pools",
        "mig": "mig",
        "tenants": "tenants",
        "capacity": "capacity",
        "idle": "idle",
        "reservations": "reservations",
        "prices": "prices",
        "usage": "usage",
    },
    "This host": {
        INSTALLED: "detect doctor create plugins nanos",
        "accel": "accel",
        "machines": "vm",
        "turns": "turns",
    },
    "Trust": {"identity": "identity", "sign_in": "sign-in", "attest": "attest", "ledger": "ledger"},
    "Operations": {
        "health": "health",
        INSTALLED: "state first-start kubernetes replay",
    },
}
"""The commands that each module holds, in the order of --help. A module has each under its own name."""

_MODULES = {
    name: module for modules in MODULES_BY_TOPIC.values() for module, names in modules.items() for name in names.split()
}
_GLOBAL_OPTIONS = (("--server", "-s"), ("--context",), ("--state",), ("--socket",), ("--output", "-o"))
"""These may come before the command's name, and are passed on to it."""


class Root(Group):
    """The `rackwise` command itself, which loads a module when one of its commands is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*_MODULES, *super().list_commands(ctx)]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not (module := _MODULES.get(cmd_name)):
            return super().get_command(ctx, cmd_name)
        found: click.Command = getattr(import_module(f"{__name__}.{module}"), cmd_name.replace("-", "_"))
        return found

    def topics(self, ctx: click.Context) -> dict[str, list[str]]:
        listed = {topic: " ".join(modules.values()).split() for topic, modules in MODULES_BY_TOPIC.items()}
        others = [name for name in self.list_commands(ctx) if name not in _MODULES]
        return listed | ({"Other": others} if others else {})


ROOT = Root(
    "rackwise",
    """A control plane for GPU fleets.

    Each command has its own --help, with an example.

    Example: rackwise submit --name train --gpus 1 -- python train.py
    Example: rackwise jobs
    Example: rackwise logs train -f
    Example: rackwise run --gpus 1 -- python train.py
    Example: rackwise demo
    """,
    extended_by="rackwise.commands",
    params=[Flag(names, type=TEXT, metavar=names[0][2:].upper(), hidden=True) for names in _GLOBAL_OPTIONS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 118},
)
click.version_option(package_name="rackwise", message="rackwise %(version)s")(ROOT)
