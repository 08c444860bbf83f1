"""What programs rely on, beside the contracts: a fact a line, so that whatever only adds to it only adds lines."""

import inspect
import re
from pathlib import Path

import rackwise
from rackwise import Allocation, AsyncClient, AsyncGrant, Client, Grant, RackwiseError, job_secrets
from rackwise_cli.syntax.commands import ALIASES
from rackwise_cli.syntax.parameters import Flag, Positional
from rackwise_cli.syntax.values import Choice
from rackwise_server.suite.settings import SuiteSettings
from tests.cli.tree import COMMANDS, MEMBERS, flags_of, parameters
from tests.public_data import ROOT as REPOSITORY


def commands():
    lines = {f"GROUP {alias}: is GROUP {verb}" for alias, verb in ALIASES.items()}
    for name, member in MEMBERS.items():
        if name not in COMMANDS:
            lines.add(f"{name}: is {name} {member.default.name}" if member.default else name)
            continue
        lines.add(name)
        arguments = [each for each in parameters(member) if isinstance(each, Positional)]
        for label, each in [
            *((f"#{number}", each) for number, each in enumerate(arguments, 1)),
            *flags_of(member).items(),
        ]:
            lines.update(f"{name} {label}: {fact}" for fact in _of_flag(label, each))
    return lines


def _of_flag(label, parameter):
    if isinstance(parameter, Flag) and not label.startswith("--"):
        return [f"is {max(parameter.opts, key=len)}"]
    if isinstance(parameter, Flag) and parameter.is_flag:
        return ["switch"]
    kinds = [f"takes {word}" for word in parameter.type.words] if isinstance(parameter.type, Choice) else []
    default = parameter.default if isinstance(parameter.default, str | int | float) else ""
    return [
        *(kinds or [parameter.type.name]),
        *["required"] * parameter.required,
        *["repeats"] * (parameter.multiple or parameter.nargs < 0),
        *[f"defaults to {default}"] * bool(default),
    ]


def sdk():
    client = Client(insecure=True)
    instances = client, AsyncClient(insecure=True), Grant(client, Allocation()), AsyncGrant(None, Allocation())
    lines = {f"{type(each).__name__}.{name}" for each in (*instances, RackwiseError("")) for name in vars(each)}
    for module, prefix in ((rackwise, ""), (job_secrets, "job_secrets.")):
        for name in module.__all__:
            lines.update(_of_export(prefix + name, getattr(module, name)))
    return {line for line in lines if "._" not in line}


def _of_export(name, export):
    if hasattr(export, "DESCRIPTOR"):
        yield from (name, f"{name}: is {export.DESCRIPTOR.full_name}")
    elif inspect.isclass(export) and issubclass(export, RackwiseError):
        yield from (name, f"{name}: is a {export.__base__.__name__}", f"{name}: has the code {export.code}")
    else:
        yield from _of_callable(name, export)
        for member, value in inspect.getmembers(export) if inspect.isclass(export) else ():
            if not member.startswith("_"):
                yield from _of_callable(f"{name}.{member}", value) if callable(value) else [f"{name}.{member}"]


def _of_callable(name, function):
    yield name
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters, 1):
        yield f"{name} {each.name}: by name"
        yield f"{name} {each.name}: " + ("required" if each.default is each.empty else f"defaults to {each.default!r}")
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} {each.name}: at position {position}"


def settings():
    return set(SuiteSettings.model_fields)


def metrics():
    """The manual's tables, which tests/monitoring holds to what is served."""
    rows = re.findall(r"^\| `(rackwise_\w+)` \|([^|]*)\|", (REPOSITORY / "docs/metrics.md").read_text(), re.MULTILINE)
    return {f"{name} {label}".strip() for name, labels in rows for label in ("", *re.findall(r"`(\w+)`", labels))}


SURFACES = (commands, sdk, settings, metrics)


def record_of(surface):
    return Path(__file__).with_name(f"{surface.__name__}.txt")


def recorded(surface):
    return set(record_of(surface).read_text().splitlines())


def breaks(recorded, now):
    """What has gone, and what an old caller would newly need."""
    gone = {line for line in recorded - now if not line.endswith(": required")}
    needed = {line for line in now - recorded if line.endswith(": required") and line.rsplit(" ", 2)[0] in recorded}
    return sorted(gone | needed)
