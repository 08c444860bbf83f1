"""The options of the commands that start workloads."""

import errno
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from rackwise import Client, InvalidArgumentError, PermissionDeniedError, UnavailableError
from rackwise.facts.names import quoted
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.node_pb2 import GetHostRequest
from rackwise_cli.syntax import Argument, Option, OptionSet
from rackwise_cli.syntax.values import DURATION

Command = Annotated[list[str] | None, Argument(metavar="COMMAND", help="The program and its arguments, after --.")]
Accel = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]RUNTIME", help="A device that can run this, such as cuda:12.4; repeat it."),
]


class WorkloadOptions(OptionSet, heading="The workload"):
    """The options that say what `run` and `exec` start, and how."""

    command: Command = None
    env: Annotated[
        list[str] | None,
        Option("--env", "-e", metavar="NAME[=VALUE]", help="A variable; alone, with its value here. Repeat it."),
    ] = None
    image: Annotated[str, Option(help="Run this container image; the command is then optional.")] = ""
    detach: Annotated[bool, Option("--detach", "-d", help="Leave it running, and print its id.")] = False
    interactive: Annotated[bool, Option("--interactive", "-i", help="Give it a terminal, if your input is one.")] = (
        False
    )
    tty: Annotated[bool, Option("--tty", "-t", help="Give it a terminal, even if your input is a pipe.")] = False
    publish: Annotated[
        list[str] | None, Option("--publish", "-p", metavar="HOST:CONTAINER", help="An image's port; repeat it.")
    ] = None
    mount: Annotated[
        list[str] | None, Option(metavar="/NODE:/CONTAINER[:ro]", help="A folder that the node permits; repeat it.")
    ] = None
    workdir: Annotated[
        str, Option(metavar="PATH", help="The folder to start in. [default: this one, or the image's]")
    ] = ""
    timeout: Annotated[float | None, Option(value=DURATION, help="Kill it after this long, such as 10m.")] = None

    @property
    def wants_terminal(self) -> bool:
        return self.tty or (self.interactive and sys.stdin.isatty())

    def workload(self) -> pb.Workload:
        if self.detach and (self.interactive or self.tty):
            raise InvalidArgumentError("-i and -t need this command to stay, so they cannot go with --detach")
        return pb.Workload(
            command=self.command,
            image=self.image,
            environment=variables(self.env),
            working_directory=self.workdir,
            preferred_directory="" if self.workdir or self.image else _own_folder(),
            ports=[_published(text) for text in self.publish or ()],
            mounts=[_mounted(text) for text in self.mount or ()],
        )


def _own_folder() -> str:
    """Empty if it has been removed, or if its name is not text."""
    with suppress(OSError, UnicodeError):
        return str(Path.cwd()).encode().decode()
    return ""


def _published(text: str) -> pb.PublishedPort:
    if not (found := re.fullmatch(r"([0-9]{1,5})(?::([0-9]{1,5}))?(?:/(tcp|udp))?", text)):
        raise InvalidArgumentError(f"--publish is {quoted(text)}; write HOST_PORT:CONTAINER_PORT, such as 8080:80")
    return pb.PublishedPort(host_port=int(found[1]), container_port=int(found[2] or found[1]), udp=found[3] == "udp")


def _mounted(text: str) -> pb.BindMount:
    if not (found := re.fullmatch(r"(/[^:]*)(?::(/[^:]*))?(?::(ro|rw))?", text)):
        raise InvalidArgumentError(f"--mount is {quoted(text)}; write /ON/NODE:/IN/CONTAINER, and :ro for read-only")
    return pb.BindMount(host_path=found[1], container_path=found[2] or found[1], read_only=found[3] == "ro")


def variables(texts: Sequence[str] | None) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not name or not (equals or name in os.environ):
            raise InvalidArgumentError(
                f"--env is {quoted(text)}; write NAME=VALUE, or the name of a variable that is set"
            )
        found[name] = value if equals else os.environ[name]
    return found


def nodes_here(client: Client, asked: Sequence[str] | None) -> list[str]:
    try:
        nodes = client.call(GetHostRequest()).nodes
    except UnavailableError as error:
        if error.reason != "NO_SERVER":
            raise
        if os.strerror(errno.EACCES) in error.message:
            raise PermissionDeniedError(
                f"you may not open the node service's socket, {client.addresses['node']}. Its operator can move it to "
                "an open folder with the setting `socket`; with --insecure it is for the service's own user alone"
            ) from None
        raise UnavailableError(
            f"no node service answers on this host, at {client.addresses['node']}. Start one with `rackwise up` or "
            "`rackwise serve node`, or give its socket with --socket"
        ) from None
    if not (allowed := [node for node in nodes if not asked or node in asked]):
        raise InvalidArgumentError(f"--node leaves out this host, which is {nodes[0]}")
    return allowed
